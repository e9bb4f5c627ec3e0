"""Measurements as a CSV table, and landmarks as 3D Slicer's markups."""

import csv
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from shapefill.errors import InputError
from shapefill.io.atomic import atomic_write
from shapefill.morphometry.landmarks import Landmark
from shapefill.morphometry.vertebra import MEASUREMENT_EXPONENTS

MARKUPS_SUFFIX = ".mrk.json"
MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)
TABLE_COLUMNS = ["scan", "level", "is_scanned", "length_unit"] + [
    name + tag for name in MEASUREMENT_EXPONENTS for tag in ("", "_low", "_high")
]


def validate_suffixes(table: Path | None, markups: Path | None) -> None:
    for path, suffix in (table, ".csv"), (markups, MARKUPS_SUFFIX):
        if path and not path.name.lower().endswith(suffix):
            raise InputError(f"{path}: the name must end in {suffix}")


def is_measurement_table(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(f"{','.join(TABLE_COLUMNS)}\r".encode())


def escape_formula(text: str) -> str:
    """Return `text` such that a spreadsheet does not evaluate it."""
    return f"'{text}" if text.startswith(tuple("=+-@\t\r")) else text


def write_measurement_table(
    summaries: Iterable[Mapping[str, Any]], path: Path, overwrite: bool
) -> None:
    """Write a row for each level in `summaries`, which have the keys of `--json`."""
    with (
        atomic_write(path, overwrite) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        (writer := csv.writer(file)).writerow(TABLE_COLUMNS)
        for summary in summaries:
            for level, entries in summary["measurements"].items():
                row = [escape_formula(summary["scan"]), escape_formula(level)]
                row += [entries.get("is_scanned"), summary["length_unit"]]
                for entry in (entries.get(name, {}) for name in MEASUREMENT_EXPONENTS):
                    row += [entry.get("value"), *entry.get("interval", [None, None])]
                writer.writerow(row)


def write_markups(
    landmarks: Mapping[str, Landmark], space: str | None, path: Path, overwrite: bool
) -> None:
    """Write `landmarks`, which are in `space`, in LPS. As in 3D Slicer, None means LPS."""
    signs, points = [-1, -1, 1] if space == "RAS" else 1, list[dict[str, Any]]()
    for number, (label, (_, position, uncertainty)) in enumerate(landmarks.items(), 1):
        point = {"id": str(number), "label": label, "position": (position * signs).tolist()}
        if uncertainty is not None:
            point |= {"uncertainty": uncertainty, "description": f"90% within {uncertainty:.2g}"}
        points.append(point | {"positionStatus": "defined", "locked": True})
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": points}
    with atomic_write(path, overwrite) as temporary:
        temporary.write_text(json.dumps({"@schema": MARKUPS_SCHEMA, "markups": [markup]}, indent=2))
