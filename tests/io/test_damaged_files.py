"""A bad file gets one line that names it and the cause, before anything large is allocated."""

import gc
import gzip
import struct

import numpy as np
import pytest
from file_fixtures import create_cloud, create_two_spheres

from shapefill.errors import InputError
from shapefill.io import files, registry
from shapefill.io.files import read_shape, write_shape
from shapefill.io.limits import MAX_FILE_POINTS
from shapefill.io.registry import FORMATS, WRITABLE_SUFFIXES

PLY = "ply\nformat {} 1.0\nelement vertex {}\n" + "".join(f"property float {a}\n" for a in "xyz")
PLY += "end_header\n"
PCD = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS 4000000000\nDATA {}\n1 2 3 4 5 6 7 8\n"
SUFFIXES_WITHOUT_COUNT = (
    ".xyz",
    ".txt",
    ".csv",
    ".obj",
)  # whose cut shows only if it falls within a row


@pytest.fixture(autouse=True)
def use_coarse_grid(monkeypatch):
    monkeypatch.setattr("shapefill.io.label_maps.MIN_GRID_SIZE", 96)


def get_read_error(path, content=None):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError) as caught:
        read_shape(path)
    message = str(caught.value)
    assert message.startswith(f"{path}: ")
    assert "\n" not in message
    return message


def write_sample(path):
    write_shape(create_two_spheres(), path)
    return bytearray(path.read_bytes())


@pytest.mark.parametrize("suffix", FORMATS)
def test_empty_and_non_numeric_files(tmp_path, suffix, capfd):
    assert "empty" in get_read_error(tmp_path / f"a{suffix}", "")
    get_read_error(tmp_path / f"a{suffix}", "these are only words, not points\n" * 32)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "suffix", [s for s in WRITABLE_SUFFIXES if s not in SUFFIXES_WITHOUT_COUNT]
)
def test_truncated_files(tmp_path, suffix, capfd):
    content = write_sample(tmp_path / f"a{suffix}")
    for length in (30, len(content) // 2, len(content) * 9 // 10):
        assert "truncated" in get_read_error(tmp_path / f"a{suffix}", content[:length])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.ply", PLY.format("ascii", 4_000_000_000) + "1 2 3\n"),
        ("a.ply", PLY.format("binary_little_endian", 4_000_000_000) + "123456789012"),
        ("a.ply", PLY.format("ascii", 3) + "1.000 2.000 3.000\n4.000 5.000 6.000\n"),
        *[("a.pcd", PCD.format(kind)) for kind in ("ascii", "binary", "binary_compressed")],
        ("a.off", "OFF\n4000000000 0 0\n1 2 3\n"),
        ("a.stl", bytes(80) + struct.pack("<I", 4_000_000_000) + bytes(50)),
        ("a.pts", "4000000000\n1 2 3\n"),
        (
            "a.vtk",
            "# vtk DataFile Version 3.0\n\nASCII\nDATASET POLYDATA\nPOINTS 4000000000 float\n",
        ),
        ("a.vtp", '<VTKFile type="PolyData"><PolyData><Piece NumberOfPoints="4000000000"/>'),
        ("a.mha", "DimSize = 999 999 999\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n123"),
        ("a.nrrd", "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 999 999 999\nencoding: raw\n\n123"),
    ],
    ids=lambda value: value if len(value) < 7 else "",
)
def test_declared_count_beyond_the_file(tmp_path, name, content):
    assert "its header declares" in get_read_error(tmp_path / name, content)


def test_binary_declared_count_beyond_the_file(tmp_path):
    for name, offset, number in [
        ("a.las", 247, struct.pack("<Q", 4_000_000_000)),
        ("b.las", 100, struct.pack("<I", 4_000_000_000)),
        ("a.nii", 42, struct.pack("<3h", 1200, 1200, 1200)),
    ]:
        content = write_sample(tmp_path / name)
        content[offset : offset + len(number)] = number
        assert "its header declares" in get_read_error(tmp_path / name, content)
    assert "its header declares" in get_read_error(
        tmp_path / "a.nii.gz", gzip.compress(content[:999])
    )
    content = write_sample(tmp_path / "a.npy").replace(b"(1284, 3), }      ", b"(4000000000, 3), }")
    assert "its header declares" in get_read_error(tmp_path / "a.npy", content)
    content = write_sample(tmp_path / "a.laz")
    content[247:255] = struct.pack("<Q", 90_000_000)
    assert "truncated" in get_read_error(tmp_path / "a.laz", content)


