"""The baselines for spines. Each maps a scan to a labeled shape."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from common.matching import build_grid_matcher
from scipy.spatial import KDTree

import shapefill
from shapefill.completion.options import Options
from shapefill.geometry.shape import Shape
from shapefill.geometry.surfaces import compute_part_sdfs, extract_labeled_mesh, sample_zero_level
from shapefill.geometry.transforms import build_similarity, transform_points
from shapefill.io.files import list_shape_files, read_shape
from shapefill.priors.base import Prior
from shapefill.priors.octree.inference.normalization import MIN_SCAN_POINTS
from shapefill.registration.icp import NearestGrid, run_icp
from shapefill.simulation.ultrasound import FROM_RAS, SweepConfig, simulate_echoes

LEVELS = [1, 2, 3, 4, 5]
ECHO_COUNT, SCAN_POINT_COUNT, REFIT_COUNT = 3000, 1000, 12
HUBER_DELTA, SCALES = 2.0, (0.85, 1.15)


def concatenate_meshes(meshes: list[Shape]) -> Shape:
    offsets = np.cumsum([0] + [len(mesh.points) for mesh in meshes])
    return Shape(
        np.concatenate([mesh.points for mesh in meshes]),
        np.concatenate(
            [mesh.faces + offset for mesh, offset in zip(meshes, offsets, strict=False)]
        ),
        {"label": np.concatenate([mesh.fields["label"] for mesh in meshes])},
    )


def select_part(mesh: Shape, label: int) -> Shape:
    selected = mesh.fields["label"] == label
    faces = (selected.cumsum() - 1)[mesh.faces[selected[mesh.faces[:, 0]]]]
    return Shape(mesh.points[selected], faces, {"label": mesh.fields["label"][selected]})


def complete_each_vertebra(scan: Shape, prior: Prior, options: Options) -> Shape:
    """Complete each vertebra separately, as a substitute for Shape Completion in the Dark.

    That method is given the echoes of one named vertebra. Here the default completion names them.
    """
    spine = shapefill.complete(scan, prior, **vars(options))
    levels = spine.labels[KDTree(spine.points).query(scan.points)[1]]
    vertebrae = []
    for level in np.flatnonzero(np.bincount(levels) >= MIN_SCAN_POINTS).tolist():
        vertebra_options = replace(options, up=spine.pose[:3, 2], parts=[level], force=True)
        result = shapefill.complete(scan.points[levels == level], prior, **vars(vertebra_options))
        vertebrae.append(select_part(result.shape, level))
    return concatenate_meshes(vertebrae)


class Atlas:
    """Multi-atlas registration, for scans with RAS axes in millimeters."""

    def __init__(self, directory: Path) -> None:
        rng, self.meshes, sweeps = np.random.default_rng(0), [], []
        for file in list_shape_files([directory]):
            fields = compute_part_sdfs(read_shape(file), build_similarity(FROM_RAS), 1.5)
            if list(fields) != LEVELS:
                continue
            mesh, samples = extract_labeled_mesh(fields), map(sample_zero_level, fields.values())
            points, normals = map(np.concatenate, zip(*samples, strict=True))
            echoes = rng.choice(
                simulate_echoes(points, normals, 1.5, SweepConfig(noise=0, echo_spacing=1.5), rng),
                ECHO_COUNT,
            )
            center = echoes.mean(axis=0)
            for to_ras in (FROM_RAS, FROM_RAS * [-1, 1, 1]):
                self.meshes.append(replace(mesh, points=(mesh.points - center) @ to_ras))
                sweeps.append((echoes - center) @ to_ras)
        self.grid = NearestGrid(np.array(sweeps), 2.5, 15)

    def __call__(self, scan: Shape, options: Options) -> Shape:
        """Fit every spine, refit each vertebra of the best few, and keep the best of each level."""
        center = scan.points.mean(axis=0)
        points = np.random.default_rng(options.seed).permutation(scan.points - center)[
            :SCAN_POINT_COUNT
        ]
        indices = np.arange(len(self.meshes))
        poses = np.tile(np.eye(4), (len(indices), 1, 1))
        poses, errors = run_icp(
            poses, build_grid_matcher(self.grid, indices, points), 30, HUBER_DELTA, scales=SCALES
        )
        indices = np.argsort(errors)[:REFIT_COUNT]
        best_mesh = self.meshes[indices[0]]
        nearest = KDTree(transform_points(poses[indices[0]], best_mesh.points)).query(points)[1]
        vertebrae = []
        for level in LEVELS:
            selected = points[best_mesh.fields["label"][nearest] == level]
            step_count, selected = (15, selected) if len(selected) >= 10 else (0, points)
            matcher = build_grid_matcher(self.grid, indices, selected)
            refitted, errors = run_icp(
                poses[indices], matcher, step_count, HUBER_DELTA, scales=SCALES
            )
            vertebra = select_part(self.meshes[indices[errors.argmin()]], level)
            posed = transform_points(refitted[errors.argmin()], vertebra.points) + center
            vertebrae.append(replace(vertebra, points=posed))
        return concatenate_meshes(vertebrae)
