"""Prior format 1: one safetensors file. Reading it unpickles nothing."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.io.atomic import atomic_write
from shapefill.priors.base import Prior, PriorSpec

FORMAT_VERSION = 1
HEADER_KEY = "shapefill"
WEIGHT_PREFIX = "network."


class Header(msgspec.Struct):
    """The JSON object stored under `HEADER_KEY`."""

    format: int
    kind: str
    architecture: dict[str, Any]
    metadata: dict[str, Any] = msgspec.field(name="facts")
    card: dict[str, Any]
    checksum: int


def read_prior(path: Path, find_spec: Callable[[str], PriorSpec | None]) -> Prior:
    """Read and validate the prior at `path`; `find_spec` returns None for an unknown kind."""
    header, arrays = read_file(path)
    spec = find_spec(header.kind)
    if spec is None:
        raise InputError(f"{path}: prior kind {header.kind!r} needs a newer shapefill")
    if header.checksum != compute_checksum(header.architecture, header.metadata, arrays):
        raise InputError(f"{path}: the prior is damaged: its checksum does not match")
    try:
        metadata: Any = msgspec.convert(header.metadata, spec.metadata_type)
        # The checksum does not cover a missing array or a wrong dtype.
        for name, (dtype, dimension_count) in spec.array_types.items():
            if name not in arrays:
                raise ValueError(f"array {name!r} is missing")
            if (arrays[name].dtype, arrays[name].ndim) != (dtype, dimension_count):
                raise ValueError(f"array {name!r} is not {dimension_count}-dimensional {dtype}")
        for name, array in arrays.items():
            if name.startswith(WEIGHT_PREFIX) and array.dtype.kind != "f":
                raise ValueError(f"weight {name!r} has dtype {array.dtype}")
    except ValueError as error:
        cause = f"invalid for kind {header.kind!r}: {error}"
        raise InputError(f"{path}: the prior is damaged: {cause}") from error
    return Prior(path.stem, header.kind, header.architecture, metadata, header.card, arrays)


def read_file(path: Path) -> tuple[Header, dict[str, Array]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[HEADER_KEY])
            if header["format"] > FORMAT_VERSION:
                raise InputError(f"{path}: prior format {header['format']} needs a newer shapefill")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return msgspec.convert(header, Header), arrays
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path}: the prior is damaged or not safetensors ({error})") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: a safetensors file, but not a shapefill prior") from error


def compute_checksum(
    architecture: dict[str, Any], metadata: dict[str, Any], arrays: dict[str, Array]
) -> int:
    """Return the CRC-32 of everything but the card, which users may edit."""
    checksum = zlib.crc32(json.dumps([architecture, metadata], sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].ravel().data, zlib.crc32(name.encode(), checksum))
    return checksum


def build_header(prior: Prior) -> Header:
    settings = msgspec.to_builtins([prior.architecture, prior.metadata])
    architecture, metadata = json.loads(json.dumps(settings))  # keys become strings, as stored
    checksum = compute_checksum(architecture, metadata, prior.arrays)
    return Header(FORMAT_VERSION, prior.kind, architecture, metadata, prior.card, checksum)


def save_prior(prior: Prior, path: Path, overwrite: bool = False) -> None:
    """Write `prior` to `path` atomically."""
    arrays = {name: np.ascontiguousarray(array) for name, array in prior.arrays.items()}
    header = json.dumps(msgspec.to_builtins(build_header(prior)))
    with atomic_write(path, overwrite) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays, {HEADER_KEY: header}))
