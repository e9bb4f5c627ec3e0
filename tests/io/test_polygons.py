"""Polygons are triangulated within their outlines."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from shapefill.geometry.triangles import compute_area_normals
from shapefill.io.files import read_shape

L_OUTLINE = np.array([[0, 0, 0], [2, 0, 0], [2, 1, 0], [1, 1, 0], [1, 2, 0], [0, 2, 0]])
ROTATION = Rotation.random(rng=0).as_matrix()
PLY_HEADER = (
    "ply\nformat ascii 1.0\nelement vertex 6\nproperty float x\nproperty float y\n"
    "property float z\nelement face 3\nproperty list uchar int vertex_indices\nend_header"
)


@pytest.mark.parametrize("start", range(6))
@pytest.mark.parametrize("suffix", [".obj", ".off", ".ply"])
def test_concave_polygons_keep_their_area_and_order(tmp_path, suffix, start):
    polygons = [np.roll(np.arange(6), start), np.array([0, 1, 2]), np.roll([0, 1, 3, 5], start)]
    points = [" ".join(map(str, point)) for point in L_OUTLINE @ ROTATION]
    if suffix == ".obj":
        lines = [f"v {point}" for point in points]
        lines += [f"f {' '.join(map(str, polygon + 1))}" for polygon in polygons]
    else:
        lines = ["OFF 6 3 0" if suffix == ".off" else PLY_HEADER, *points]
        lines += [" ".join(map(str, [len(polygon), *polygon])) for polygon in polygons]
    (path := tmp_path / f"a{suffix}").write_text("\n".join(lines))
    shape = read_shape(path)
    areas = compute_area_normals(shape.points[shape.faces]) @ ROTATION[2]
    assert areas.min() > -1e-5
    assert np.add.reduceat(areas, [0, 4, 5]) / areas[4] == pytest.approx([3, 1, 2], abs=1e-4)
