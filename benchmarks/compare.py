"""Compare methods on directories of scans and ground truths, as a Markdown table.

python benchmarks/compare.py SUITE... --prior chair --methods auto nsds ./their-results --up z
"""

from pathlib import Path
from typing import Annotated

import cyclopts
from common.suite import Experiment, run_experiment
from common.tables import COLUMNS, format_metrics_table

import shapefill
from shapefill.cli.complete import HintArguments
from shapefill.evaluation.scores import PROTOCOLS
from shapefill.priors.registry import get_spec


def main(
    *suites: Path,
    prior: str,
    methods: tuple[str, ...] = ("auto",),
    training: Path | None = None,
    protocol: str | None = None,
    seeds: int = 1,
    cases: int | None = None,
    samples: int = 0,
    damage: bool = False,
    emd: bool = False,
    hints: Annotated[HintArguments, cyclopts.Parameter(name="*")] = HintArguments(),  # noqa: B008
) -> None:
    """Print each method's means on each suite and, with several seeds, their standard deviation.

    Parameters
    ----------
    suites
        Directories that each hold scans/NAME.ply and truth/NAME.ply in one frame.
    methods
        Any --method; choose (no --prior); one of NSDS_VARIANTS in common/methods.py; retrieval,
        stand-in, atlas or scan; or, if it contains a slash, a directory of results.
    training
        The directory of complete shapes that retrieval and atlas fit.
    protocol
        object, spine or nsds. The default is object if the prior takes --points, else spine.
    cases
        Use only this many scans of each suite.
    damage
        First remove a region unlike any in training.
    """
    takes_points = "points" not in get_spec(shapefill.load_prior(prior).kind).unsupported_options
    protocol = protocol or ("object" if takes_points else "spine")
    if protocol not in PROTOCOLS:
        raise SystemExit(f"--protocol must be one of {', '.join(PROTOCOLS)}, not {protocol!r}")
    options = vars(hints) | {"samples": samples}
    if takes_points:
        options["points"] = PROTOCOLS[protocol].sample_count
    settings = (options, protocol, training, cases, damage, emd)
    rows = {
        (suite.name, method): [
            run_experiment(Experiment(suite, prior, method, *settings), seed)
            for seed in range(seeds)
        ]
        for suite in suites
        for method in methods
    }
    keys = [key for key in COLUMNS if any(key in runs[0] for runs in rows.values())]
    print(format_metrics_table(["Suite", "Method"], keys, rows))


if __name__ == "__main__":
    app = cyclopts.App(default_parameter=cyclopts.Parameter(consume_multiple=True))
    app.default(main)
    app()
