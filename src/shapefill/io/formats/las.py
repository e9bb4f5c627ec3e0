"""LAS and LAZ, through laspy. The result of a LAS scan keeps its header and point format."""

import copy
import math
from contextlib import suppress
from dataclasses import replace
from datetime import date
from io import BytesIO
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import pyproj

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import COLOR_FIELDS, Shape
from shapefill.io.colors import extract_colors
from shapefill.io.columns import AXES, build_columns, build_shape, create_unique_name
from shapefill.io.limits import validate_declared_count
from shapefill.io.registry import get_suffix
from shapefill.io.tags import apply_tags, format_tags

CHUNK_POINTS = 1_000_000
MAX_GRID_STEPS = 2**31 - 1
MAX_SCALE_HALVINGS = 14  # from a centimeter to under a micrometer
MAX_NAME_BYTES = 32
VLR_HEADER_SIZE = 54
TAG_USER_ID = "shapefill"
MODEL_TYPE, GEOGRAPHIC_CRS, PROJECTED_CRS, VERTICAL_CRS = 1024, 2048, 3072, 4096  # GeoTIFF keys
HORIZONTAL_UNIT, VERTICAL_UNIT = 3076, 4099
PROJECTED_MODEL, GEOGRAPHIC_MODEL = 1, 2
METERS_PER_UNIT = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}  # by EPSG code


