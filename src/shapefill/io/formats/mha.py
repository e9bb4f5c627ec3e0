"""MetaImage label maps, which are in LPS. VTK's reader loses their direction."""

import math
import zlib
from pathlib import Path

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import LabelMap
from shapefill.io.label_maps import build_sweep, convert_to_labels
from shapefill.io.limits import MAX_DEFLATE_RATIO, MAX_VOXELS, validate_declared_count
from shapefill.io.records import count_remaining_bytes, decompress_voxels, read_header_lines
from shapefill.io.tags import LPS_TO_RAS

SIGNED_TYPES = {"CHAR": "i1", "SHORT": "i2", "INT": "i4", "LONG": "i4", "LONG_LONG": "i8"}
TYPES = {"FLOAT": "f4", "DOUBLE": "f8", **SIGNED_TYPES}
TYPES |= {f"U{name}": code.replace("i", "u") for name, code in SIGNED_TYPES.items()}


def read_mha(path: Path) -> list[LabelMap]:
    with path.open("rb") as file:
        pairs = (line.partition("=") for line in read_header_lines(file, "ElementDataFile"))
        header = {key.strip(): value.strip().upper() for key, _, value in pairs}
        if header["ElementDataFile"] != "LOCAL" or header.get("BinaryData") == "FALSE":
            raise InputError("its voxels are text, or in another file; save it as one binary .mha")
        size = [int(length) for length in header["DimSize"].split()]
        channels = int(header.get("ElementNumberOfChannels", 1))
        if len(size) != 3 or channels != 1:
            raise InputError(f"is a {len(size)}-D image of {channels} channels, not a label map")
        is_big = "TRUE" in (header.get("BinaryDataByteOrderMSB"), header.get("ElementByteOrderMSB"))
        dtype = np.dtype("<>"[is_big] + TYPES[header["ElementType"].removeprefix("MET_")])
        count, is_compressed = math.prod(size), header.get("CompressedData") == "TRUE"
        capacity = count_remaining_bytes(file) * (MAX_DEFLATE_RATIO if is_compressed else 1)
        validate_declared_count(count, "voxels", capacity // dtype.itemsize, MAX_VOXELS)
        data = file.read()
    if is_compressed:
        data = decompress_voxels(zlib.decompressobj(47), data, count * dtype.itemsize)
    labels = convert_to_labels(np.frombuffer(data, dtype, count).reshape(size, order="F"))

    def get_numbers(keys: str, default: Array) -> Array:
        texts = [header[key] for key in keys.split() if key in header]
        return np.array(texts[0].split(), float).reshape(default.shape) if texts else default

    affine, spacing = np.eye(4), get_numbers("ElementSpacing ElementSize", np.ones(3))
    if any(key.startswith("Seq_Frame") for key in header):
        return [build_sweep(labels, header, spacing[:2])]
    directions = get_numbers("TransformMatrix Rotation Orientation", np.eye(3))  # one in each row
    affine[:3, :3] = directions.T * spacing
    affine[:3, 3] = get_numbers("Offset Position Origin", np.zeros(3))
    return [LabelMap(labels, LPS_TO_RAS @ affine)]
