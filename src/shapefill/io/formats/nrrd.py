"""NRRD label maps, through pynrrd, with 3D Slicer's named and overlapping segments."""

import bz2
import colorsys
import gzip
import logging
import math
import re
import zlib
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import nrrd
import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import LabelMap, Shape
from shapefill.io.label_maps import build_sweep, convert_to_labels, convert_to_volume
from shapefill.io.limits import MAX_VOXELS, validate_declared_count
from shapefill.io.records import count_remaining_bytes, decompress_voxels
from shapefill.io.tags import LPS_TO_RAS

HUE_STEP = 0.618  # the golden ratio, which separates the colors of any number of segments
MILLIMETERS_PER_UNIT = {"m": 1000.0, "cm": 10.0, "um": 1e-3, "µm": 1e-3, "microns": 1e-3}
SPACE_SIGNS = {"ras": (1, 1, 1), "las": (-1, 1, 1)}  # to RAS; any other space is LPS

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class NrrdLabelMap(LabelMap):
    units: tuple[str, ...] = ()  # the file's, if not mm; ITK ignores them, so a result keeps them


def read_nrrd(path: Path) -> list[LabelMap]:
    with path.open("rb") as file:
        # pynrrd drops non-ASCII characters from a header, and segment names may be in any script.
        lines = (line.decode("utf-8", "replace") for line in iter(file.readline, b""))
        values = read_voxels(file, header := nrrd.read_header(lines))
    directions, origin, units = get_geometry(header)
    if any(key.startswith("Seq_Frame") for key in header):
        kinds = header.get("kinds", [])
        frame_axis = next((k for k, kind in enumerate(kinds) if kind in ("list", "time")), -1)
        labels = convert_to_labels(np.moveaxis(values, frame_axis, 2))
        spacing = np.linalg.norm(np.delete(directions, frame_axis, 0)[:2], axis=1)
        return [build_sweep(labels, header, np.nan_to_num(spacing, nan=1))]
    is_spatial = np.isfinite(directions).all(axis=1)
    if is_spatial.sum() != 3 or values.ndim > 4:
        raise InputError(f"is an image of shape {values.shape}, not a 3-D label map")
    if units := units if MILLIMETERS_PER_UNIT.keys() & units else ():
        logger.warning(f"{path}: converted from {' '.join(units)} to mm; ITK ignores these units")
    affine = np.vstack([np.column_stack([directions[is_spatial].T, origin]), [0, 0, 0, 1]])
    space = re.sub(r"(?<=\w)\w{3,}-?", "", header.get("space", "").lower())  # its initials
    affine[:3] *= np.c_[get_unit_scales(units) * SPACE_SIGNS.get(space, (-1, -1, 1))]
    layers = [values] if is_spatial.all() else np.moveaxis(values, np.argmin(is_spatial), 0)
    layers, names = number_segments(list(map(convert_to_labels, layers)), header)
    return [NrrdLabelMap(layer, affine, names, units) for layer in layers]


def read_voxels(file: BinaryIO, header: dict[str, Any]) -> Array:
    if "data file" in header or "datafile" in header:
        raise InputError("its voxels are in another file; save it as one .nrrd")
    count, encoding = math.prod(map(int, header["sizes"])), header["encoding"]
    is_compressed = encoding in ("gzip", "gz", "bzip2", "bz2")
    capacity = math.inf if is_compressed else count_remaining_bytes(file)
    validate_declared_count(count, "voxels", capacity, MAX_VOXELS)
    if not is_compressed:
        return nrrd.read_data(header, file)
    # pynrrd would expand the whole stream before it checks the size, so it only parses the type.
    probe: dict[str, Any] = {key: header[key] for key in ("type", "endian") if key in header}
    probe |= {"dimension": 1, "sizes": np.ones(1, int), "encoding": "raw"}
    dtype = nrrd.read_data(probe, BytesIO(bytes(8))).dtype
    for _ in range(min(header.get("line skip", header.get("lineskip", 0)), 2**16)):
        file.readline()
    offset = min(max(header.get("byte skip", header.get("byteskip", 0)), 0), 2**20)
    decompressor = zlib.decompressobj(31) if encoding[0] == "g" else bz2.BZ2Decompressor()
    data = decompress_voxels(decompressor, file.read(), offset + count * dtype.itemsize)
    return np.frombuffer(data, dtype, count, offset).reshape(header["sizes"], order="F")


