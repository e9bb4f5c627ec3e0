"""Each pixel of a tracked mask lands where its frame's transforms put it."""

import nrrd
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from shapefill.errors import InputError
from shapefill.geometry.transforms import build_similarity
from shapefill.io.files import read_shape

PIXELS = [(1, 2), (2, 4), (3, 0)]  # one in each frame
CALIBRATION = build_similarity(Rotation.from_rotvec([1, 0, 0.5]).as_matrix(), 0.2, [3, 4, 5])
REFERENCE = build_similarity(Rotation.from_rotvec([0, 2, 0]).as_matrix(), 1.0, [-80, 9, 700])
PROBES = [
    build_similarity(Rotation.from_rotvec([0.1 * k, 0, 1]).as_matrix(), 1.0, [5, 2 * k, 600])
    for k in range(3)
]
TRANSFORMS = [np.linalg.inv(REFERENCE) @ probe @ CALIBRATION for probe in PROBES]
EXPECTED = np.array([(m @ [*xy, 0, 1])[:3] for m, xy in zip(TRANSFORMS, PIXELS, strict=True)])


def create_masks():
    masks = np.zeros((8, 6, 3), np.uint8)
    masks[*np.transpose(PIXELS), range(3)] = 255
    return masks


def format_fields(**transforms):
    return {
        f"Seq_Frame{index:04}_{name}Transform": " ".join(map(str, matrix.ravel()))
        for name, matrices in transforms.items()
        for index, matrix in enumerate(matrices)
    }


def save_mha(directory, fields, masks=None):
    masks = create_masks() if masks is None else masks
    header = {"NDims": 3, "DimSize": "8 6 3", "ElementSpacing": "0.2 0.2 1", **fields}
    header |= {"ElementType": "MET_UCHAR", "ElementDataFile": "LOCAL"}
    text = "".join(f"{key} = {value}\n" for key, value in header.items())
    (path := directory / "a.igs.mha").write_bytes(text.encode() + masks.tobytes("F"))
    return path


@pytest.mark.parametrize(
    "transforms",
    [
        {"ImageToReference": TRANSFORMS},
        {"ImageToReference": [matrix @ np.diag([5, 5, 5, 1]) for matrix in TRANSFORMS]},
        {"ImageToRas": [np.diag([-1, -1, 1, 1]) @ matrix for matrix in TRANSFORMS]},
        {
            "ReferenceToTracker": [REFERENCE] * 3,
            "ProbeToTracker": PROBES,
            "ImageToProbe": [CALIBRATION] * 3,
        },
    ],
    ids=["direct", "rigid", "RAS", "chain"],
)
def test_each_frame_has_its_own_transform(tmp_path, transforms):
    sweep = read_shape(save_mha(tmp_path, format_fields(**transforms)))
    np.testing.assert_allclose(sweep.points, EXPECTED)
    assert sweep.space == "LPS" and sweep.image is None


@pytest.mark.parametrize(
    ("kinds", "values"),
    [
        ("domain domain list", create_masks()),
        ("domain domain domain list", create_masks()[:, :, None]),
        ("list domain domain domain", np.moveaxis(create_masks()[:, :, None], 3, 0)),
    ],
)
def test_nrrd_sequence_may_have_its_frames_on_any_axis(tmp_path, kinds, values):
    header = {"kinds": kinds.split()} | format_fields(ImageToReference=TRANSFORMS)
    nrrd.write(str(tmp_path / "a.seq.nrrd"), values, header)
    np.testing.assert_allclose(read_shape(tmp_path / "a.seq.nrrd").points, EXPECTED)


@pytest.mark.parametrize("status", ["ImageToReferenceTransformStatus", "ImageStatus"])
def test_invalid_frame_is_skipped(tmp_path, status):
    fields = format_fields(ImageToReference=TRANSFORMS) | {f"Seq_Frame0000_{status}": "INVALID"}
    sweep = read_shape(save_mha(tmp_path, fields))
    np.testing.assert_allclose(sweep.points, EXPECTED[1:])
    assert sweep.skipped == 1


def test_flipped_images_are_restored_to_the_calibrated_orientation(tmp_path):
    fields = format_fields(ImageToReference=TRANSFORMS) | {"UltrasoundImageOrientation": "UNA"}
    sweep = read_shape(save_mha(tmp_path, fields, create_masks()[::-1, ::-1]))
    np.testing.assert_allclose(sweep.points, EXPECTED)


def test_gray_images_and_missing_calibration_are_rejected(tmp_path):
    gray = np.arange(48, dtype=np.uint8).reshape(8, 6, 1).repeat(3, axis=2)
    with pytest.raises(InputError, match="segment or threshold"):
        read_shape(save_mha(tmp_path, format_fields(ImageToReference=TRANSFORMS), gray))
    with pytest.raises(InputError, match="add the calibration"):
        read_shape(save_mha(tmp_path, format_fields(ProbeToTracker=PROBES)))
