"""The XML formats of simulators, MJCF and URDF, and the mesh files that they share."""

from copy import deepcopy
from itertools import product
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from shapefill.export.convex_parts import Geom
from shapefill.export.world import DEFAULT_COLOR, Body, World
from shapefill.geometry.arrays import Array
from shapefill.geometry.transforms import build_similarity, get_rotation, get_scale
from shapefill.geometry.views import View

GRAVITY = 9.81  # m/s²
FRICTION = (1.0, 0.005, 0.002)  # sliding, torsional (m) and rolling (m)
MESH_PATH = "meshes/{}.obj"


def export_mjcf(world: World) -> dict[str, bytes]:
    """Return scene.xml, objects.xml and the meshes, by relative path, in the input frame's axes."""
    to_frame = get_rotation(world.from_frame).T
    origin = np.linalg.inv(world.from_frame)[:3, 3] * get_scale(world.from_frame)
    quaternion, up = convert_rotation(to_frame), to_frame[:, 2]

    root = Element("mujoco", model=format_value(world.name))
    # With the default pyramidal cone, an object that leans on another creeps until it falls.
    add_element(root, "option", gravity=-GRAVITY * up, cone="elliptic", impratio=10)
    add_element(add_element(root, "default"), "geom", condim=6, friction=FRICTION)
    assets, bodies = add_element(root, "asset"), add_element(root, "worldbody")
    add_element(bodies, "light", directional="true", pos=origin + world.radius * up, dir=-up)
    size = (world.radius, world.radius, world.radius / 10)
    add_element(bodies, "geom", name="floor", type="plane", pos=origin, quat=quaternion, size=size)
    for body in world.bodies:
        position = origin + to_frame @ body.position
        element = add_element(bodies, "body", name=body.name, pos=position, quat=quaternion)
        add_element(element, "freejoint", name=body.name)
        inertia = body.inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
        add_element(element, "inertial", pos=(0, 0, 0), mass=body.mass, fullinertia=inertia)
        for name, shape in body.geometry.items():
            if isinstance(shape, Geom):
                geom = add_mjcf_geom(element, name, shape, body.rgba)
            else:
                # Shell inertia, which `inertial` overrides, lets a very small part compile.
                add_element(assets, "mesh", name=name, file=MESH_PATH.format(name), inertia="shell")
                geom = add_element(element, "geom", name=name, type="mesh", mesh=name)
                geom.set("rgba", format_value(body.rgba))
            is_visual = name == body.name
            geom.attrib |= {"contype": "0", "conaffinity": "0"} if is_visual else {"group": "3"}
    for index, box in enumerate(world.obstacles, 1):
        moved = box.transform(build_similarity(to_frame, 1.0, origin))
        add_mjcf_geom(bodies, f"obstacle-{index}", moved, (*DEFAULT_COLOR, 0.4))
    if world.view:
        add_camera(bodies, world.view, float(get_scale(world.from_frame)))
    documents = {"scene.xml": root, "objects.xml": build_objects(assets, bodies, world)}
    return serialize_files(documents, world.bodies)


def convert_rotation(rotation: Array) -> Array:
    return Rotation.from_matrix(rotation).as_quat(scalar_first=True)


def add_mjcf_geom(parent: Element, name: str, geom: Geom, rgba: tuple[float, ...]) -> Element:
    size = geom.half_sizes if geom.type == "box" else geom.half_sizes[1:]
    pose = {"pos": geom.center, "quat": convert_rotation(geom.rotation)}
    return add_element(parent, "geom", name=name, type=geom.type, size=size, rgba=rgba, **pose)


def add_camera(parent: Element, view: View, meters_per_unit: float) -> None:
    """Append the pinhole camera of `view`. MuJoCo's cameras look along -Z, with +Y up."""
    size, matrix = np.array(view.depths.shape[::-1]), view.camera.matrix
    quaternion = convert_rotation(view.pose[:3, :3] * [1, -1, -1])
    focal_lengths, offset = abs(matrix.diagonal()[:2]), (size - 1) / 2 - matrix[:2, 2]
    camera = {"pos": meters_per_unit * view.position, "quat": quaternion}
    camera |= {"focalpixel": focal_lengths, "principalpixel": offset}
    add_element(parent, "camera", name="camera", resolution=size, sensorsize=size / 1e5, **camera)


