"""Complete the scenes of a suite like `tabletop`, in the layout that its scorer reads.

Usage: python benchmarks scenes.tabletop SUITE RESULTS [single | all | perturbed]

SUITE/SCENE/view-N holds depth.png, mask.png and camera.json. `single` writes RESULTS/SCENE/view-N,
in each camera's frame. `all` writes RESULTS/SCENE/all from every view, and `perturbed` does so
with each pose after the first rotated by 1.5° and moved by 10 mm.
"""

import json
import sys
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import shapefill
from shapefill.geometry.arrays import Array
from shapefill.geometry.transforms import build_similarity
from shapefill.geometry.triangles import normalize_vectors


def load_pose(view: Path, is_perturbed: bool, rng: np.random.Generator) -> Array:
    pose = np.array(json.loads((view / "camera.json").read_text())["camera_to_world"])
    axis, direction = normalize_vectors(rng.normal(size=(2, 3))) * is_perturbed
    rotation = Rotation.from_rotvec(np.radians(1.5) * axis).as_matrix()
    return pose @ build_similarity(rotation, 1.0, 0.01 * direction)


def complete_views(views: list[Path], poses: list[Array] | None, output: Path) -> None:
    depths, masks, cameras = (
        [view / name for view in views] for name in ("depth.png", "mask.png", "camera.json")
    )
    scene = shapefill.complete_scene(depths, mask=masks, intrinsics=cameras, camera_pose=poses)
    scene.save(output, overwrite=True)
    print(output, f"{scene.seconds:.1f} s", flush=True)


def main(suite: Path, results: Path, mode: str) -> None:
    rng = np.random.default_rng(0)
    for scene in sorted(path.parent for path in suite.glob("*/view-0")):
        views = sorted(scene.glob("view-*"))
        if mode == "single":
            for view in views:
                complete_views([view], None, results / scene.name / view.name)
        elif len(views) > 1:
            poses = [load_pose(v, mode == "perturbed" and v != views[0], rng) for v in views]
            complete_views(views, poses, results / scene.name / "all")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), [*sys.argv, "single"][3])
