"""Points as rows of text: XYZ, PTS, CSV and TXT. NumPy parses the rows that are regular."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape
from shapefill.io import text_layout
from shapefill.io.colors import extract_colors
from shapefill.io.columns import AXES, build_columns, build_shape, create_unique_name
from shapefill.io.coordinate_columns import name_columns
from shapefill.io.limits import validate_declared_count, validate_limit
from shapefill.io.records import write_text_rows
from shapefill.io.registry import get_suffix
from shapefill.io.tags import apply_tags, format_tags
from shapefill.io.text_layout import TableLayout, find_layout, is_blank_or_comment

HEAD_LINES = 200
BLOCK_LINES = 4096
SUBDIVISION = 8  # an irregular block is split into this many, down to this many lines
MAX_CELL_LINES = 1000
OPEN_QUOTE = re.compile(r'(?:^|[,;\t|])\s*"(?:[^"]|"")*$')
AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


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
        # Decimal commas between commas would read as twice as many integers.
        fragment = re.search(r"(?<![^,\n])(-0|0\d+)(?![^,\n])", text := "".join(rows))
        if fragment and layout.separator == "," and not (layout.names or re.search('[."]', text)):
            raise InputError(
                f"{fragment[0]!r} looks like half of a number with a decimal comma: "
                "separate the columns with semicolons"
            )
        counts = [int(line) for line in titles if is_pts and line.strip().isdigit()]
        parser = RowParser(layout, counts if is_pts else None)
        blocks, line_count = [parser.parse_cells(rows, layout.start + 1)], len(head)
        while rows := list(islice(lines, BLOCK_LINES)):
            blocks += parser.parse_block(rows, line_count + 1)
            validate_limit(line_count := line_count + len(rows), "lines")
    parser.validate_notation()
    columns = {k: concatenate_blocks([b[i] for b in blocks]) for i, k in enumerate(layout.numeric)}
    validate_declared_count(sum(counts), "points", len(columns[layout.axes[0]]))
    if layout.names is None:
        named = name_columns(list(columns.values()), intensity_first=is_pts)
    else:
        named = {axis: columns.pop(k) for axis, k in zip(AXES, layout.axes, strict=True)}
        for k, column in columns.items():
            if not np.isnan(column).all():
                named[create_unique_name(layout.names[k], named)] = column
    return apply_tags(build_shape(named), "".join(titles))


def write_xyz(shape: Shape, path: Path) -> None:
    colors = extract_colors(shape)
    columns = [*shape.points.T, *(() if colors is None else colors.T[:3])]
    write_text_rows(path, format_tags(shape, "# "), columns, " ")


def write_csv(shape: Shape, path: Path) -> None:
    columns = build_columns(shape)
    write_text_rows(path, [*format_tags(shape, "# "), ",".join(columns)], columns.values(), ",")


@dataclass
class RowParser:
    layout: TableLayout
    declared_counts: list[int] | None  # receives the lines of a PTS file that count its rows
    examples: dict[str, str] = field(default_factory=dict)  # coordinates by last mark, or ""
    has_decimal_mark: bool = False  # a coordinate has shown that the mark does not group digits
    marks_per_row: int = 0

    def parse_block(self, lines: list[str], first_line: int) -> Iterator[list[Array]]:
        """Yield the numeric columns of consecutive parts of `lines`."""
        if columns := self.parse_regular(lines):
            yield columns
        elif len(lines) <= SUBDIVISION:
            yield self.parse_cells(lines, first_line)
        else:
            size = max(len(lines) // SUBDIVISION, SUBDIVISION)
            for start in range(0, len(lines), size):
                yield from self.parse_block(lines[start : start + size], first_line + start)

    def count_marks(self, text: str) -> int:
        return text.count(".") + (self.layout.separator != ",") * text.count(",")

    def parse_regular(self, lines: list[str]) -> list[Array] | None:
        """Return the numeric columns, if every row resembles those that `parse_cells` has seen."""
        text, separator = "".join(lines), self.layout.separator
        if not text.strip() or text[0] == "#" or "\n#" in text:
            return None
        if "," in self.examples and (separator == "," or "." in text):
            return None
        edited = text if separator == "," or "." in self.examples else text.replace(",", ".")
        for end in (separator, separator, "\n") if separator else ():  # empty cells
            edited = edited.replace(f"{separator}{end}", f"{separator}nan{end}")
        with suppress(ValueError):
            rows = lines if edited is text else edited.split("\n")
            columns = load_columns(rows, separator, self.layout.numeric)
            count = len(columns[0])
            cell_count = text.count(separator) + count if separator else len(text.split())
            if (self.layout.has_list or cell_count == count * self.layout.width) and (
                self.has_decimal_mark or self.count_marks(text) == count * self.marks_per_row
            ):
                return columns
        return None

    def parse_cells(self, lines: list[str], first_line: int) -> list[Array]:
        """Return the numeric columns, or raise InputError that names the line."""
        layout, rows = self.layout, []
        width = len(layout.names) if layout.names else layout.width
        for number, line in enumerate(lines, first_line):
            if self.declared_counts is not None and line.strip().isdigit():
                self.declared_counts.append(int(line))
                continue
            cells = text_layout.split_cells(line, layout.separator)
            if is_blank_or_comment(line) or cells == layout.names:  # concatenated files repeat it
                continue
            if len(cells) <= max(layout.axes if layout.names else layout.numeric):
                excerpt = line.strip()[:60]
                raise InputError(f"line {number} is truncated or not a point: {excerpt!r}")
            if not layout.has_list and any(map(text_layout.is_number, cells[width:])):
                raise InputError(
                    f"line {number} has {len(cells)} values, not {width}: name every column, "
                    "and do not use a comma both between numbers and inside them"
                )
            cells += [""] * (layout.numeric[-1] + 1 - len(cells))
            values = {k: text_layout.normalize_number(cells[k]) for k in layout.numeric}
            for k in layout.axes:
                if values[k] is None:
                    raise InputError(f"line {number}: {cells[k][:40]!r} is not a number")
                if values[k] != "nan":
                    self.record_notation(cells[k], "." in str(values[k]), number)
            self.marks_per_row = self.count_marks(line)
            rows.append(" ".join(value or "nan" for value in values.values()))
        indices = list(range(len(layout.numeric)))
        return load_columns(rows, None, indices) if rows else [np.empty(0) for _ in indices]

    def record_notation(self, cell: str, is_float: bool, line_number: int) -> None:
        mark = "".join(re.findall("[.,]", cell)[-1:]) if is_float else ""
        self.examples.setdefault(mark, f"{cell!r} on line {line_number}")
        can_group = mark == "," or self.layout.separator in (";", "\t")
        self.has_decimal_mark |= bool(mark) and not (can_group and AMBIGUOUS_NUMBER.fullmatch(cell))

    def validate_notation(self) -> None:
        """Raise InputError if a mark in the coordinates may be a thousands separator."""
        may_group = "" in self.examples or self.layout.separator == ","
        marks = self.examples.keys() - {""}
        if len(marks) > 1 or (marks and may_group and not self.has_decimal_mark):
            examples = [self.examples[m] for m in self.examples if m or len(marks) == 1]
            raise InputError(
                f"it has {' and '.join(examples)}, so a mark may separate thousands: "
                "save it with one decimal mark and no thousands separator"
            )


def load_columns(lines: list[str], separator: str | None, indices: list[int]) -> list[Array]:
    """Return float64 columns, or 64-bit integers where float64 would round. Those have no NaN."""
    options: dict = {"delimiter": separator, "quotechar": '"', "comments": None, "ndmin": 2}
    table = np.loadtxt(lines, usecols=indices, **options)
    columns = list(table.T)
    for k in np.unique(np.nonzero(np.abs(table) >= 2**53)[1]):
        cells = np.loadtxt(filter(str.strip, lines), object, usecols=indices[k], **options)[:, 0]
        with suppress(ValueError, OverflowError):
            dtype = np.uint64 if np.nanmax(columns[k]) >= 2**63 else np.int64
            columns[k] = np.array(list(map(int, np.where(np.isnan(columns[k]), 0, cells))), dtype)
    return columns


def concatenate_blocks(blocks: list[Array]) -> Array:
    """Concatenate the parts of one column, as 64-bit integers if one part is and all can be."""
    kinds = {block.dtype.kind for block in blocks}
    if kinds == {"f"} or any(np.any(block % 1 > 0) for block in blocks):
        return np.concatenate(blocks)
    dtype = np.uint64 if "u" in kinds else np.int64
    return np.concatenate([np.nan_to_num(block).astype(dtype) for block in blocks])


def join_quoted_lines(lines: Iterator[str]) -> Iterator[str]:
    """Join the lines of a quoted cell. Blank lines replace the others, to keep line numbers."""
    for line in lines:
        joined_count = 0
        if '"' in line and line.count('"') % 2 and line[0] != "#" and OPEN_QUOTE.search(line):
            for joined_count, continuation in enumerate(islice(lines, MAX_CELL_LINES), 1):  # noqa: B007
                line = f"{line[:-1]} {continuation}"
                if line.count('"') % 2 == 0:
                    break
            if line.count('"') % 2:
                raise InputError(f"a quotation mark is never closed: {line[:60]!r}")
        yield line
        if joined_count:
            yield from ["\n"] * joined_count
