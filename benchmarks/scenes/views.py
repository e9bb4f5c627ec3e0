"""The gain of a suggested second view, and the cost of many frames, on simulated depth images.

Usage: python benchmarks scenes.views PACKS_DIRECTORY | --frames COUNT
"""

import resource
import runpy
import sys
from pathlib import Path

import numpy as np
import trimesh

import shapefill
from shapefill.geometry.arrays import Array
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.simulation.visibility import build_direction
from shapefill.training.mesh_packs import read_mesh_pack

RENDERER = runpy.run_path(str(Path(__file__).parents[2] / "examples/render_frame.py"))
OBJECT_COUNT, VALIDATION_STRIDE, OBJECT_SIZE, DISTANCE = 50, 50, 0.2, 0.65
MAX_RATIO = 1.5


def render_view(objects: list, pose: Array, width: int, seed: int) -> tuple[Array, Array, Array]:
    """Return the depths, the camera matrix and the labels of an image with `width` columns."""
    matrix = np.array([[1, 0, 0.5], [0, 1, 0.375], [0, 0, 1 / width]]) * width
    table, rng = RENDERER["create_background"](1.2)[:1], np.random.default_rng(seed)
    shape = (3 * width // 4, width)
    depths, labels, _ = RENDERER["render_frame"](objects, table, pose, matrix, shape, rng)
    return depths.astype(np.float32), matrix, labels.astype(np.uint8)


def build_pose(azimuth: float, elevation: float, target: Array) -> Array:
    position = target + DISTANCE * build_direction(azimuth, elevation)
    return RENDERER["build_camera_pose"](position, target)


def score_object(truth: trimesh.Trimesh, seed: int) -> list[float]:
    """Return the CD in mm from a first view, with a suggested second, and with a random second."""
    rng, target = np.random.default_rng(seed), truth.bounds.mean(axis=0)
    true_points = truth.sample(20_000, seed=0)

    def complete_poses(*poses: Array) -> tuple[float, shapefill.Result]:
        renders = [render_view([truth], pose, 320, seed) for pose in poses]
        views = [
            shapefill.from_depth(*render, camera_to_world=pose)
            for render, pose in zip(renders, poses, strict=True)
        ]
        result = shapefill.complete(views, "general", force=True)
        points = result.mesh.sample(20_000, seed=0)
        pairs = ((points[:3000], true_points), (true_points[:3000], points))
        return 500 * sum(compute_nearest_distances(*pair).mean() for pair in pairs), result

    # Uniform on the hemisphere of the default candidates.
    elevations = np.degrees(np.arcsin(rng.uniform(0.2, 1, 2)))
    first, random = (build_pose(rng.uniform(0, 360), angle, target) for angle in elevations)
    distance, result = complete_poses(first)
    suggested = result.suggest_views(1)[0][0]
    return [distance, complete_poses(first, suggested)[0], complete_poses(first, random)[0]]


def measure_suggestions(directory: Path) -> None:
    packed = [mesh for path in sorted(directory.glob("*.npz")) for mesh in read_mesh_pack(path)]
    shapes, rows = [mesh.shape for mesh in packed[::VALIDATION_STRIDE]], []
    for index in np.random.default_rng(0).permutation(len(shapes)):
        truth = trimesh.Trimesh(shapes[index].points, shapes[index].faces, process=False)
        truth.apply_scale(OBJECT_SIZE / truth.extents.max())
        truth.apply_translation([*-truth.bounds.mean(axis=0)[:2], -truth.bounds[0, 2]])
        try:
            rows.append(score_object(truth, index))
        except shapefill.InputError as error:
            print(f"mesh {index}: {error}")
            continue
        if max(rows[-1][1:]) > MAX_RATIO * rows[-1][0]:
            print(f"mesh {index} is worse with a second view: {np.round(rows[-1], 2)}")
        if len(rows) == OBJECT_COUNT:
            break
    first, suggested, random = np.mean(rows, axis=0)
    print(f"CD in mm: one view {first:.2f}, suggested {suggested:.2f}, random {random:.2f}")


def measure_frames(count: int) -> None:
    objects = RENDERER["create_objects"]()
    poses = [build_pose(360 * index / count, 35, np.zeros(3)) for index in range(count)]
    depths, matrices, masks = zip(*(render_view(objects, p, 640, 0) for p in poses), strict=True)
    scene = shapefill.complete_scene(
        list(depths), intrinsics=matrices[0], mask=list(masks), camera_pose=poses
    )
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{len(scene.objects)} objects, {scene.seconds:.1f} s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    if sys.argv[1] == "--frames":
        measure_frames(int(sys.argv[2]))
    else:
        measure_suggestions(Path(sys.argv[1]))
