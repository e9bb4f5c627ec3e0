"""What a robot needs of a scene, on the single views of a suite like `tabletop`.

Usage: python benchmarks scenes.robot SUITE (segmentation | geometry) [SCENE_PREFIX]

`segmentation` uses no mask and no prior. `geometry` completes each view with its mask, and scores
the collision meshes, antipodal grasps, and the exported objects' stability in MuJoCo.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import trimesh
from scenes.accuracy import MAX_DISPLACEMENT, simulate_displacements
from trimesh import Trimesh

import shapefill
from shapefill.completion.options import Options
from shapefill.geometry.arrays import Array, Points
from shapefill.io.frames import load_frames
from shapefill.scene.layout import build_layout
from shapefill.scene.segmentation import SceneHints

MIN_IOU, MIN_PIXEL_COUNT = 0.6, 200
GRIPPER_WIDTH, FRICTION, GRASP_COUNT = 0.08, 0.5, 1000


def score_segmentation(view: Path) -> dict[str, list[float]]:
    """Return whether each label is matched, and whether each cluster that touches a label is."""
    arguments = (view / "depth.png", view / "camera.json")
    labels = load_frames(*arguments, mask=view / "mask.png")[0].labels
    sizes, is_matched = np.bincount(labels), []
    is_found = np.zeros(len(sizes), bool)
    for (segment,) in build_layout(
        load_frames(*arguments), Options(), SceneHints()
    ).objects.values():
        shared = np.bincount(labels[segment.indices], minlength=len(sizes))
        is_match = shared / (sizes + len(segment.indices) - shared) >= MIN_IOU
        is_found |= is_match
        is_matched += [is_match[1:].any()] if shared[1:].any() else []
    return {"recall": list(is_found[1:][sizes[1:] >= MIN_PIXEL_COUNT]), "precision": is_matched}


def close_gripper(mesh: Trimesh, centers: Points, axes: Points) -> tuple[Array, Points]:
    """Return whether point fingers that close from their full width hold `mesh`, and where."""
    is_valid, contacts = np.ones(len(centers), bool), []
    for directions in (axes, -axes):
        origins = centers - directions * GRIPPER_WIDTH / 2
        faces = mesh.ray.intersects_first(origins, directions)
        normals = mesh.face_normals[faces]
        cosines = -np.vecdot(normals, directions)  # negative for a finger that starts inside
        travels = np.vecdot(normals, origins - mesh.triangles[faces, 0]) / (cosines + 1e-12)
        is_valid &= (
            (faces >= 0) & (cosines > np.cos(np.arctan(FRICTION))) & (travels < GRIPPER_WIDTH)
        )
        contacts.append(origins + travels[:, None] * directions)
    return is_valid, np.mean(contacts, axis=0)


def score_grasps(mesh: Trimesh, truth: Trimesh) -> list[float]:
    """Return the fraction of the grasps along the normals of `mesh` that hold `truth`, if any."""
    points, faces = trimesh.sample.sample_surface(mesh, GRASP_COUNT, seed=0)
    axes = -mesh.face_normals[faces]
    centers = close_gripper(mesh, points + 0.499 * GRIPPER_WIDTH * axes, axes)[1]
    is_grasp = close_gripper(mesh, centers, axes)[0]
    if is_grasp.sum() < 10:
        return []
    return [close_gripper(truth, centers[is_grasp], axes[is_grasp])[0].mean()]


def score_geometry(view: Path) -> dict[str, list[float]]:
    pose = json.loads((view / "camera.json").read_text())["camera_to_world"]
    scene = shapefill.complete_scene(
        view / "depth.png",
        intrinsics=view / "camera.json",
        mask=view / "mask.png",
        camera_pose=pose,
    )
    scores = defaultdict(list, stable=[d < MAX_DISPLACEMENT for d in simulate_displacements(scene)])
    for label, result in scene.objects.items():
        truth = trimesh.load_mesh(view.parent / f"truth-{label}.ply", process=False)
        points, collision = truth.sample(2000, seed=0), result.build_collision_mesh(0.9)
        scores["surface inside"].append(collision.contains(points).mean())
        scores["volume ratio"].append(collision.volume / truth.convex_hull.volume)
        scores["valid grasps"] += score_grasps(result.mesh, truth)
    return scores


def main(suite: Path, mode: str, prefix: str = "ycbv") -> None:
    score_view = {"segmentation": score_segmentation, "geometry": score_geometry}[mode]
    scores = defaultdict(list)
    for view in sorted(suite.glob(f"{prefix}*/view-*")):
        for name, values in score_view(view).items():
            scores[name] += values
            print(
                view.parent.name,
                view.name,
                name,
                np.round(np.array(values, float), 2),
                file=sys.stderr,
            )
    for name, values in scores.items():
        statistic = np.median if name == "volume ratio" else np.mean
        print(f"{name}: {statistic.__name__} {statistic(values):.3f} of {len(values)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
