"""URDF: one file for the scene, and one for each object."""

from itertools import product
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from shapefill.export.convex_parts import Geom
from shapefill.export.serialization import MESH_PATH, add_element, format_value, serialize_files
from shapefill.export.world import Body, World


def export_urdf(world: World) -> dict[str, bytes]:
    """Return the URDF files and their meshes, by relative path. +Z is up, as URDF has no gravity.

    The objects also have their own files, because some simulators ignore floating joints.
    """
    scene, documents = Element("robot", name=format_value(world.name)), {}
    floor, thickness = add_element(scene, "link", name="world"), world.radius / 10
    half_sizes = np.array([world.radius, world.radius, thickness / 2])
    slab = Geom("box", np.eye(3), np.array([0, 0, -thickness / 2]), half_sizes)
    for geom, role in product([slab, *world.obstacles], ("visual", "collision")):
        add_geom(add_element(floor, role), geom)
    for body in world.bodies:
        documents[f"{body.name}.urdf"] = robot = Element("robot", name=body.name)
        scene.append(add_link(robot, body))
        joint = add_element(scene, "joint", name=f"{body.name}-joint", type="floating")
        add_element(joint, "parent", link="world")
        add_element(joint, "child", link=body.name)
        add_element(joint, "origin", xyz=body.position)
    return serialize_files(documents | {"scene.urdf": scene}, world.bodies)


def add_link(robot: Element, body: Body) -> Element:
    link = add_element(robot, "link", name=body.name)
    inertial = add_element(link, "inertial")
    add_element(inertial, "origin", xyz=(0, 0, 0))
    add_element(inertial, "mass", value=body.mass)
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = body.inertia
    add_element(inertial, "inertia", ixx=xx, ixy=xy, ixz=xz, iyy=yy, iyz=yz, izz=zz)
    for name, shape in body.geometry.items():
        element = add_element(link, "visual" if name == body.name else "collision")
        if isinstance(shape, Geom):
            add_geom(element, shape)
        else:
            add_element(add_element(element, "geometry"), "mesh", filename=MESH_PATH.format(name))
        if name == body.name:
            add_element(add_element(element, "material", name=name), "color", rgba=body.rgba)
    return link


def add_geom(parent: Element, geom: Geom) -> None:
    angles = Rotation.from_matrix(geom.rotation).as_euler("xyz", suppress_warnings=True)
    add_element(parent, "origin", xyz=geom.center, rpy=angles)
    geometry, sizes = add_element(parent, "geometry"), 2 * geom.half_sizes
    if geom.type == "box":
        add_element(geometry, "box", size=sizes)
    else:
        add_element(geometry, "cylinder", radius=sizes[0] / 2, length=sizes[2])
