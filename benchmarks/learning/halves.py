"""Hold out some label maps, cut each in half, and complete the halves by ICP as a baseline.

    python benchmarks learning.halves hippocampus/ halves/

writes halves/train (the other maps), scans, truth and icp. The baseline is the training shape
that fits a half best. Unlike `complete`, it is given the half's axes and which side was cut off.
"""

import shutil
from pathlib import Path

import cyclopts
import numpy as np
from common.matching import build_grid_matcher

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import estimate_spacing
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_similarity, transform_points
from shapefill.io.files import list_shape_files, read_shape, write_shape
from shapefill.io.registry import get_stem
from shapefill.models.training_spec import TrainingSpec
from shapefill.registration.icp import NearestGrid, run_icp
from shapefill.simulation.visibility import mask_below_plane
from shapefill.training.rotation_search import AXES
from shapefill.training.sources import build_source


def cut_half(cloud: Points, normal: Array) -> Points:
    return cloud[mask_below_plane(cloud, normal, 0.5)]


def fit_best_shape(grid: NearestGrid, scan: Points, normal: Array) -> Points:
    """Run similarity ICP from each shape's own half, and return the shape with the lowest error."""
    center, indices = scan.mean(axis=0), np.arange(len(grid.clouds))
    centroids = np.array([cut_half(cloud, normal).mean(axis=0) for cloud in grid.clouds])
    poses = build_similarity(np.tile(np.eye(3), (len(indices), 1, 1)), 1.0, -centroids)
    poses, errors = run_icp(
        poses, build_grid_matcher(grid, indices, scan[:400] - center), 25, scales=(0.85, 1.15)
    )
    return transform_points(poses[errors.argmin()], grid.clouds[errors.argmin()]) + center


def write_halves(label_maps: Path, output_directory: Path, count: int = 20, seed: int = 0) -> None:
    rng, files = np.random.default_rng(seed), list_shape_files([label_maps])
    files = [files[index] for index in rng.permutation(len(files))]
    clouds = [
        build_source(read_shape(file), file, TrainingSpec.point_count, rng).cloud for file in files
    ]
    (output_directory / "train").mkdir(parents=True)
    for file in files[count:]:
        shutil.copyfile(file, output_directory / "train" / file.name)
    training = np.array([cloud - cloud.mean(axis=0) for cloud in clouds[count:]])
    grid = NearestGrid(training, estimate_spacing(training[0]), 8 * estimate_spacing(training[0]))
    for index, (file, truth) in enumerate(zip(files[:count], clouds, strict=False)):
        normal = AXES[index % len(AXES)]
        # The truth shares no point with the scan.
        scan, truth = cut_half(truth[::2], normal), truth[1::2]
        for name, points in {
            "scans": scan,
            "truth": truth,
            "icp": fit_best_shape(grid, scan, normal),
        }.items():
            write_shape(Shape(points), output_directory / name / f"{get_stem(file)}.ply")


if __name__ == "__main__":
    cyclopts.run(write_halves)
