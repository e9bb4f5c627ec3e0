"""The scanned parts that are added to a predicted solid."""

import numpy as np
import pytest

from shapefill.meshing.fusion import add_missing_parts
from shapefill.meshing.scan_surface import ScanSurface


@pytest.mark.parametrize(
    ("height", "noise", "expected"), [(3, 0.0, True), (3, 0.2, False), (6, 0.2, True)]
)
def test_low_part_is_added_only_if_the_scan_is_clean(height, noise, expected):
    field = np.indices((16, 16, 16))[2] - 4.0
    points = np.linspace([8, 8, 5], [8, 8, 4 + height], height)
    ones = np.ones(height)
    merged = add_missing_parts(field, ScanSurface(points, 0 * points, ones, ones, ones, noise))
    assert (merged[8, 8, 5 : 5 + height] < 0).all() == expected
