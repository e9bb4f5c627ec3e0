"""Masks as segmentation and annotation tools save them."""

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy.ndimage import binary_dilation

import shapefill
from shapefill.errors import InputError
from shapefill.io.frames import load_frames

DEPTHS, INTRINSICS = np.full((60, 80), 800, np.uint16), (90, 90, 40, 30)
ROWS, COLUMNS = np.indices(DEPTHS.shape)
STACK = np.stack([np.hypot(ROWS - 30, COLUMNS - center) < 13 for center in (20, 60)])
LABELS = (STACK[0] + 2 * STACK[1]).astype(np.uint8)


def load_frame(mask):
    return load_frames(DEPTHS, INTRINSICS, mask=mask)[0]


def resample(levels, method):
    return Image.fromarray(levels).resize((53, 41), method).resize((80, 60), method)


@pytest.mark.parametrize(
    "mask", [STACK, list(STACK), STACK[:, None] * 0.9, STACK * np.uint8(255), np.dstack(STACK)]
)
def test_stack_gives_a_label_to_each_mask(mask):
    np.testing.assert_array_equal(load_frame(mask).label_image, LABELS)


def test_smaller_mask_of_a_stack_is_on_top():
    assert load_frame(np.stack([STACK[0], ROWS > 0])).label_image[30, [20, 60]].tolist() == [1, 2]


@pytest.mark.parametrize("method", [Image.Resampling.BILINEAR, Image.Resampling.LANCZOS, None])
def test_antialiased_mask_has_one_label(method):
    levels = STACK[0] * np.uint8(255)
    blurred = Image.fromarray(levels).filter(ImageFilter.GaussianBlur(2))
    mask = np.asarray(resample(levels, method) if method else blurred)
    frame = load_frame(mask)
    assert frame.mask_labels == [255]
    assert np.sum((frame.label_image > 0) != STACK[0]) < 25
    assert len(shapefill.from_depth(DEPTHS, INTRINSICS, mask).points) == np.sum(frame.labels > 0)


def test_interpolated_labels_are_rejected():
    with pytest.raises(InputError, match="interpolated labels"):
        load_frame(np.asarray(resample(LABELS * 100, Image.Resampling.BILINEAR)))


@pytest.mark.parametrize("width", [1, 5])
def test_void_border_is_background(width):
    is_border = binary_dilation(LABELS, iterations=width) & (LABELS == 0)
    np.testing.assert_array_equal(load_frame(np.where(is_border, 255, LABELS)).label_image, LABELS)


def test_gray_levels_of_real_objects_are_kept():
    mask = np.array([0, 85, 255])[LABELS]
    mask[5:55, 73] = 170  # a thin object that touches another
    np.testing.assert_array_equal(load_frame(mask).label_image, mask)


def test_mask_of_another_size_is_rejected_from_its_header(tmp_path):
    Image.new("1", (4000, 3000)).save(path := tmp_path / "mask.png")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="has size 4000 × 3000"):
        load_frame(path)
