"""The `PriorBackend` of the kind `volume`."""

from collections.abc import Sequence
from dataclasses import dataclass

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import NormalizedCloud, PreprocessedScan
from shapefill.completion.result import Completion
from shapefill.errors import InputError, NoFit
from shapefill.geometry.shape import Shape
from shapefill.priors.base import PriorBackend
from shapefill.priors.volume.config import VolumePrior
from shapefill.priors.volume.inference.completion import (
    complete_clouds,
    generate_meshes,
)
from shapefill.progress import Progress


@dataclass(frozen=True)
class VolumeBackend(PriorBackend):
    """Predicts the occupancy around a scan. It has no templates, so it scores no scan."""

    prior: VolumePrior

    def score_scan(self, scan: PreprocessedScan, must_recognize: bool) -> float | None:
        return None

    def complete_scan(self, scan: PreprocessedScan) -> Completion:
        return self.complete_clouds([scan.cloud], scan.options)[0]

    def complete_scans(
        self, scans: Sequence[PreprocessedScan]
    ) -> list[Completion | InputError | NoFit]:
        return (
            [*self.complete_clouds([scan.cloud for scan in scans], scans[0].options)]
            if scans
            else []
        )

    def complete_clouds(
        self, clouds: Sequence[NormalizedCloud], options: Options
    ) -> list[Completion]:
        return complete_clouds(self.prior, clouds, options)

    def generate_shapes(
        self, count: int, seed: int, device: str, progress: Progress
    ) -> list[Shape]:
        return generate_meshes(self.prior, count, seed, device, progress)
