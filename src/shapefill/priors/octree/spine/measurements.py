"""A completed spine's measurements and landmarks. Their intervals scale with `uncertainty`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from shapefill.completion.result import Measurements
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape
from shapefill.geometry.surfaces import ScalarGrid
from shapefill.geometry.transforms import get_scale, transform_points
from shapefill.morphometry.landmarks import Landmark, find_landmarks
from shapefill.morphometry.vertebra import (
    MEASUREMENT_EXPONENTS,
    Vertebra,
    compute_part_volumes,
    fit_vertebra,
    measure_vertebra,
)

# In mean uncertainties: a measurement's log half-width times `Vertebra.size`, and a landmark's
# radius. From benchmarks/fitting/spine_intervals.py.
INTERVAL_SCALES = {
    "volume": 2.28,
    "body_height": 1.67,
    "body_width": 1.75,
    "canal_width": 2.12,
    "body center": 1.9,
    "spinous tip": 2.84,
    "facet joint": 1.99,
    "interlaminar window": 2.36,
}


@dataclass(frozen=True, eq=False)
class SpineMeasurer:
    """Measures a completed spine on demand."""

    mesh: Shape  # the result, in the scan's frame
    scanned_labels: list[int]
    part_sdfs: dict[int, ScalarGrid]  # in the prior's frame
    pose: Array  # (4, 4) from the prior's frame to the scan's

    @cached_property
    def vertebrae(self) -> dict[int, Vertebra]:
        """In the prior's frame. The volumes are the mesh's, and so those of a saved label map."""
        volumes, factor = compute_part_volumes(self.mesh), float(get_scale(self.pose)) ** -3
        up = np.eye(3)[2]
        return {n: fit_vertebra(self.part_sdfs[n], factor * volumes[n], up) for n in volumes}

    def compute_measurements(self) -> Measurements:
        fields, scale, measurements = self.mesh.fields, get_scale(self.pose), Measurements()
        for label, vertebra in self.vertebrae.items():
            spread = fields["uncertainty"][fields["label"] == label].mean() / scale / vertebra.size
            entries = measurements[self.mesh.part_names[label]] = {}
            for name, value in measure_vertebra(vertebra).items():
                ratios = np.exp(INTERVAL_SCALES[name] * spread * np.arange(-1, 2))
                scaled = value * scale ** MEASUREMENT_EXPONENTS[name] * ratios
                low, estimate, high = (float(f"{number:.5g}") for number in scaled)
                entries[name] = {"value": estimate, "interval": [low, high]}
            entries["is_scanned"] = label in self.scanned_labels
        return measurements

    def compute_landmarks(self) -> dict[str, Landmark]:
        tree, uncertainties = KDTree(self.mesh.points), self.mesh.fields["uncertainty"]
        landmarks = find_landmarks({self.mesh.part_names[n]: v for n, v in self.vertebrae.items()})
        for label, (kind, local_position, _) in landmarks.items():
            (position,) = transform_points(self.pose, local_position[None])
            spread = uncertainties.take(tree.query(position, 200)[1], mode="clip").mean()
            landmarks[label] = Landmark(kind, position, float(INTERVAL_SCALES[kind] * spread))
        return landmarks
