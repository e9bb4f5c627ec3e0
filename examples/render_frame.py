"""Render examples/frame: a simulated depth camera's view of five objects on a table.

Usage: python examples/render_frame.py OUTPUT_DIRECTORY
"""

import json
import sys
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image
from scipy import ndimage
from trimesh import creation

COLORS = [(200, 50, 45), (60, 110, 200), (240, 190, 50), (70, 160, 90), (150, 90, 180)]
BACKGROUND_COLOR = (190, 170, 145)
BASELINE_FOCAL_LENGTH = 0.075 * 575  # meters × pixels, as in a Kinect
DISPARITY_NOISE, DISPARITY_STEP = 0.06, 0.125  # pixels
MIN_INCIDENCE_COSINE = 0.17


def create_objects():
    """Return a mug, a can, a box, a bottle and a bowl in meters, each standing on z = 0."""
    cup = creation.revolve(
        [(0, 0), (0.042, 0), (0.042, 0.1), (0.036, 0.1), (0.036, 0.008), (0, 0.008)], sections=48
    )
    handle = creation.torus(0.03, 0.007)
    handle.apply_transform(trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0]))
    bore = creation.cylinder(0.039, segment=[(0, 0, 0), (0, 0, 0.1)])
    mug = cup.union(handle.apply_translation([0.048, 0, 0.052]).difference(bore))
    can = creation.cylinder(0.035, segment=[(0, 0, 0), (0, 0, 0.11)], sections=48)
    box = creation.box(bounds=[(-0.075, -0.03, 0), (0.075, 0.03, 0.2)])
    box.apply_transform(trimesh.transformations.rotation_matrix(0.6, [0, 0, 1]))
    bottle = creation.revolve(
        [(0, 0), (0.038, 0), (0.038, 0.13), (0.016, 0.17), (0.016, 0.21), (0, 0.21)], sections=48
    )
    bowl = creation.revolve(
        [(0, 0), (0.04, 0), (0.075, 0.055), (0.068, 0.055), (0.036, 0.008), (0, 0.008)], sections=48
    )
    positions = [(0.11, -0.1), (-0.04, 0.0), (-0.12, 0.12), (0.11, 0.09), (-0.15, -0.12)]
    meshes = (mug, can, box, bottle, bowl)
    return [mesh.apply_translation([*xy, 0]) for mesh, xy in zip(meshes, positions, strict=True)]


def create_background(table_depth=0.7, wall_distance=0.5):
    """Return a table whose top is z = 0, a floor and a wall at y = `wall_distance`."""
    return [
        creation.box(bounds=[(-0.6, -table_depth / 2, -0.03), (0.6, table_depth / 2, 0)]),
        creation.box(bounds=[(-4, -4, -0.8), (4, 4, -0.75)]),
        creation.box(bounds=[(-4, wall_distance, -0.8), (4, wall_distance + 0.1, 2)]),
    ]


def build_camera_pose(position, target):
    """Return the (4, 4) transform from OpenCV's camera frame to the world, which has +Z up."""
    forward = np.subtract(target, position) / np.linalg.norm(np.subtract(target, position))
    right = np.cross(forward, [0, 0, 1])
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3] = np.stack([right, np.cross(forward, right), forward, position], axis=1)
    return pose


CAMERA_POSE = build_camera_pose([0.05, -0.62, 0.42], [0, 0, 0.06])


def render_frame(objects, background, pose, matrix, image_shape, rng):
    """Return depths in meters, labels that count `objects` from 1, and uint8 colors."""
    meshes = [*objects, *background]
    scene = trimesh.util.concatenate(meshes)
    face_labels = np.repeat(np.arange(1, len(meshes) + 1), [len(mesh.faces) for mesh in meshes])
    face_labels[face_labels > len(objects)] = 0
    rows, columns = np.indices(image_shape).reshape(2, -1)
    pixels = np.stack([columns, rows, np.ones_like(rows)], axis=1)
    rays = pixels @ np.linalg.inv(matrix).T @ pose[:3, :3].T
    faces = scene.ray.intersects_first(np.broadcast_to(pose[:3, 3], rays.shape), rays)
    normals = scene.face_normals[faces]
    slopes = np.einsum("ij,ij->i", normals, rays)
    cosines = np.abs(slopes) / np.linalg.norm(rays, axis=1)
    is_valid = (faces >= 0) & (cosines > MIN_INCIDENCE_COSINE)
    offsets = np.einsum("ij,ij->i", normals, scene.triangles[faces, 0] - pose[:3, 3])
    disparities = BASELINE_FOCAL_LENGTH * slopes[is_valid] / offsets[is_valid]

    noise = ndimage.gaussian_filter(rng.normal(size=image_shape), 1.5).ravel()
    disparities += DISPARITY_NOISE * noise[is_valid] / noise.std()
    depths = np.zeros(len(rays))
    depths[is_valid] = (
        BASELINE_FOCAL_LENGTH / DISPARITY_STEP / np.rint(disparities / DISPARITY_STEP)
    )
    labels = np.where(faces >= 0, face_labels[faces], 0)
    albedo = np.where(labels[:, None], np.array(COLORS)[(labels - 1) % 5], BACKGROUND_COLOR)
    colors = (albedo * (0.45 + 0.55 * cosines[:, None])).astype(np.uint8)
    return depths.reshape(image_shape), labels.reshape(image_shape), colors.reshape(*image_shape, 3)


def main(directory):
    matrix = np.array([[420, 0, 199.5], [0, 420, 149.5], [0, 0, 1]])

    depths, labels, colors = render_frame(
        create_objects(),
        create_background(),
        CAMERA_POSE,
        matrix,
        (300, 400),
        np.random.default_rng(0),
    )
    directory.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(depths * 1000).astype(np.uint16)).save(directory / "depth.png")
    Image.fromarray(labels.astype(np.uint8)).save(directory / "mask.png")
    Image.fromarray(colors).save(directory / "color.png")
    np.savetxt(directory / "pose.txt", CAMERA_POSE, "%.9f")
    camera = {"cam_K": matrix.ravel().tolist(), "depth_scale": 1.0, "width": 400, "height": 300}
    (directory / "camera.json").write_text(json.dumps(camera) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
