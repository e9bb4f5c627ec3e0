"""Writing a report, in the format of its file's suffix. matplotlib is imported on first use."""

from pathlib import Path
from typing import TYPE_CHECKING

from shapefill.completion.result import Result
from shapefill.errors import InputError
from shapefill.io.atomic import atomic_write

if TYPE_CHECKING:
    from shapefill.report.view import ReportView
    from shapefill.scene.result import Scene


def validate_report_path(path: Path | None) -> None:
    """Raise InputError unless `path` is None or has a report's suffix."""
    if path and path.suffix.lower() not in (".html", ".png"):
        raise InputError(f"{path}: a report is .html or .png")


def write_report(
    result: Result, path: str | Path, title: str, overwrite: bool = False, as_mesh: bool = False
) -> None:
    """Write an offline page (.html) or a figure (.png) of `result`, or `as_mesh` of its mesh."""
    from shapefill.report.view import build_report_view

    write_view(build_report_view(result, as_mesh), Path(path), title, overwrite)


def write_scene_report(scene: Scene, path: str | Path, title: str, overwrite: bool = False) -> None:
    """Write an offline page (.html) or a figure (.png) of `scene`."""
    from shapefill.report.scene_view import build_scene_view

    write_view(build_scene_view(scene), Path(path), title, overwrite)


def write_view(view: ReportView, path: Path, title: str, overwrite: bool) -> None:
    from shapefill.report.figure import render_figure
    from shapefill.report.page import render_page

    validate_report_path(path)
    render = render_page if path.suffix.lower() == ".html" else render_figure
    with atomic_write(path, overwrite) as temporary_path:
        temporary_path.write_bytes(render(view, title))
