"""Writing a report, in the format of its file's suffix."""

from pathlib import Path
from typing import TYPE_CHECKING

from shapefill.completion.result import Result
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.io.atomic import atomic_write

if TYPE_CHECKING:
    from shapefill.scene.result import Scene


def validate_report_path(path: Path | None) -> None:
    """Raise InputError unless `path` is None or has a report's suffix."""
    if path and path.suffix.lower() not in (".html", ".png"):
        raise InputError(f"{path}: a report is .html or .png")


def write_report(
    result: Result | Scene,
    path: Path,
    title: str,
    overwrite: bool = False,
    as_mesh: bool = False,
    up: Array | None = None,
) -> None:
    """Write an offline page (.html) or a figure (.png) of `result`, or `as_mesh` of its mesh."""
    from shapefill.report import figure, page, view

    validate_report_path(path)
    if isinstance(result, Result):
        content = view.build_report_view(result, as_mesh, up)
    else:
        content = view.build_scene_view(result)
    render = page.render_page if path.suffix.lower() == ".html" else figure.render_figure
    with atomic_write(path, overwrite) as temporary_path:
        temporary_path.write_bytes(render(content, title))
