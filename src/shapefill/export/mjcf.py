"""MuJoCo's MJCF."""

from copy import deepcopy
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from shapefill.export.convex_parts import Geom
from shapefill.export.serialization import MESH_PATH, add_element, format_value, serialize_files
from shapefill.export.world import DEFAULT_COLOR, World
from shapefill.geometry.arrays import Array
from shapefill.geometry.transforms import build_similarity, get_rotation, get_scale
from shapefill.geometry.views import View

GRAVITY = 9.81  # m/s²
FRICTION = (1.0, 0.005, 0.002)  # sliding, torsional (m) and rolling (m)


def export_mjcf(world: World) -> dict[str, bytes]:
    """Return scene.xml, objects.xml and the meshes, by relative path, in the input frame's axes."""
    to_frame = get_rotation(world.from_frame).T
    origin = np.linalg.inv(world.from_frame)[:3, 3] * get_scale(world.from_frame)
    quaternion = convert_rotation(to_frame)
    up = to_frame[:, 2]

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
                geom = add_geom(element, name, shape, body.rgba)
            else:
                # Shell inertia, which `inertial` overrides, lets a very small part compile.
                add_element(assets, "mesh", name=name, file=MESH_PATH.format(name), inertia="shell")
                geom = add_element(
                    element, "geom", name=name, type="mesh", mesh=name, rgba=body.rgba
                )
            is_visual = name == body.name
            geom.attrib |= {"contype": "0", "conaffinity": "0"} if is_visual else {"group": "3"}
    for index, box in enumerate(world.obstacles, 1):
        moved = box.transform(build_similarity(to_frame, 1.0, origin))
        add_geom(bodies, f"obstacle-{index}", moved, (*DEFAULT_COLOR, 0.4))
    if world.view:
        add_camera(bodies, world.view, float(get_scale(world.from_frame)))
    documents = {"scene.xml": root, "objects.xml": build_objects(assets, bodies, world)}
    return serialize_files(documents, world.bodies)


def convert_rotation(rotation: Array) -> Array:
    return Rotation.from_matrix(rotation).as_quat(scalar_first=True)


def add_geom(parent: Element, name: str, geom: Geom, rgba: tuple[float, ...]) -> Element:
    size = geom.half_sizes if geom.type == "box" else geom.half_sizes[1:]
    pose = {"pos": geom.center, "quat": convert_rotation(geom.rotation)}
    return add_element(parent, "geom", name=name, type=geom.type, size=size, rgba=rgba, **pose)


def add_camera(parent: Element, view: View, meters_per_unit: float) -> None:
    """Append the pinhole camera of `view`. MuJoCo's cameras look along -Z, with +Y up."""
    size, matrix = np.array(view.depths.shape[::-1]), view.camera.matrix
    quaternion = convert_rotation(view.pose[:3, :3] * [1, -1, -1])
    pose = {"pos": meters_per_unit * view.position, "quat": quaternion}
    lens = {
        "focalpixel": abs(matrix.diagonal()[:2]),
        "principalpixel": (size - 1) / 2 - matrix[:2, 2],
    }
    add_element(
        parent, "camera", name="camera", resolution=size, sensorsize=size / 1e5, **pose, **lens
    )


def build_objects(assets: Element, bodies: Element, world: World) -> Element:
    """Reduce the elements of scene.xml to a document that a robot's model can include.

    It holds its meshes, because the including model's meshdir would apply to their paths.
    """
    root, assets, bodies = Element("mujoco"), deepcopy(assets), deepcopy(bodies)
    root.extend([assets, bodies])
    bodies[:] = [
        child for child in bodies if child.get("name", "floor") != "floor"
    ]  # nor the light
    meshes = (m for b in world.bodies for m in b.geometry.values() if not isinstance(m, Geom))
    for element, mesh in zip(assets, meshes, strict=True):
        del element.attrib["file"]
        element.attrib |= {"vertex": format_value(mesh.vertices), "face": format_value(mesh.faces)}
    for element in root.iter():
        element.attrib |= {k: f"shapefill-{v}" for k, v in element.items() if k in ("name", "mesh")}
        if element.tag == "geom":
            element.attrib |= {"condim": "6", "friction": format_value(FRICTION)}
    return root