def get_geometry(header: dict[str, Any]) -> tuple[Array, Array, tuple[str, ...]]:
    """Return a direction for each axis, NaN if it is not spatial; the origin; and the units."""
    if "space directions" in header:
        origin = header.get("space origin", np.zeros(3))
        return header["space directions"], origin, tuple(header.get("space units", ()))
    sizes = header["sizes"]
    low, high, spacings = (
        header.get(key, header.get(key.replace(" ", ""), np.full(len(sizes), np.nan)))
        for key in ("axis mins", "axis maxs", "spacings")
    )
    centers = header.get("centerings", header.get("centers", ["cell"] * len(sizes)))
    is_node = np.array(centers) == "node"
    spacings = np.where(np.isnan(spacings), (high - low) / (sizes - is_node), spacings)
    spacings[-3:] = np.nan_to_num(spacings[-3:], nan=1)
    origin = header.get("space origin", np.nan_to_num(low + ~is_node * spacings / 2)[-3:])
    directions = np.eye(len(sizes))[:, -3:] * spacings[:, None]
    return directions, origin, tuple(header.get("units", ())[-3:])


def get_unit_scales(units: tuple[str, ...]) -> Array:
    return np.resize([MILLIMETERS_PER_UNIT.get(unit, 1.0) for unit in units or ["mm"]], 3)


def number_segments(layers: list[Array], header: dict) -> tuple[list[Array], dict[int, str]]:
    """Return the layers and names by label. If layers share a value, segments count from 1."""
    indices = sorted({int(m[1]) for key in header if (m := re.match(r"Segment(\d+)_", key))})
    if len(layers) > 1 and not indices:
        raise InputError("is a 4-D image with no segments or Seq_Frame transforms in its header")
    values = [int(header.get(f"Segment{k}_LabelValue", 1)) for k in indices]
    names = [header.get(f"Segment{k}_Name", "") for k in indices]
    if len(set(values)) == len(values):
        return layers, dict(zip(values, names, strict=True))
    renumbered = [np.zeros_like(layer, np.min_scalar_type(len(values))) for layer in layers]
    for number, (k, value) in enumerate(zip(indices, values, strict=True), 1):
        # In old files, each segment has its own layer.
        layer = int(header.get(f"Segment{k}_Layer", 0 if f"Segment{k}_LabelValue" in header else k))
        renumbered[layer][layers[layer] == value] = number
    return renumbered, dict(enumerate(names, 1))


def write_nrrd(shape: Shape, path: Path) -> None:
    """pynrrd's writer adds a timestamp and accepts only ASCII, so the header is written here."""
    label_map, units = convert_to_volume(shape), getattr(shape.image, "units", ())
    labels = label_map.labels
    vectors = (LPS_TO_RAS @ label_map.affine)[:3].T / get_unit_scales(units)
    *directions, origin = ("({!r},{!r},{!r})".format(*vector) for vector in vectors.tolist())
    lines = [
        "NRRD0004",
        f"type: {labels.dtype.name.replace('float32', 'float')}",
        "dimension: 3",
        "space: left-posterior-superior",
        "sizes: {} {} {}".format(*labels.shape),
        "space directions: " + " ".join(directions),
        "kinds: domain domain domain",
        "endian: little",
        "encoding: gzip",
        f"space origin: {origin}",
        *(['space units: "{}" "{}" "{}"'.format(*np.resize(units, 3))] if units else []),
    ]
    if labels.dtype.kind != "f":  # these keys make it a segmentation in 3D Slicer
        lines.append("Segmentation_ContainedRepresentationNames:=Binary labelmap|")
        lines.append("Segmentation_MasterRepresentation:=Binary labelmap")
        for k, label in enumerate(np.flatnonzero(np.bincount(labels[labels > 0])).tolist()):
            color = colorsys.hsv_to_rgb(label * HUE_STEP % 1, 0.5, 0.9)
            segment = {
                "ID": f"Segment_{label}",
                "Name": " ".join(label_map.names.get(label, f"Segment_{label}").split()),
                "Color": "{:.3f} {:.3f} {:.3f}".format(*color),
                "Layer": 0,
                "LabelValue": label,
                "Extent": " ".join(f"0 {size - 1}" for size in labels.shape),
            }
            lines += [f"Segment{k}_{key}:={value}" for key, value in segment.items()]
    voxels = labels.astype(labels.dtype.newbyteorder("<")).tobytes(order="F")
    path.write_bytes("\n".join([*lines, "\n"]).encode() + gzip.compress(voxels, 6, mtime=0))
