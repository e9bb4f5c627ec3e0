"""Render examples/mug-scan.ply: a simulated depth camera's view of a mug and the table around it.

Usage: python examples/render_mug.py OUTPUT_FILE
"""

import sys
from pathlib import Path

import numpy as np
from render_frame import build_camera_pose, create_background, create_objects, render_frame

from shapefill import from_depth
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import transform_points
from shapefill.io.files import write_shape

CENTER, CROP_RADIUS = np.array([0.12, -0.1, 0.05]), 0.13


def main(path):
    matrix = np.array([[420, 0, 159.5], [0, 420, 119.5], [0, 0, 1]])
    pose = build_camera_pose(CENTER + np.array([0.12, -0.5, 0.35]), CENTER)
    mug, rng = create_objects()[0], np.random.default_rng(0)
    depths = render_frame([mug], create_background(), pose, matrix, (240, 320), rng)[0]
    points = from_depth(depths, matrix).points
    is_near = np.linalg.norm(transform_points(pose, points) - CENTER, axis=1) < CROP_RADIUS
    write_shape(Shape(points[is_near].astype(np.float32)), path, overwrite=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