def read_columns(path: Path) -> tuple[Any, dict[str, Array]]:
    """Return the header and a column for each dimension, if the header's counts fit the file."""
    with path.open("rb") as file:
        start, size = file.read(247), path.stat().st_size
    if start[:4] != b"LASF":
        raise InputError("not a LAS file: it does not start with 'LASF'")
    # laspy would continue to read variable-length records past the end of the file.
    extended = start[243:247] if start[25:26] >= b"\x04" else b""
    vlr_count = int.from_bytes(start[100:104], "little") + int.from_bytes(extended, "little")
    validate_declared_count(vlr_count, "records", size // VLR_HEADER_SIZE)
    with laspy.open(path) as reader:
        header = reader.header
        count, is_compressed = header.point_count, header.are_points_compressed
        capacity, remainder = divmod(size - header.offset_to_point_data, header.point_format.size)
        validate_declared_count(count, "points", math.inf if is_compressed else capacity)
        has_trailer = header.number_of_evlrs or header.start_of_waveform_data_packet_record
        if capacity > count and not (is_compressed or has_trailer or remainder):
            raise InputError(f"its header declares {count:,} points, but it holds {capacity:,}")
        # laspy parses no-data values, but leaves them out of the point format from which it writes.
        structs = [s for vlr in header.vlrs.get("ExtraBytesVlr") for s in vlr.extra_bytes_structs]
        no_data = {s.format_name(): s.no_data for s in structs if s.data_type}
        dimensions = header.point_format.dimensions
        dimensions[:] = [d._replace(no_data=no_data.get(d.name)) for d in dimensions]
        # In chunks, so that a compressed file's count allocates nothing that it does not hold.
        chunks = [extract_columns(points) for points in reader.chunk_iterator(CHUNK_POINTS)]
    validate_declared_count(count, "points", sum(len(chunk["x"]) for chunk in chunks))
    chunks = chunks or [dict.fromkeys(AXES, np.empty(0))]
    return header, {name: np.concatenate([c.pop(name) for c in chunks]) for name in list(chunks[0])}


def read_las(path: Path) -> Shape:
    header, columns = read_columns(path)
    if (withheld := columns.pop("withheld", None)) is not None:  # LAS's term for deleted
        columns["x"][withheld != 0] = np.nan
    # A point format has all its dimensions, whether they are used or not.
    used = {*AXES, *header.point_format.extra_dimension_names}
    if any(columns[name].any() for name in COLOR_FIELDS if name in columns):
        used.update(COLOR_FIELDS)
    shape = build_shape({name: c for name, c in columns.items() if name in used or c.any()})
    tags = "".join(vlr.record_data.decode() for vlr in header.vlrs if vlr.user_id == TAG_USER_ID)
    crs, error = read_crs(header)
    return replace(apply_tags(shape, tags), crs=crs, headers={"las": header, "unit_error": error})


def extract_columns(points: Any) -> dict[str, Array]:
    columns = {axis: np.array(points[axis]) for axis in AXES}
    for dimension in points.point_format.dimensions[3:]:
        name, values = dimension.name, np.array(points[dimension.name])
        if dimension.no_data is not None and values.dtype.kind == "f":
            values[points.array[name] == dimension.no_data] = np.nan
        if values.ndim == 1:
            columns[create_unique_name(name, columns)] = values
        else:
            columns |= {f"{name}_{k}": column for k, column in enumerate(values.T)}
    return columns


def write_las(shape: Shape, path: Path) -> None:
    scan_header = shape.headers.get("las")
    header = copy_header(scan_header, shape.points) if scan_header else create_header(shape)
    fields, count = dict(shape.fields), len(shape.points)
    if not scan_header and (colors := extract_colors(shape)) is not None:
        fields |= zip(COLOR_FIELDS[:3], colors.T.astype(np.uint16) * 257, strict=False)
    is_generated = fields.get("observed", np.ones(count)) == 0
    columns = assign_dimensions(header, replace(shape, fields=fields))
    points = laspy.ScaleAwarePointRecord.zeros(count, header=header)
    points.X, points.Y, points.Z = np.rint((shape.points - header.offsets) / header.scales).T
    for name, column in columns.items():
        dimension = header.point_format.dimension_by_name(name)
        if dimension.is_standard:
            points[name] = column.astype(dimension.dtype or np.uint8)
        else:
            points.array[name] = encode_extra_dimension(dimension, column, is_generated)
    points["synthetic"] = np.array(points["synthetic"]) | is_generated
    for name in ("return_number", "number_of_returns"):  # both count from 1
        points[name] = np.where(is_generated | (name not in columns), 1, points[name])
    content = BytesIO()  # the compressor would hide the cause of a failed write
    options = {"do_compress": get_suffix(path) == ".laz", "encoding_errors": "replace"}
    with laspy.open(content, "w", header=header, closefd=False, **options) as writer:
        writer.write_points(points)
        if header.evlrs:
            writer.write_evlrs(header.evlrs)
    path.write_bytes(content.getvalue())


def assign_dimensions(header: Any, shape: Shape) -> dict[str, Array]:
    """Return the fields by LAS dimension, adding extra dimensions to `header` where none fits."""
    fields, columns, point_format = dict(shape.fields), {}, header.point_format
    for dimension in point_format.dimensions[3:]:
        parts = [f"{dimension.name}_{k}" for k in range(dimension.num_elements)]
        name = dimension.name if dimension.name in fields else dimension.name.lower()
        if len(parts) > 1 and fields.keys() >= set(parts):
            columns[dimension.name] = np.stack([fields.pop(part) for part in parts], axis=1)
        elif len(parts) == 1 and name in fields and fits_dimension(dimension, fields[name]):
            columns[dimension.name] = fields.pop(name)
    for name, column in list(build_columns(replace(shape, fields=fields)).items())[3:]:
        used = {*point_format.dimension_names, *point_format.dtype().names}
        while len(create_unique_name(name, used).encode()) > MAX_NAME_BYTES:
            name = name[:-1]
        columns[name := create_unique_name(name, used)] = column
        header.add_extra_dim(laspy.ExtraBytesParams(name, column.dtype))
    return columns


def fits_dimension(dimension: Any, column: Array) -> bool:
    if dimension.is_scaled or dimension.kind.name == "FloatingPoint":
        return column.dtype.kind == "f" or np.abs(column).max(initial=0) <= 2**53
    return bool(np.all((column >= dimension.min) & (column <= dimension.max) & (column % 1 == 0)))


def encode_extra_dimension(dimension: Any, column: Array, is_generated: Array) -> Array:
    """Return the stored values. A generated point without a value gets the no-data value."""
    is_missing = np.isnan(column) | ((column == 0).T & is_generated).T
    if dimension.scales is not None:
        column = (column - dimension.offsets) / dimension.scales
        if (dtype := dimension.dtype.base).kind != "f":
            column = np.rint(np.nan_to_num(column)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return column if dimension.no_data is None else np.where(is_missing, dimension.no_data, column)


def copy_header(scan_header: Any, points: Points) -> Any:
    """The scan's scale is divided by a power of two, so that its points read back bit for bit."""
    header = copy.deepcopy(scan_header)
    # laspy cannot write LAS 1.0, or a point format that the version does not define.
    required_minor = 2 + (header.point_format.id > 3) + (header.point_format.id > 5)
    if header.version.minor < required_minor:
        header.version = laspy.header.Version(1, required_minor)
    # The index of a cloud-optimized file does not describe the new points.
    header.vlrs = [vlr for vlr in header.vlrs if vlr.user_id != "copc"]
    if header.evlrs:
        header.evlrs[:] = [vlr for vlr in header.evlrs if vlr.user_id != "copc"]
    steps = np.abs((points - header.offsets) / header.scales).max(initial=1)
    if steps < MAX_GRID_STEPS:
        halvings = min(int(math.log2(MAX_GRID_STEPS / steps)), MAX_SCALE_HALVINGS)
        header.scales = header.scales / 2**halvings
    else:
        header.offsets, header.scales = compute_finest_grid(points)
    return header


def create_header(shape: Shape) -> Any:
    header = laspy.LasHeader(version="1.4", point_format=7 if "red" in shape.fields else 6)
    header.generating_software = "shapefill"
    header.creation_date = date(1980, 1, 6)  # fixed, so that the same seed gives the same bytes
    header.offsets, header.scales = compute_finest_grid(shape.points)
    header.global_encoding.wkt = True
    if wkt := shape.crs:
        if not wkt.startswith(("PROJCS", "GEOGCS", "COMPD_CS")) and (crs := parse_crs(wkt)):
            with suppress(RuntimeError):  # LAS 1.4 requires OGC WKT 1, which not every CRS has
                wkt = crs.to_wkt("WKT1_GDAL") or wkt
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(wkt))
    if shape.space:
        header.vlrs.append(laspy.VLR(TAG_USER_ID, 1, record_data=format_tags(shape)[0].encode()))
    return header


def compute_finest_grid(points: Points) -> tuple[Array, Array]:
    """Return offsets, and the smallest power of ten whose 32-bit steps reach all `points`."""
    bounds = np.array([points.min(0), points.max(0)], float) if len(points) else np.zeros((2, 3))
    exponent = math.ceil(math.log10((np.ptp(bounds, axis=0).max() or 1) / MAX_GRID_STEPS))
    return bounds.mean(axis=0).round(-exponent - 7), np.full(3, 10.0**exponent)


def read_crs(header: Any) -> tuple[str | None, str | None]:
    """Return the CRS as WKT, and an error message if the axes do not share one unit of length."""
    records = [*header.vlrs, *(header.evlrs or ())]
    wkt = next((r.string for r in records if r.record_id == 2112 and hasattr(r, "string")), None)
    keys = {k.id: k.value_offset for r in records if not wkt for k in getattr(r, "geo_keys", ())}
    is_projected = keys.get(MODEL_TYPE) == PROJECTED_MODEL or bool(keys.get(PROJECTED_CRS))
    code = keys.get(PROJECTED_CRS if is_projected else GEOGRAPHIC_CRS)
    # A user-defined code does not parse; its keys still go into a LAS result.
    crs = parse_crs(wkt or code)
    crs = crs if wkt or not crs else parse_crs(f"EPSG:{code}+{keys.get(VERTICAL_CRS)}") or crs
    is_geographic = crs.is_geographic if crs else keys.get(MODEL_TYPE) == GEOGRAPHIC_MODEL
    units = [axis.unit_conversion_factor for axis in crs.axis_info] if crs else []
    horizontal = METERS_PER_UNIT.get(keys.get(HORIZONTAL_UNIT, 0), units[0] if units else 0)
    vertical = METERS_PER_UNIT.get(keys.get(VERTICAL_UNIT, 0), units[2] if units[2:] else 0)
    error = None
    if is_geographic and abs(header.maxs[:2]).max() <= 360:
        error = "x and y are in degrees, which are not lengths: project the scan to UTM first"
    elif not is_geographic and horizontal and vertical and abs(horizontal / vertical - 1) > 1e-3:
        error = f"the unit of x and y is {horizontal:.4g} m, but that of z is {vertical:.4g} m"
        error += ": convert the scan to one unit first"
    return wkt or (crs and crs.to_wkt()), error


def parse_crs(definition: str | int | None) -> Any:
    with suppress(pyproj.exceptions.CRSError):
        return pyproj.CRS.from_user_input(definition) if definition else None
    return None
