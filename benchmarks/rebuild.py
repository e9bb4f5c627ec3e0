"""Measure everything, and write the pages of docs/ that have a template in pages/.

python benchmarks/rebuild.py DATA
"""

from pathlib import Path

import cyclopts
from common.figures import render_figures
from common.result_cache import ResultCache
from objects.nsds_tables import measure_nsds
from objects.real_scans import measure_real_objects
from objects.selection import measure_selection
from objects.tables import measure_accuracy, measure_hard_scans, measure_samples
from speed.tables import measure_speed
from spines.tables import measure_spines, measure_zodiac

BENCHMARK_DIRECTORY = Path(__file__).parent
SECTIONS = {
    "speed": measure_speed,
    "real_objects": measure_real_objects,
    "accuracy": measure_accuracy,
    "hard_scans": measure_hard_scans,
    "samples": measure_samples,
    "selection": measure_selection,
    "nsds": measure_nsds,
    "spines": measure_spines,
    "zodiac": measure_zodiac,
    "figures": render_figures,
}


def main(data: Path, *, only: tuple[str, ...] = (), cache: Path = Path(".measured")) -> None:
    """Rebuild the pages. The same command resumes an interrupted run.

    Parameters
    ----------
    data
        A directory with suites/CATEGORY-KIND and train/CATEGORY.
    only
        Print these sections' tables without writing the pages: speed, real_objects, accuracy,
        hard_scans, samples, selection, nsds, spines, zodiac or figures.
    cache
        The directory of finished measurements.
    """
    fields: dict[str, str] = {}
    for name, measure_section in SECTIONS.items():
        if not only or name in only:
            measured = measure_section(data.resolve(), ResultCache(cache))
            print(*measured.values(), sep="\n\n", end="\n\n", flush=True)
            fields |= measured
    for template in () if only else (BENCHMARK_DIRECTORY / "pages").iterdir():
        page = template.read_text(encoding="utf-8").format(**fields)
        (BENCHMARK_DIRECTORY.parent / "docs" / template.name).write_text(page, encoding="utf-8")


if __name__ == "__main__":
    app = cyclopts.App(default_parameter=cyclopts.Parameter(consume_multiple=True))
    app.default(main)
    app()
