"""Every method that the benchmarks compare, by name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from objects.baselines import Retrieval
from spines.baselines import Atlas, complete_each_vertebra

import shapefill
from shapefill.completion.options import Options
from shapefill.evaluation.suites import index_by_stem
from shapefill.geometry.shape import Shape
from shapefill.io.files import read_shape

SHORT_NSDS = shapefill.Nsds(start=800, steps=15, interval=1)
NSDS_VARIANTS = {
    "nsds-one-run": shapefill.Nsds.create_tuned(runs=1),
    "nsds-one-run-dynamic": shapefill.Nsds.create_tuned(runs=1, dynamic=True),
    "nsds-one-run-no-mirror": shapefill.Nsds.create_tuned(runs=1, mirror=False),
    **{f"nsds-short-{loops}": replace(SHORT_NSDS, loops=loops) for loops in (1, 5, 20)},
    "nsds-short-20-random": replace(SHORT_NSDS, dynamic=False),
}


class MethodOutput(NamedTuple):
    best: Shape
    samples: Sequence[Shape] = ()
    metrics: dict[str, float] = {}  # noqa: RUF012 (never mutated)


type Method = Callable[[str, Shape, dict[str, Any]], MethodOutput]
"""Takes a scan's name, the scan and the options."""


def complete_or_force(
    scan: Shape, prior: shapefill.Prior | None, options: dict[str, Any]
) -> tuple[shapefill.Result, bool]:
    """Return the result, and whether the scan was rejected. A rejected scan is still scored."""
    try:
        return shapefill.complete(scan, prior, **options), False
    except shapefill.NoFit:
        return shapefill.complete(scan, prior, **options | {"force": True}), True


@cache
def build_method(name: str, prior_name: str, training: Path | None) -> Method:
    prior = shapefill.load_prior(prior_name)
    if name in ("retrieval", "atlas"):
        if training is None:
            raise SystemExit(f"method {name} needs --training, a directory of complete shapes")
        baseline = Atlas(training) if name == "atlas" else Retrieval(training, prior)
        return lambda _, scan, options: MethodOutput(baseline(scan, Options(**options)))
    if name == "stand-in":
        return lambda _, scan, options: MethodOutput(
            complete_each_vertebra(scan, prior, Options(**options))
        )
    if name == "scan":
        return lambda _, scan, options: MethodOutput(scan)
    if "/" in name:
        paths = index_by_stem(Path(name))
        return lambda stem, scan, options: MethodOutput(read_shape(paths[stem][0]))

    def run_shapefill(stem: str, scan: Shape, options: dict[str, Any]) -> MethodOutput:
        if name == "choose":
            result, is_rejected = complete_or_force(scan, None, options)
        else:
            options = options | {"method": NSDS_VARIANTS.get(name, name)}
            result, is_rejected = complete_or_force(scan, prior, options)
        metrics = {"rejected": float(is_rejected), "selected": float(result.prior == prior.name)}
        return MethodOutput(result.shape, [sample.shape for sample in result.samples], metrics)

    return run_shapefill
