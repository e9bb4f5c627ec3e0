"""The example frame, and scenes of known meshes that need no network."""

import runpy
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from shapefill.completion.result import Result
from shapefill.geometry.planes import Plane
from shapefill.geometry.shape import Shape
from shapefill.io.frames import Frame
from shapefill.scene.result import Scene
from shapefill.segmentation.support import Support
from shapefill.segmentation.viewpoint import Viewpoint

EXAMPLE = Path(__file__).parents[1] / "examples" / "frame"
RENDERER = runpy.run_path(str(EXAMPLE.parent / "render_frame.py"))
EXAMPLE_POSE = RENDERER["CAMERA_POSE"]
ROTATION = Rotation.from_euler("xyz", [110, 10, -20], degrees=True).as_matrix()
TRANSLATION = np.array([0.1, 0.3, 0.8])


def convert_to_mesh_shape(mesh, is_observed=True):
    count = len(mesh.vertices)
    fields = {
        "observed": np.broadcast_to(is_observed, count).astype(np.uint8),
        "uncertainty": np.full(count, 0.001, np.float32),
    }
    for name, value in zip(("red", "green", "blue"), (255, 128, 0), strict=True):
        fields[name] = np.full(count, value, np.uint8)
    return Shape(np.array(mesh.vertices), np.array(mesh.faces), fields)


def make_scene(meshes, name="frame", unit=1.0, meters_per_unit=None, input_paths=(), clutter=()):
    """Return the scene of `meshes`, which stand on z = 0 in meters, in a tilted frame of `unit`."""
    pose = np.eye(4)
    pose[:3] = np.c_[ROTATION, TRANSLATION] / unit
    objects = {}
    for label, mesh in meshes.items():
        shape = convert_to_mesh_shape(mesh.copy().apply_transform(pose))
        objects[label] = Result(shape, Shape(shape.points), "general", pose, 0.9)
    plane = Plane(ROTATION[:, 2], float(ROTATION[:, 2] @ pose[:3, 3]))
    points = np.random.default_rng(0).uniform(-0.3, 0.3, (500, 2)) @ pose[:3, :2].T + pose[:3, 3]
    frame = Frame(Shape(points), None, [], meters_per_unit or unit, name, list(input_paths))
    samples = [mesh.copy().apply_transform(pose).sample(4000, seed=0) for mesh in clutter]
    sample, surfaces = np.vstack([points, *samples]), [Support(plane, points, 0.0)]
    viewpoint = Viewpoint(np.zeros(3), plane.normal, is_up_known=True)
    return Scene(
        objects, plane, np.zeros(500, int), [], [], 0.0, frame, viewpoint, sample, surfaces
    )
