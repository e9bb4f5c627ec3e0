"""Measurements and landmarks of analytic vertebrae."""

import numpy as np
import pytest
from spine_fixtures import (
    BODY_HEIGHT,
    BODY_WIDTH,
    CANAL_WIDTH,
    LEVEL_SPACING,
    SPINOUS_TIP,
    build_vertebra_sdf,
)

from shapefill.morphometry.landmarks import find_landmarks
from shapefill.morphometry.vertebra import fit_vertebra, measure_vertebra


def create_vertebra(**options):
    return fit_vertebra(build_vertebra_sdf(**options), 35_000, np.eye(3)[2])


@pytest.mark.parametrize("degrees", [(0, 0, 0), (8, 25, -12)])
def test_lengths_do_not_depend_on_the_tilt(degrees):
    _, *lengths = measure_vertebra(create_vertebra(degrees=degrees)).values()
    np.testing.assert_allclose(lengths, [BODY_HEIGHT, BODY_WIDTH, CANAL_WIDTH], atol=0.8)


def test_body_without_an_arch_has_no_canal_and_no_spinous_tip():
    body = create_vertebra(has_arch=False)
    assert list(measure_vertebra(body)) == ["volume", "body_height", "body_width"]
    assert list(find_landmarks({"L1": body})) == ["L1 body center"]


def test_landmarks_lie_on_and_between_adjacent_levels():
    levels = {f"L{n}": create_vertebra(height=(1 - n) * LEVEL_SPACING) for n in (1, 2, 4)}
    positions = {label: landmark.position for label, landmark in find_landmarks(levels).items()}
    assert len(positions) == 3 * 2 + 3  # none between L2 and L4
    np.testing.assert_allclose(positions["L2 body center"], [0, 0, -LEVEL_SPACING], atol=0.7)
    np.testing.assert_allclose(positions["L1 spinous tip"], SPINOUS_TIP, atol=2)
    # The center of the gap between the rings, which span x = -40 to -34 on the midline.
    np.testing.assert_allclose(positions["L1-L2 interlaminar window"], [-37, 0, -11], atol=2)
    left, right = (positions[f"L1-L2 {side} facet joint"] for side in ("left", "right"))
    np.testing.assert_allclose(left * [1, -1, 1], right, atol=0.3)
    assert left[1] > 8 and left[2] == pytest.approx(-11, abs=1)
