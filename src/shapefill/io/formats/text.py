"""Points as rows of text: XYZ, PTS, CSV and TXT."""

import re
from itertools import islice
from pathlib import Path

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.shape import Shape
from shapefill.io.colors import extract_colors
from shapefill.io.columns import AXES, build_columns, build_shape, create_unique_name
from shapefill.io.coordinate_columns import name_columns
from shapefill.io.limits import validate_declared_count, validate_limit
from shapefill.io.records import write_text_rows
from shapefill.io.registry import get_suffix
from shapefill.io.tags import apply_tags, format_tags
from shapefill.io.text_layout import TableLayout, find_layout
from shapefill.io.text_rows import RowParser, concatenate_blocks, join_quoted_lines

HEAD_LINES = 200
BLOCK_LINES = 4096


def read_text(path: Path) -> Shape:
    is_pts = get_suffix(path) == ".pts"  # a count precedes each scan, and column 4 is the intensity
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        if "\0" in file.read(2**16):
            raise InputError("is binary or UTF-16: save it as UTF-8 text")
        file.seek(0)
        head = list(islice(lines := join_quoted_lines(file), HEAD_LINES))
        if is_pts and "".join(head).strip() == "0":
            return Shape(np.empty((0, 3)))
        layout = find_layout(["\n" if line.startswith("# CRS") else line for line in head])
        titles, rows = head[: layout.start], head[layout.start :]
        validate_no_split_decimals("".join(rows), layout)
        counts = [int(line) for line in titles if is_pts and line.strip().isdigit()]
        parser = RowParser(layout, counts if is_pts else None)
        blocks, line_count = [parser.parse_cells(rows, layout.start + 1)], len(head)
        while rows := list(islice(lines, BLOCK_LINES)):
            blocks += parser.parse_block(rows, line_count + 1)
            validate_limit(line_count := line_count + len(rows), "lines")
    parser.validate_notation()
    columns = dict(zip(layout.numeric, map(concatenate_blocks, zip(*blocks)), strict=True))  # noqa: B905
    validate_declared_count(sum(counts), "points", len(columns[layout.axes[0]]))
    if layout.names is None:
        named = name_columns(list(columns.values()), intensity_first=is_pts)
    else:
        named = {axis: columns.pop(k) for axis, k in zip(AXES, layout.axes, strict=True)}
        for k, column in columns.items():
            if not np.isnan(column).all():
                named[create_unique_name(layout.names[k], named)] = column
    return apply_tags(build_shape(named), "".join(titles))


def validate_no_split_decimals(rows: str, layout: TableLayout) -> None:
    """Decimal commas between commas would read as twice as many integers."""
    fragment = re.search(r"(?<![^,\n])(-0|0\d+)(?![^,\n])", rows)
    if fragment and layout.separator == "," and not layout.names and not re.search(r'[."]', rows):
        raise InputError(
            f"{fragment[0]!r} looks like half of a number with a decimal comma: "
            "separate the columns with semicolons"
        )


def write_xyz(shape: Shape, path: Path) -> None:
    colors = extract_colors(shape)
    columns = [*shape.points.T, *(() if colors is None else colors.T[:3])]
    write_text_rows(path, format_tags(shape, "# "), columns, " ")


def write_csv(shape: Shape, path: Path) -> None:
    columns = build_columns(shape)
    write_text_rows(path, [*format_tags(shape, "# "), ",".join(columns)], columns.values(), ",")
