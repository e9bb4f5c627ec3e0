"""Measurements cached on disk, so that a long benchmark can be interrupted and resumed."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from common.suite import Experiment, Metrics, run_experiment

from shapefill.priors.registry import list_shipped_priors, load_prior
from shapefill.priors.storage import build_header

SEED_COUNT = 3


@cache
def get_prior_checksum(name: str) -> int:
    return build_header(load_prior(name)).checksum


@dataclass(frozen=True)
class ResultCache:
    """A changed prior invalidates its entries. After a change to the code, delete `directory`."""

    directory: Path

    def get_or_compute(self, name: str, priors: list[str], compute: Callable[[], Any]) -> Any:
        key = hashlib.sha256(f"{name} {[get_prior_checksum(prior) for prior in priors]}".encode())
        path = self.directory / f"{key.hexdigest()[:16]}.json"
        if not path.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(compute()))
        return json.loads(path.read_text())

    def get_runs(self, experiment: Experiment, seed_count: int = SEED_COUNT) -> list[Metrics]:
        """Return the metrics of `experiment` for each seed."""
        priors = list_shipped_priors() if experiment.method == "choose" else [experiment.prior]
        return [
            self.get_or_compute(
                f"{experiment} {seed}", priors, partial(run_experiment, experiment, seed)
            )
            for seed in range(seed_count)
        ]
