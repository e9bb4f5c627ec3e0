"""STL, binary and ASCII."""

import re
from pathlib import Path

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.shape import Shape
from shapefill.io.faces import find_unique_rows
from shapefill.io.records import read_binary_records
from shapefill.io.tags import apply_tags, format_tags

TITLE_SIZE = 80
TRIANGLE = {"normal": "(3,)<f4", "corners": "(3,3)<f4", "attribute": "<u2"}


def read_stl(path: Path) -> Shape:
    with path.open("rb") as file:
        start, count_bytes = file.read(TITLE_SIZE), file.read(4)
        # A binary file's title may start with "solid" too, but its count holds a control byte.
        if re.match(rb"\W*solid", start, re.I) and not re.search(rb"[\0-\x08]", count_bytes):
            text = (start + count_bytes + file.read()).decode(errors="replace").replace("\r", "\n")
            if "endsolid" not in text[-1024:].lower():
                raise InputError("truncated: it has no 'endsolid' line")
            rows, title = re.findall(r"(?im)^\s*vertex\s+(.*)", text), text.partition("\n")[0]
            corners = np.loadtxt(rows, usecols=range(3)) if rows else np.empty((0, 3))
        else:
            count = int.from_bytes(count_bytes.ljust(4, b"\xff"), "little")
            triangles = read_binary_records(file, TRIANGLE, count, "triangles", is_last=True)
            corners, title = triangles["corners"].reshape(-1, 3), start.decode(errors="replace")
    # STL repeats a vertex for each of its triangles; merged again, a closed mesh is closed.
    indices, faces = find_unique_rows(corners)
    return apply_tags(Shape(corners[indices], faces.reshape(-1, 3)), title)


def write_stl(shape: Shape, path: Path) -> None:
    # Imported here, so that reading does not wait for SciPy.
    from shapefill.geometry.triangles import compute_area_normals, normalize_vectors

    corners = shape.points[shape.faces].astype(float)
    normals = normalize_vectors(compute_area_normals(corners))
    triangles = np.zeros(len(corners), list(TRIANGLE.items()))
    triangles["corners"], triangles["normal"] = corners, normals
    title = " ".join(["shapefill", *format_tags(shape)]).encode().ljust(TITLE_SIZE)
    path.write_bytes(title + len(triangles).to_bytes(4, "little") + triangles.tobytes())