def build_objects(assets: Element, bodies: Element, world: World) -> Element:
    """Reduce the elements of scene.xml to a document that a robot's model can include.

    It holds its meshes, because the including model's meshdir would apply to their paths.
    """
    root, assets, bodies = Element("mujoco"), deepcopy(assets), deepcopy(bodies)
    root.extend([assets, bodies])
    bodies[:] = [item for item in bodies if item.get("name", "floor") != "floor"]  # nor the light
    meshes = (m for b in world.bodies for m in b.geometry.values() if not isinstance(m, Geom))
    for element, mesh in zip(assets, meshes, strict=True):
        del element.attrib["file"]
        element.attrib |= {"vertex": format_value(mesh.vertices), "face": format_value(mesh.faces)}
    for element in root.iter():
        element.attrib |= {k: f"shapefill-{v}" for k, v in element.items() if k in ("name", "mesh")}
        if element.tag == "geom":
            element.attrib |= {"condim": "6", "friction": format_value(FRICTION)}
    return root


def export_urdf(world: World) -> dict[str, bytes]:
    """Return the URDF files and their meshes, by relative path. +Z is up, as URDF has no gravity.

    The objects also have their own files, because some simulators ignore floating joints.
    """
    scene, documents = Element("robot", name=format_value(world.name)), {}
    floor, thickness = add_element(scene, "link", name="world"), world.radius / 10
    half_sizes = np.array([world.radius, world.radius, thickness / 2])
    slab = Geom("box", np.eye(3), np.array([0, 0, -thickness / 2]), half_sizes)
    for geom, role in product([slab, *world.obstacles], ("visual", "collision")):
        add_urdf_geom(add_element(floor, role), geom)
    for body in world.bodies:
        documents[f"{body.name}.urdf"] = robot = Element("robot", name=body.name)
        link = add_element(robot, "link", name=body.name)
        inertial = add_element(link, "inertial")
        add_element(inertial, "origin", xyz=(0, 0, 0))
        add_element(inertial, "mass", value=body.mass)
        (xx, xy, xz), (_, yy, yz), (_, _, zz) = body.inertia
        add_element(inertial, "inertia", ixx=xx, ixy=xy, ixz=xz, iyy=yy, iyz=yz, izz=zz)
        for name, shape in body.geometry.items():
            element = add_element(link, "visual" if name == body.name else "collision")
            if isinstance(shape, Geom):
                add_urdf_geom(element, shape)
            else:
                geometry = add_element(element, "geometry")
                add_element(geometry, "mesh", filename=MESH_PATH.format(name))
            if name == body.name:
                add_element(add_element(element, "material", name=name), "color", rgba=body.rgba)
        scene.append(link)
        joint = add_element(scene, "joint", name=f"{body.name}-joint", type="floating")
        add_element(joint, "parent", link="world")
        add_element(joint, "child", link=body.name)
        add_element(joint, "origin", xyz=body.position)
    return serialize_files(documents | {"scene.urdf": scene}, world.bodies)


def add_urdf_geom(parent: Element, geom: Geom) -> None:
    angles = Rotation.from_matrix(geom.rotation).as_euler("xyz", suppress_warnings=True)
    add_element(parent, "origin", xyz=geom.center, rpy=angles)
    geometry, sizes = add_element(parent, "geometry"), 2 * geom.half_sizes
    if geom.type == "box":
        add_element(geometry, "box", size=sizes)
    else:
        add_element(geometry, "cylinder", radius=sizes[0] / 2, length=sizes[2])


def add_element(parent: Element, tag: str, /, **attributes: str | ArrayLike) -> Element:
    """Append an element to `parent`, with numbers in `attributes` separated by spaces."""
    return SubElement(parent, tag, {key: format_value(value) for key, value in attributes.items()})


def format_value(value: str | ArrayLike) -> str:
    """Return attribute text, without the characters that XML 1.0 cannot represent."""
    if isinstance(value, str):
        return "".join(character if character.isprintable() else "_" for character in value)
    return " ".join(f"{number:.12g}" for number in np.ravel(value).tolist())


def serialize_files(documents: dict[str, Element], bodies: list[Body]) -> dict[str, bytes]:
    """Return the contents of the XML `documents` and of each mesh's OBJ file, by relative path."""
    from trimesh.exchange.obj import export_obj

    files = {
        MESH_PATH.format(name): export_obj(mesh, include_normals=True, header=None).encode()
        for body in bodies
        for name, mesh in body.geometry.items()
        if not isinstance(mesh, Geom)
    }
    for path, root in documents.items():
        ElementTree.indent(root)
        files[path] = ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"
    return files