def test_file_beyond_a_limit(tmp_path, monkeypatch):
    assert MAX_FILE_POINTS >= 50_000_000
    with (tmp_path / "a.ply").open("w") as file:  # sparse, so it occupies no space
        file.write(PLY.format("binary_little_endian", MAX_FILE_POINTS + 1))
        file.truncate(13 * MAX_FILE_POINTS)
    assert "100,000,001 points exceed the limit" in get_read_error(tmp_path / "a.ply")
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10)
    assert "12 bytes exceed the limit" in get_read_error(tmp_path / "a.xyz", "1 2 3\n" * 2)


def test_errors_name_their_cause(tmp_path):
    assert "no such file" in get_read_error(tmp_path / "missing.ply")
    assert "cannot read .docx" in get_read_error(tmp_path / "a.docx", "words")
    assert "not numbers" in get_read_error(
        tmp_path / "a.ply", PLY.format("ascii", 1) + "one two three\n"
    )
    assert "vertex beyond" in get_read_error(
        tmp_path / "a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 4\n"
    )
    assert "truncated" in get_read_error(tmp_path / "a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2")
    assert "truncated" in get_read_error(tmp_path / "a.obj", "v 0 0 0\nv 1 0")
    vtk = "# vtk DataFile Version 3.0\n\nASCII\nDATASET POLYDATA\nPOINTS 1 float\n0 0 0\n"
    assert "references a vertex" in get_read_error(
        tmp_path / "a.vtk", vtk + "POLYGONS 1 5\n4 0 1 2 99999999\n"
    )
    np.save(tmp_path / "a.npy", np.array([{"points": 1}]))
    assert "never unpickled" in get_read_error(tmp_path / "a.npy")
    np.savez(tmp_path / "a.npz", first=create_cloud().points, second=create_cloud().points)
    assert "it has: first, second" in get_read_error(tmp_path / "a.npz")


def test_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda module: None)
    assert get_read_error(tmp_path / "a.laz", "LASF").endswith("pip install laspy lazrs pyproj")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_failed_write_changes_no_file(tmp_path, monkeypatch, failure):
    def write_partially(shape, path):
        path.write_text("half")
        raise failure

    monkeypatch.setattr("shapefill.io.formats.pcd.write_pcd", write_partially)
    (tmp_path / "b.pcd").write_text("original")
    shapes = {tmp_path / "a.ply": create_cloud(), tmp_path / "b.pcd": create_cloud()}
    with pytest.raises(InputError if isinstance(failure, OSError) else KeyboardInterrupt):
        files.write_shapes(shapes, overwrite=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b.pcd": "original"}


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
def test_every_writer_reports_a_full_disk(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, before[1]))
    try:
        with pytest.raises(InputError, match="cannot be written"):
            write_shape(create_two_spheres(), tmp_path / f"a{suffix}")
        gc.collect()  # a stream that was left open would print a traceback now
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.iterdir())


def test_truncated_vtp_is_rejected_before_vtk_reads_it(tmp_path):
    content = write_sample(tmp_path / "a.vtp")
    for length in range(100, len(content) - 20, len(content) // 20):
        assert "no closing" in get_read_error(tmp_path / "a.vtp", content[:length])


def test_vtp_with_zeroed_bytes_is_rejected(tmp_path):
    path = tmp_path / "a.vtp"
    content = write_sample(path)
    start = content.index(b"<AppendedData") + 60
    assert "zero bytes" in get_read_error(path, content[:start] + bytes(8) + content[start + 8 :])
