"""Completions of simulated sweeps of the validation subjects, beside what `measure` gives."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fitting.spine_prior import VALIDATION_SUBJECTS
from numpy.random import Generator

import shapefill
from shapefill.geometry.arrays import Array
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.surfaces import sample_zero_level
from shapefill.geometry.transforms import build_similarity, transform_points
from shapefill.io.files import read_shape
from shapefill.morphometry.landmarks import find_landmarks
from shapefill.morphometry.reference import extract_vertebrae
from shapefill.morphometry.vertebra import Vertebra, measure_vertebra
from shapefill.simulation.ultrasound import (
    FROM_RAS,
    SweepConfig,
    sample_sweep_config,
    simulate_echoes,
)


class Trial(NamedTuple):
    scan: Array
    rejection: str | None  # the error without any hint; `result` then has `up` and `force`
    result: shapefill.Result
    truth: dict[str, Vertebra]

    def compute_error_ratios(self) -> Array:
        """Return the error over the uncertainty, at a tenth of the unobserved vertices."""
        surface = np.concatenate([vertebra.surface for vertebra in self.truth.values()])
        rows = np.flatnonzero(~self.result.observed)[::10]
        errors = compute_nearest_distances(self.result.points[rows], surface)
        return errors / self.result.uncertainty[rows]

    def iterate_errors(self) -> Iterator[tuple[str, float, float]]:
        """Yield each estimate's kind, error and half-width: log ratios, or a landmark's in mm."""
        for level, entries in self.result.measurements.items():
            expected = measure_vertebra(self.truth[level]) if level in self.truth else {}
            for name in (name for name in expected if name in entries):
                value, (_, high) = entries[name]["value"], entries[name]["interval"]
                yield name, abs(np.log(expected[name] / value)), np.log(high / value)
        true_landmarks = find_landmarks(self.truth)
        for label, (kind, position, radius) in self.result.landmarks.items():
            if label in true_landmarks and radius:
                yield kind, float(np.linalg.norm(position - true_landmarks[label].position)), radius


def degrade_config(config: SweepConfig, rng: Generator) -> SweepConfig:
    """Return `config` with errors and a segmentation's thickness beyond those in training."""
    axial, lateral, elevational = config.slab_radii * rng.uniform(1, 1.7, 3)
    return replace(
        config,
        slab_radii=(axial, lateral, elevational),
        drift=config.drift + rng.uniform(0, 2),
        depth_offset=config.depth_offset + rng.normal(0, 1.2),
        depth_scale=config.depth_scale + rng.normal(0, 0.05),
    )


def run_trials(directory: Path, domain: str, sweep_count: int, rng: Generator) -> Iterator[Trial]:
    """Yield `sweep_count` trials of each subject, with sweeps of all levels.

    `domain` is "typical"; "small", for spines scaled by 0.85; or "shifted", for randomly stretched
    spines and degraded sweeps.
    """
    prior = shapefill.load_prior("lumbar-spine")
    for subject in VALIDATION_SUBJECTS:
        stretch = np.exp(rng.normal(-0.04, 0.09) + rng.normal(0, 0.08, 3))
        scales = {"typical": 1, "small": 0.85, "shifted": stretch}[domain]
        transform = build_similarity(FROM_RAS * scales)
        spine = read_shape(directory / f"{subject}.nii.gz")
        assert spine.image
        image = replace(spine.image, affine=transform @ spine.image.affine)
        points = transform_points(transform, spine.points)
        truth = extract_vertebrae(replace(spine, points=points, image=image))
        sdfs = [vertebra.sdf for vertebra in truth.values()]
        points, normals = map(np.concatenate, zip(*map(sample_zero_level, sdfs), strict=True))
        for _ in range(sweep_count):
            config = sample_sweep_config(rng)
            config = degrade_config(config, rng) if domain == "shifted" else config
            scan = simulate_echoes(points, normals, sdfs[0].spacing, config, rng)
            try:
                yield Trial(scan, None, shapefill.complete(scan, prior), truth)
            except (shapefill.NoFit, shapefill.InputError) as error:
                result = shapefill.complete(scan, prior, up="z", force=True)
                yield Trial(scan, f"{subject}: {error}", result, truth)
