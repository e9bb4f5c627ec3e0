"""NIfTI label maps, through nibabel, positioned as ITK and 3D Slicer position them."""

import gzip
import logging
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import LabelMap, Shape
from shapefill.io.label_maps import convert_to_labels, convert_to_volume
from shapefill.io.limits import MAX_DEFLATE_RATIO, MAX_VOXELS, validate_declared_count
from shapefill.io.registry import get_suffix
from shapefill.io.tags import LPS_TO_RAS

MILLIMETERS_PER_UNIT = {1: 1000.0, 3: 0.001}  # by the code in xyzt_units
SCANNER_CODE = 1


def read_nifti(path: Path) -> list[LabelMap]:
    is_compressed = get_suffix(path) == ".nii.gz"
    with (gzip.open if is_compressed else open)(path, "rb") as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
        versions = nibabel.Nifti1Header, nibabel.Nifti2Header
        if not (types := [version for version in versions if version.may_contain_header(start)]):
            raise InputError("truncated, or not a NIfTI file: it has no NIfTI header")
        header: Any = types[0](start[: types[0].sizeof_hdr], check=False)
        header.check_fix(logging.Logger(__name__, logging.CRITICAL + 1))  # it logs each repair
        capacity = path.stat().st_size * (MAX_DEFLATE_RATIO if is_compressed else 1)
        count, dtype = math.prod(map(int, header.get_data_shape())), header.get_data_dtype()
        validate_declared_count(count, "voxels", capacity // dtype.itemsize, MAX_VOXELS)
        header.set_data_offset(header.get_data_offset() or header.single_vox_offset)
        values = np.asarray(nibabel.arrayproxy.ArrayProxy(file, header, mmap=False))
        file.read(1)  # gzip verifies its checksum only at the end of the stream
    # A mask that was rescaled to fill an integer type is within half a step of its labels.
    step = abs(header.get_slope_inter()[0] or 0) if dtype.kind in "iu" else 0
    labels = convert_to_labels(values, 0.51 * step + 1e-5 if 0 < step < 0.5 else 1e-3)
    unit = MILLIMETERS_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    # As in ITK, the qform takes precedence over an sform that is sheared or not the scanner's.
    affine, sform_code = header.get_sform(), header["sform_code"]
    if not (sform_code or header["qform_code"]):
        affine = LPS_TO_RAS @ np.diag([*header["pixdim"][1:4], 1])
    elif header["qform_code"] and not (sform_code == SCANNER_CODE and is_orthogonal(affine)):
        qform = header.get_qform()
        affine = affine if sform_code and np.allclose(affine, qform, atol=1e-4) else qform
    return [LabelMap(labels, np.diag([unit] * 3 + [1]) @ affine)]


def is_orthogonal(affine: Array) -> bool:
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return np.allclose(directions.T @ directions, np.eye(3), atol=1e-4)


def write_nifti(shape: Shape, path: Path) -> None:
    label_map = convert_to_volume(shape)
    image = nibabel.Nifti1Image(label_map.labels, label_map.affine)
    image.set_sform(label_map.affine, SCANNER_CODE)
    image.set_qform(label_map.affine, SCANNER_CODE if is_orthogonal(label_map.affine) else 0)
    image.header.set_xyzt_units("mm")
    image.header.set_intent("none" if label_map.labels.dtype.kind == "f" else "label")
    content = image.to_bytes()  # nibabel's own stream prints a traceback on a full disk
    is_compressed = get_suffix(path) == ".nii.gz"
    path.write_bytes(gzip.compress(content, 6, mtime=0) if is_compressed else content)
