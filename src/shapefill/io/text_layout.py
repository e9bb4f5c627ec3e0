"""Finding the table in a text file: its first row, its separator and its column names."""

import csv
import re
from dataclasses import dataclass

from shapefill.errors import InputError
from shapefill.io import coordinate_columns
from shapefill.io.records import MSVC_NONFINITE

SEPARATORS = (";", "\t", "|", ",", None)  # None is any run of whitespace
COMMENT_PREFIXES = ("#", "//", "%")
SPREADSHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"
MISSING_VALUE = re.compile(rf"(?i:na|n/a|null|none|)|{SPREADSHEET_ERROR}|{MSVC_NONFINITE}")
GROUPED_NUMBER = re.compile(  # such as 665,187.52 or 1.234.567, but not the ambiguous 1,234
    r"(?![-+]?\d+[.,]\d+$)[-+]?\d{1,3}([,.'’ \xa0\u202f])\d{3}(?:\1\d{3})*((?!\1)[.,]\d+)?"
)

type Row = tuple[str | None, list[str]]  # the separator and the cells


@dataclass(frozen=True)
class TableLayout:
    start: int  # the index of the first line of data
    separator: str | None
    names: list[str] | None  # from the header, if there is one
    numeric: list[int]  # the indices of the columns that hold numbers
    axes: list[int]  # the indices of x, y and z
    width: int  # the number of cells in the first row
    has_list: bool = False  # rows end in a list of any length, which is ignored


def split_cells(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    line = line.strip() if separator is None else line
    cells = next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))
    return [cell.strip() for cell in cells]


def normalize_number(cell: str) -> str | None:
    """Return `cell` as NumPy parses it, "nan" if it is missing, or None if it is not a number."""
    if MISSING_VALUE.fullmatch(cell := cell.replace("\N{MINUS SIGN}", "-")):
        return "nan"
    if grouped := GROUPED_NUMBER.fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    try:
        return str(int(cell) if cell.lstrip("-").isdecimal() else float(cell.replace(",", ".")))
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return bool(cell) and normalize_number(cell) is not None


def is_blank_or_comment(line: str) -> bool:
    if line.lstrip().startswith(COMMENT_PREFIXES):
        return not re.match(SPREADSHEET_ERROR, line)
    return not line.strip(' \t\r\n,;|"\x1a')


def split_header(line: str, separator: str | None) -> list[str]:
    line = line.strip("\r\n").lstrip("#/% ")
    if separator is None:  # a unit belongs to the name before it
        line = re.sub(r"\s+(?=[(\[])", "", line)
    return split_cells(line, separator)


def split_data_row(line: str) -> Row | None:
    """Return the separator and the cells of `line`, if at least three of them are numbers."""
    for separator in () if is_blank_or_comment(line) else SEPARATORS:
        cells = split_cells(line, separator)
        # In 100,5 200,5 300,5 the commas are decimal marks, and "5 200" is not one number.
        can_group = separator != "," or '"' in line
        if sum(is_number(cell) and (can_group or " " not in cell) for cell in cells) >= 3:
            return separator, cells
    return None


def find_layout(lines: list[str]) -> TableLayout:
    """Return the layout of a file's first `lines`. Any above the header or the data are titles."""
    rows = {k: row for k, line in enumerate(lines) if (row := split_data_row(line))}
    for k, line in enumerate(lines[: max(rows, default=len(lines))]):
        separator, cells = next((row for start, row in rows.items() if start > k), (",", []))
        line, has_list = re.subn(r"\w+\[\].*", "", line)  # COLMAP's TRACK[]
        for header_separator in (separator, *SEPARATORS) if k not in rows else ():
            if has_list and header_separator is None and "," in line:
                continue
            names = split_header(line, header_separator)
            matches = coordinate_columns.match_axis_names(names)
            # A comment or a title may merely mention x, y and z.
            count = sum(map(bool, names))
            is_short_comment = is_blank_or_comment(line) and count < sum(map(bool, cells))
            if not matches or (cells and not has_list and (count > len(cells) or is_short_comment)):
                continue
            below = split_cells(lines[k + 1], separator) if rows else []
            has_units = not any(map(is_number, below)) and len(below) == len(names)
            full_names = [" ".join(pair).strip() for pair in zip(names, below, strict=False)]
            axes = coordinate_columns.select_named_axes(full_names if has_units else names, matches)
            numeric = sorted({*axes, *(i for i in find_numeric(cells[: len(names)]) if names[i])})
            start = k + 1 + (has_units or (len(below) == 1 and below[0].isdigit()))  # or a count
            return TableLayout(start, separator, names, numeric, axes, len(cells), bool(has_list))
    if not rows:
        raise InputError("no row holds three numbers, so it has no x, y and z")
    return find_positional_layout(lines, rows)


def find_numeric(cells: list[str]) -> list[int]:
    return [k for k, cell in enumerate(cells) if normalize_number(cell) is not None]


def find_positional_layout(lines: list[str], rows: dict[int, Row]) -> TableLayout:
    """Return the layout in which the first three numeric columns are x, y and z."""
    separator, typical = list(rows.values())[len(rows) // 2]
    numeric = [k for k in find_numeric(typical) if typical[k]]
    for start, line in enumerate(lines):
        names = split_header(line, separator)
        cells = [] if is_blank_or_comment(line) else split_cells(line, separator)
        count = sum(is_number(cells[k]) for k in numeric[:3] if k < len(cells))
        # A damaged first row is data, to be reported, and not a title to be skipped.
        if count == 3 or (count == 2 and len(cells) == len(typical)):
            if cells[:3] == ["0", "1", "2"] and "." in "".join(typical) and start == min(rows):
                continue  # the header that pandas gives to unnamed columns
            return TableLayout(start, separator, None, numeric, numeric[:3], len(typical))
        if len(names) == len(typical) and all(names[1:]) and not any(map(is_number, names)):
            coordinate_columns.validate_positional_header([names[k] for k in numeric], not cells)
    raise AssertionError("the typical row is one of the lines")
