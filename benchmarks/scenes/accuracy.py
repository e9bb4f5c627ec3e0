"""Accuracy, physical validity and speed of `complete_scene` on frames with ground truth.

Usage: python benchmarks scenes.accuracy FRAMES_DIRECTORY

Each subdirectory holds depth.png, mask.png, camera.json and a meta.json that gives `up`,
`table_offset` and each object's `label` and `mesh`.
"""

import json
import sys
import tempfile
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import mujoco
import numpy as np
import trimesh
from common.overlap import compute_iou
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

import shapefill
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.views import compute_clearance

FOUND_DISTANCE, MAX_DISPLACEMENT, SIMULATED_SECONDS = 0.01, 0.02, 2.0


def mask_found(meshes: list[trimesh.Trimesh], truths: list[trimesh.Trimesh]) -> list[bool]:
    """Return whether each truth has a mesh of its own within a median of `FOUND_DISTANCE`."""
    surfaces = [trimesh.sample.sample_surface(mesh, 30_000, seed=0)[0] for mesh in meshes]
    samples = [trimesh.sample.sample_surface(truth, 1000, seed=0)[0] for truth in truths]
    distances = [[np.median(compute_nearest_distances(s, to)) for to in surfaces] for s in samples]
    is_near = np.array(distances).reshape(len(truths), -1) < FOUND_DISTANCE
    rows, columns = linear_sum_assignment(is_near, maximize=True)
    return [index in rows[is_near[rows, columns]] for index in range(len(truths))]


def simulate_displacements(scene: shapefill.Scene) -> list[float]:
    """Return how far each object's center of mass moves in `SIMULATED_SECONDS` of MuJoCo."""
    with tempfile.TemporaryDirectory() as directory:
        scene.save(directory, export="mjcf")
        model = mujoco.MjModel.from_xml_path(f"{directory}/scene.xml")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    start = data.xipos[1:].copy()
    mujoco.mj_step(model, data, round(SIMULATED_SECONDS / model.opt.timestep))
    return np.linalg.norm(data.xipos[1:] - start, axis=1).tolist()


def score_frame(directory: Path) -> dict[str, list[float]]:
    metadata = json.loads((directory / "meta.json").read_text())
    truths = {one["label"]: trimesh.load(directory / one["mesh"]) for one in metadata["objects"]}
    arguments = {"frame": directory / "depth.png", "intrinsics": directory / "camera.json"}
    unmasked = shapefill.complete_scene(**arguments)  # first, so that the timed call is warm
    scene = shapefill.complete_scene(**arguments, mask=directory / "mask.png")
    meshes = {label: result.mesh for label, result in scene.objects.items()}
    vertices = np.concatenate([mesh.vertices for mesh in meshes.values()])
    # The minimum over a window ignores the few millimeters by which a silhouette is uncertain.
    (view,) = scene.frame.shape.views
    eroded = replace(view, depths=ndimage.minimum_filter(view.depths, 9))
    overlaps = [a.intersection(b).volume for a, b in combinations(meshes.values(), 2)]
    return {
        "iou": [compute_iou(meshes[n], truths[n]) if n in meshes else 0 for n in truths],
        "below": [-float((vertices @ metadata["up"]).min() + metadata["table_offset"])],
        "found": mask_found([one.mesh for one in unmasked.objects.values()], [*truths.values()]),
        "unmasked_count": [len(unmasked.objects)],
        "displacement": simulate_displacements(scene) + [np.inf] * (len(truths) - len(meshes)),
        "free": [np.mean(compute_clearance([eroded], vertices) > 0.01)],
        "overlap": [sum(overlaps)],
        "seconds": [scene.seconds],
    }


def format_table(frames: list[dict[str, list[float]]]) -> str:
    scores = {key: np.concatenate([frame[key] for frame in frames]) for key in frames[0]}
    is_stable = scores["displacement"] < MAX_DISPLACEMENT
    rows = {
        "Mean IoU of the objects, with the mask": f"{scores['iou'].mean():.3f}",
        "Deepest point below the table": f"{1000 * scores['below'].max():.1f} mm",
        "Vertices over 1 cm into observed free space": f"{scores['free'].mean():.2%}",
        "Volume shared by two objects": f"{1e6 * scores['overlap'].max():.2f} cm³",
        "Objects found with no mask": f"{scores['found'].mean():.0%}",
        "Objects that move under 2 cm in 2 s of MuJoCo": f"{is_stable.mean():.0%}",
        "One frame with its mask, once loaded, without export": f"{scores['seconds'].max():.1f} s",
    }
    return "\n".join(
        ["| Measure | Result |", "|---|---|", *(f"| {k} | {v} |" for k, v in rows.items())]
    )


def main(frames_directory: Path) -> None:
    frames = []
    for path in sorted(frames_directory.glob("*/meta.json")):
        frames.append(score_frame(path.parent))
        details = {
            key: np.array(values, float).round(3).tolist() for key, values in frames[-1].items()
        }
        print(path.parent.name, details, file=sys.stderr)
    print(format_table(frames))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
