"""shapefill info"""

from json import dumps
from pathlib import Path
from typing import Any

import numpy as np

from shapefill.cli.console import escape_control_characters
from shapefill.geometry.shape import Shape
from shapefill.io.files import read_shapes


def info(file: Path, /, *, json: bool = False) -> None:
    """Show what is read from a file.

    Parameters
    ----------
    file
        A cloud, a mesh or a label map.
    json
        Print one JSON object.
    """
    shapes = read_shapes(file)
    first = shapes[0] if shapes else Shape(np.empty((0, 3)))
    corners = [c for s in shapes if len(s.points) for c in (s.points.min(0), s.points.max(0))]
    summary: dict[str, Any] = {
        "file": str(file),
        "shapes": len(shapes) if len(shapes) != 1 else None,
        "points": sum(len(shape.points) for shape in shapes),
        "triangles": 0 if first.faces is None else len(first.faces),
        "skipped": sum(shape.skipped for shape in shapes),
        "bounds": [np.min(corners, 0).tolist(), np.max(corners, 0).tolist()] if corners else None,
        "fields": list(first.fields),
        "space": first.space,
        "crs": first.crs,
    }
    if image := first.image:
        summary["grid"] = list(image.labels.shape)
        summary["voxel"] = np.linalg.norm(image.affine[:3, :3], axis=0).tolist()
        labels = np.unique(first.fields["label"]).tolist()
        summary["labels"] = dict.fromkeys(labels, "") | image.names
    if json:
        print(dumps(summary))
        return
    for name, value in summary.items():
        if value not in (None, [], {}):
            print(f"{name:<10} {escape_control_characters(format_value(value))}")


def format_value(value: Any) -> str:
    match value:
        case [list(), list()]:
            return " to ".join(f"({format_value(corner)})" for corner in value)
        case list():
            return ", ".join(map(format_value, value))
        case dict():
            return ", ".join(f"{label} {name}".strip() for label, name in value.items())
        case float():
            return f"{value:.3f}" if abs(value) >= 1000 else f"{value:.6g}"
    return str(value)
