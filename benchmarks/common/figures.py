"""Figures of completions: a column for each scan, or for each completion of one scan."""

import json
from pathlib import Path

import numpy as np
from common.result_cache import ResultCache
from matplotlib.figure import Figure

import shapefill
from shapefill.geometry.arrays import Array
from shapefill.geometry.sampling import sample_surface
from shapefill.io.files import read_shape
from shapefill.priors.registry import list_shipped_priors
from shapefill.report.figure import compute_view_transforms, render_layers
from shapefill.report.view import build_report_view
from shapefill.simulation.visibility import mask_below_plane

OUTPUT_DIRECTORY = Path(__file__).parents[2] / "docs" / "pictures"
PANEL_SIZE = 440
REDWOOD_NAMES = ("01184", "07136", "06188", "05117", "06145")


def render_panels(result: shapefill.Result, as_mesh: bool = False) -> list[Array]:
    """Return images of the scan, and of the best estimate and each sample with the scan."""
    report = build_report_view(result, as_mesh)
    points = np.concatenate([layer.points for layer in (report.scan, *report.completions)])
    view = compute_view_transforms(
        points[np.linalg.norm(points, axis=1) < 1.05], report.view_direction
    )[0]
    layers = [[report.scan], *([report.scan, completion] for completion in report.completions)]
    return [render_layers(panel, view, PANEL_SIZE) for panel in layers]


def save_grid(rows: list[list[Array]], path: Path) -> None:
    figure = Figure(figsize=(2.2 * len(rows[0]), 2.2 * len(rows)))
    grid = figure.subplots(len(rows), len(rows[0]), squeeze=False)
    for axes, image in zip(grid.flat, (image for row in rows for image in row), strict=True):
        axes.imshow(image, interpolation="antialiased")
        axes.set_axis_off()
    figure.subplots_adjust(0, 0, 1, 1, 0.03, 0.03)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def save_comparison(results: list[shapefill.Result], path: Path) -> None:
    columns = [render_panels(result, as_mesh=True) for result in results]
    save_grid([list(row) for row in zip(*columns, strict=True)], path)


def render_figures(data: Path, cache: ResultCache) -> dict[str, str]:
    def save_figures() -> None:
        chair = sample_surface(
            read_shape(OUTPUT_DIRECTORY.parents[1] / "examples/chair-whole.ply"), 4096, 0
        )
        cropped = chair[0][mask_below_plane(chair[0], np.array([0, 0, 1]), 0.3)]
        sampled = [
            shapefill.complete(cropped, "chair", up="z", method=method, samples=3, force=True)
            for method in ("auto", "nsds")
        ]
        save_grid([render_panels(result) for result in sampled], OUTPUT_DIRECTORY / "samples.jpg")
        suite = data / "suites/redwood"
        cases = json.loads((suite / "meta.json").read_text())["scans"]
        real = [
            shapefill.complete(
                suite / f"scans/{name}.ply", up=cases[name]["up"], sensor=cases[name]["sensor"]
            )
            for name in REDWOOD_NAMES
        ]
        phantom = data / "scans/ultrasound/phantom-four-vertebrae.pcd"
        real.append(shapefill.complete(phantom, "lumbar-spine", up="y"))
        save_comparison(real, OUTPUT_DIRECTORY / "real-scans.jpg")

    cache.get_or_compute("pictures", list_shipped_priors(), save_figures)
    return {}
