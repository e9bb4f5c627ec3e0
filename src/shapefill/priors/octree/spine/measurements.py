"""Each vertebra's measurements, with intervals from their spread over posterior samples."""

from dataclasses import dataclass

import numpy as np

from shapefill.completion.result import Measurements
from shapefill.completion.uncertainty import COVERAGE
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.surfaces import ScalarGrid
from shapefill.priors.octree.config import OctreePrior
from shapefill.priors.octree.model import stages
from shapefill.priors.octree.model.networks import get_networks
from shapefill.priors.octree.spine.morphometry import MEASUREMENT_EXPONENTS, measure_vertebra

SAMPLE_COUNT = 6
STEP_COUNTS = (5, 1)  # of the coarse and the fine stage; dimensions need no detail
MIN_LOG_DEVIATION = 0.015  # of a length
# For a prior that stores none; fitted on simulated sweeps of 12 validation subjects.
DEFAULT_INTERVAL_FACTORS = {
    "volume": 3.6,
    "body_height": 3.6,
    "body_width": 4.5,
    "canal_width": 3.9,
}


@dataclass(frozen=True, eq=False)
class SpineMeasurer:
    """Measures a completed spine on demand. Its inputs are in the prior's frame."""

    prior: OctreePrior
    part_sdfs: dict[int, ScalarGrid]
    scan: Points
    part_mask: Array
    scale: float  # the scan's units per unit of the prior
    seed: int
    device: str

    def measure_levels(self, sdfs: dict[int, ScalarGrid]) -> Array:
        """Return (vertebrae, 4) for the labels of `part_sdfs`; NaN for one that `sdfs` lacks."""
        return np.array([measure_vertebra(sdfs.get(label)) for label in self.part_sdfs])

    def sample_measurements(self) -> Array:
        """Return the (samples, vertebrae, 4) measurements of posterior samples."""
        networks = get_networks(self.prior, self.device)
        scan = networks.encode_scan(self.scan, self.part_mask)
        generator = np.random.default_rng(self.seed)
        samples = (
            stages.sample_part_sdfs(networks, scan, generator, step_counts=STEP_COUNTS)
            for _ in range(SAMPLE_COUNT)
        )
        return np.array([self.measure_levels(sample) for sample in samples])

    def estimate_distribution(self) -> tuple[Array, Array]:
        """Return the (vertebrae, 4) measurements, and the deviations of their logarithms.

        A deviation is that of the samples from the estimate. As there are few samples, its square
        is averaged with the median over the vertebrae.
        """
        values = self.measure_levels(self.part_sdfs)
        residuals = np.ma.masked_invalid(np.log(self.sample_measurements() / values))
        variances = np.square(residuals).mean(axis=0)
        pooled = np.ma.median(variances, axis=0).filled(0.01)
        variances = (np.where(np.ma.getmaskarray(variances), 4 * pooled, variances) + pooled) / 2
        minimum = MIN_LOG_DEVIATION * np.array(list(MEASUREMENT_EXPONENTS.values()))
        return values, np.sqrt(variances + minimum**2)

    def compute_measurements(self) -> Measurements:
        """Return `Result.measurements`, in the scan's units."""
        metadata, measurements = self.prior.metadata, Measurements()
        factors = DEFAULT_INTERVAL_FACTORS | metadata.calibration.interval_factors
        for label, *columns in zip(self.part_sdfs, *self.estimate_distribution(), strict=True):
            entries = measurements[metadata.names_by_label[label]] = {}
            for name, value, deviation in zip(MEASUREMENT_EXPONENTS, *columns, strict=True):
                if np.isfinite(value):
                    ratio = np.exp(factors[name] * deviation)
                    scaled = value * self.scale ** MEASUREMENT_EXPONENTS[name]
                    low, estimate, high = (float(f"{scaled * ratio**k:.4g}") for k in (-1, 0, 1))
                    entries[name] = {"value": estimate, "interval": [low, high]}
        return measurements

    def compute_standardized_errors(self, true_sdfs: dict[int, ScalarGrid]) -> Array:
        """Return the (vertebrae, 4) absolute log errors, in deviations; NaN where undefined."""
        values, deviations = self.estimate_distribution()
        return np.abs(np.log(self.measure_levels(true_sdfs) / values)) / deviations


def fit_interval_factors(standardized_errors: Array) -> dict[str, float]:
    """Return the multiple of each measurement's deviation that covers COVERAGE of its errors."""
    return {
        name: round(float(np.nanquantile(errors, COVERAGE)), 3)
        for name, errors in zip(MEASUREMENT_EXPONENTS, standardized_errors.T, strict=True)
        if np.isfinite(errors).any()
    }
