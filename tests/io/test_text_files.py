"""Text as people save it gives the clean file's points, or a message that names the cause."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shapefill.errors import InputError
from shapefill.io.files import read_shape
from shapefill.io.formats import text
from shapefill.io.formats.text import RowParser

POINTS = np.array([[0.5, -1.25, 1003.5], [4.0, 5.5, 6.0], [-7.75, 8.0, 9.125], [1.0, 0.0, 2.0]])


def format_rows(form="{x} {y} {z}\n"):
    return "".join(form.format(n=n, x=x, y=y, z=z) for n, (x, y, z) in enumerate(POINTS, 1))


def read_content(tmp_path, content, name="scan.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_shape(path)


VARIANTS = {
    "commas": format_rows("{x},{y},{z}\n"),
    "commas and spaces": format_rows("{x}, {y}, {z}\n"),
    "semicolons": format_rows("{x};{y};{z};\n"),
    "tabs": format_rows("{x}\t{y}\t{z}\n"),
    "aligned": format_rows("  {x:10.3f} {y:10.3e}\t{z}  \n"),
    "decimal commas": format_rows("{x};{y};{z}\n").replace(".", ","),
    "decimal commas and blanks": format_rows().replace(".", ","),
    "quoted decimal commas": format_rows('"{x}","{y}","{z}"\n').replace(".", ","),
    "grouped thousands": format_rows("{x:,};{y:,};{z:,}\n"),
    "windows": "\ufeffX,Y,Z\r\n" + format_rows("{x},{y},{z}\r\n") + "\x1a",
    "old mac": format_rows("{x} {y} {z}\r"),
    "latin-1 title": "Stühle\n".encode("latin-1") + format_rows().encode(),
    "title and blank rows": "Chair, room 2\n\nx,y,z\n,,\n" + format_rows("{x},{y},{z}\n\n"),
    "title with a date": "Scanned on 2024 03 17\n" + format_rows(),
    "title of numbers over a header": "2024,3,17\nx,y,z\n" + format_rows("{x},{y},{z}\n"),
    "comment that names the axes": "# points as x y z in metres\n" + format_rows(),
    "cloudcompare": "//X,Y,Z,Intensity\n4\n" + format_rows("{x},{y},{z},0.5\n"),
    "units": "X (m) Y (m) Z [m]\n" + format_rows(),
    "units row": "x,y,z\nm,m,m\n" + format_rows("{x},{y},{z}\n"),
    "other order": "z,id,y,x\n" + format_rows("{z},{n},{y},{x}\n"),
    "surveyor": "Point,Northing,Easting,Elevation,Code\n"
    + format_rows("{n},{y},{x},{z},old oak\n"),
    "pandas": ",x,y,z\n" + format_rows("{n},{x},{y},{z}\n"),
    "pandas, unnamed": "0,1,2\n" + format_rows("{x},{y},{z}\n"),
    "paraview": '"Normals:0","Points:0","Points:1","Points:2"\n' + format_rows("1,{x},{y},{z}\n"),
    "quoted newlines": "x,y,z,note\n" + format_rows('{x},{y},{z},"a, b\n1,2,3\n""c"""\n'),
    "inch marks": "x,y,z,note\n" + format_rows('{x},{y},{z},5" pipe\n'),
    "named points": format_rows("P{n},{x},{y},{z}\n"),
    "excel's separator line": "sep=;\n" + format_rows("{x};{y};{z}\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_saved_text_reads_like_the_clean_file(tmp_path, variant):
    shape = read_content(tmp_path, VARIANTS[variant])
    np.testing.assert_array_equal(shape.points, POINTS)
    assert shape.skipped == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("just some words\nand more\n", "no row holds three numbers"),
        ("1 2\n3 4\n", "no row holds three numbers"),
        (format_rows() + "1.5 2.", "line 5 is truncated"),
        (format_rows() + "1 two 3\n", "line 5: 'two' is not a number"),
        ("1 two 3\n" + format_rows(), "line 1: 'two' is not a number"),
        (format_rows("{n},{x},{y},{z}\n"), "column 1 may be a time, a counter"),
        (
            "time,a,b,c\n" + format_rows("0.{n},{x},{y},{z}\n"),
            "name three of its columns x, y and z",
        ),
        ("x,y,z\nft,ft,m\n" + format_rows("{x},{y},{z}\n"), "x ft, y ft, z m differ in unit"),
        ("lat,lon,alt\n" + format_rows("{x},{y},{z}\n"), "latitudes"),
        (format_rows("{x};{y};{z}\n") + "1,280;2;3\n", "'0.5' on line 1 and '1,280' on line 5"),
        ("x,y,z\n" + format_rows("{x},{y},{z}\n").replace(".", ","), "line 2 has 6 values, not 3"),
        ("1,05,2,5,3,25\n4,5,6,5,7,5\n", "half of a number with a decimal comma"),
        (format_rows().encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_ambiguous_text_names_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"scan.csv: .*{cause}"):
        read_content(tmp_path, content)


def test_missing_coordinates_are_skipped_and_counted(tmp_path):
    missing_rows = "nan,1,2\n1,,2\n#DIV/0!,1,2\n1,2,inf\nn/a,1,2\n"
    shape = read_content(tmp_path, "x,y,z\n" + missing_rows + format_rows("{x},{y},{z}\n"))
    np.testing.assert_array_equal(shape.points, POINTS)
    assert shape.skipped == 5


def test_unnamed_columns_become_normals_colors_and_fields(tmp_path):
    fields = read_content(
        tmp_path, format_rows("{x} {y} {z} 0 0.6 0.8 {n} 20 30 0.25\n"), "scan.XYZ"
    ).fields
    first = {name: column[0] for name, column in fields.items()}
    assert first == dict(nx=0, ny=0.6, nz=0.8, red=1, green=20, blue=30, column10=0.25)  # noqa: C408


def test_pts_counts_are_validated(tmp_path):
    scan = "4\n" + format_rows("{x} {y} {z} 100 {n} 20 30\n")
    shape = read_content(tmp_path, scan * 2, "scan.pts")
    np.testing.assert_array_equal(shape.points, np.tile(POINTS, (2, 1)))
    assert (shape.fields["intensity"][1], shape.fields["red"][1]) == (100, 2)
    with pytest.raises(InputError, match="declares 9 points"):
        read_content(tmp_path, scan + scan.replace("4\n", "5\n", 1), "scan.pts")


def test_lines_are_numbered_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_LINES", 70)
    assert len(read_content(tmp_path, format_rows() * 100).points) == 400
    with pytest.raises(InputError, match="line 402: 'x' is not"):
        read_content(tmp_path, "title\n" + format_rows() * 100 + "1 x 2\n")


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ('"730","12","5"\n', '"1,155","13","4"\n'),
        ("730;12;5\n", "1.155;13;4\n"),
        ("1,155\t2,013\t3,004\n", "730\t1,012\t5,005\n"),
        ("0.5;1.5;2.5\n", "1,280;2;3\n"),
    ],
)
@pytest.mark.parametrize("count", [1, 300])
def test_possible_thousands_separator_is_rejected_on_any_line(tmp_path, head, row, count):
    with pytest.raises(InputError, match=f"line {count + 1}.* may separate thousands"):
        read_content(tmp_path, head * count + row + head * 20)


