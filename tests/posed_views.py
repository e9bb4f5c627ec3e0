"""Rendered, posed depth views of the example objects. Lengths are in meters, and +Z is up."""

from functools import cache

import numpy as np
from scene_fixtures import RENDERER
from scipy.spatial.transform import Rotation

import shapefill
from shapefill.geometry.transforms import build_similarity

MATRIX, IMAGE_SHAPE = np.array([[260, 0, 99.5], [0, 260, 74.5], [0, 0, 1]]), (150, 200)
MUG, CAN, BOX, BOTTLE, BOWL = RENDERER["create_objects"]()
POSE_ERROR = build_similarity(
    Rotation.from_rotvec(np.radians(1.5) * np.array([0.6, 0.8, 0])).as_matrix(),
    1.0,
    np.array([0.006, 0, -0.008]),
)


def build_pose(azimuth, elevation=35, target=(-0.07, 0.05, 0.07)):
    a, e = np.radians([azimuth, elevation])
    direction = np.array([np.cos(a) * np.cos(e), np.sin(a) * np.cos(e), np.sin(e)])
    return RENDERER["build_camera_pose"](target + 0.6 * direction, target)


def render_objects(objects, pose):
    """Return the depths and the labels, which count from 1."""
    table, rng = RENDERER["create_background"](1.2)[:1], np.random.default_rng(0)
    return RENDERER["render_frame"](objects, table, pose, MATRIX, IMAGE_SHAPE, rng)[:2]


@cache
def render_view(azimuth):
    """Return the depths, labels and pose of a view of the can (1) and the box (2)."""
    pose = build_pose(azimuth)
    return *render_objects([CAN, BOX], pose), pose


def load_view(azimuth, label=None, error=None):
    depths, labels, pose = render_view(azimuth)
    mask = None if label is None else labels == label
    pose = pose if error is None else pose @ error
    return shapefill.from_depth(depths, MATRIX, mask, camera_to_world=pose)


def compute_iou(mesh, truth):
    shared = mesh.intersection(truth).volume
    return shared / (mesh.volume + truth.volume - shared)