def test_unambiguous_digit_grouping(tmp_path):
    shape = read_content(tmp_path, "1 155;1'280;1.234.567\n730;12;5\n")
    assert shape.points.tolist() == [[1155, 1280, 1234567], [730, 12, 5]]


@pytest.mark.parametrize("decimals", [1, 3])
def test_decimal_commas_between_spaces_are_not_digit_groups(tmp_path, decimals):
    points = np.random.default_rng(0).uniform(100, 999, (20, 3)).round(decimals)
    rows = "".join(" ".join(f"{value:.{decimals}f}" for value in row) + "\n" for row in points)
    np.testing.assert_array_equal(read_content(tmp_path, rows.replace(".", ",")).points, points)


def test_colmap_points_with_tracks_of_any_length(tmp_path):
    header = "# POINT3D_ID, X, Y, Z, R, G, B, ERROR, TRACK[] as (IMAGE_ID, POINT2D_IDX)\n# Number\n"
    rows = format_rows("{n} {x} {y} {z} 200 100 50 0.4 1 2\n").replace("\n", " 3 4\n", 2)
    shape = read_content(tmp_path, header + rows * 60, "points3D.txt")
    np.testing.assert_array_equal(shape.points, np.tile(POINTS, (60, 1)))
    assert set(shape.fields["green"]) == {100}


def test_integers_beyond_float64_stay_exact(tmp_path):
    stamps = [7] * 250 + [2**63 + k for k in range(50)]
    rows = "".join(f"0.5,1.5,2.5,{stamp}\n" for stamp in stamps)
    shape = read_content(tmp_path, f"x,y,z,stamp\n{rows}0.5,1.5,2.5,\n")
    assert shape.fields["stamp"].tolist() == [*stamps, 0]


def test_empty_cells_do_not_leave_the_fast_path(tmp_path, monkeypatch):
    line_counts, parse_cells = [], RowParser.parse_cells

    def count_lines(self, lines, first_line):
        line_counts.append(len(lines))
        return parse_cells(self, lines, first_line)

    monkeypatch.setattr(RowParser, "parse_cells", count_lines)
    rows = "0.5,1.5,2.5,1,2\n" * 500 + "0.5,1.5,2.5,,\n"
    shape = read_content(tmp_path, "x,y,z,a,b\n" + rows * 4 + "0.5,1.5,2.5,n/a,2\n" + rows)
    assert np.isnan(shape.fields["a"]).sum() == 6
    assert sum(line_counts) <= text.HEAD_LINES + 8


def test_reading_from_threads_keeps_the_warning_filters(tmp_path):
    read_content(tmp_path, format_rows() * 20)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read_shape, [tmp_path / "scan.csv"] * 12))
    assert warnings.filters == filters
