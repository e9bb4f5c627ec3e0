"""Reading the images of a depth frame: depths, labels and colors."""

import math
import re
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.io.colors import encode_srgb
from shapefill.io.files import translate_read_errors, validate_input_path
from shapefill.io.limits import validate_limit

IMAGE_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".pfm", ".exr", ".jpg", ".jpeg")
# Pillow decodes LZW, but has no mode for these types.
TIFFFILE_DTYPES = (np.float64, np.float16, np.uint32, np.int16, np.int64)
MAX_PIXELS = 50_000_000
EXR_BACKGROUND = 65504  # the greatest half float; Blender writes it, or 1e10, where nothing is hit


def read_image_shape(path: Path) -> tuple[int, ...]:
    """Return the shape that the header of an image or a .npy file declares."""
    validate_input_path(path)
    if (suffix := path.suffix.lower()) not in (".npy", *IMAGE_SUFFIXES):
        raise InputError(f"{path}: an image is {', '.join(IMAGE_SUFFIXES)} or .npy")
    if suffix == ".exr" and not find_spec("OpenEXR"):
        raise InputError(f"{path}: EXR requires OpenEXR: pip install 'shapefill[exr]'")
    with translate_read_errors(path), warnings.catch_warnings(action="ignore"):
        if suffix == ".npy":
            return np.load(path, mmap_mode="r").shape
        if suffix == ".exr":
            import OpenEXR

            first, last = OpenEXR.File(str(path), header_only=True).header()["dataWindow"]
            return tuple((last - first + 1).tolist()[::-1])
        if suffix in (".tif", ".tiff"):
            with tifffile.TiffFile(path) as tiff:
                return tiff.pages.first.shape
        try:
            with Image.open(path) as image:
                return image.size[::-1]
        except Image.DecompressionBombError as error:
            raise InputError(f"its pixels exceed the limit of {MAX_PIXELS:,}") from error


def read_image(path: Path, as_rgb: bool = False) -> Array:
    """Return the (height, width) or (height, width, channels) samples of an image or a .npy file.

    A paletted image gives its indices, unless `as_rgb` is set. A .npy file is memory-mapped.
    """
    shape, suffix = read_image_shape(path), path.suffix.lower()
    with translate_read_errors(path):
        if suffix == ".npy":
            return np.load(path, mmap_mode="r")
        validate_limit(math.prod(shape[:2]), "pixels", MAX_PIXELS)
        if suffix == ".exr":
            return read_exr(path, as_rgb)
        if suffix in (".tif", ".tiff"):
            with tifffile.TiffFile(path) as tiff:
                if tiff.pages.first.dtype in TIFFFILE_DTYPES:
                    return tiff.pages.first.asarray()
        with Image.open(path) as image:
            if as_rgb and not image.mode.startswith(("I", "F")):
                return np.asarray(image.convert("RGB"))
            if not as_rgb and image.format == "JPEG":
                raise InputError("JPEG is lossy, so it cannot hold depths or labels; use PNG")
            if image.format != "PPM" or image.mode not in ("I", "L"):
                return np.asarray(image)
            # Pillow would stretch a PGM's samples from its maxval to the whole range.
            dtype, raw_mode = (np.uint16, "I;16B") if image.mode == "I" else (np.uint8, "L")
            if (tile := image.tile[0]).codec_name == "ppm_plain":
                image.tile = [tile._replace(args=(image.mode, np.iinfo(dtype).max))]
            else:
                image.tile = [tile._replace(codec_name="raw", args=raw_mode)]
            return np.asarray(image, dtype)


def read_exr(path: Path, as_rgb: bool) -> Array:
    """Return the sRGB colors of an EXR file, or its depth channel, or its only distinct channel."""
    import OpenEXR

    stored = OpenEXR.File(str(path), separate_channels=True).channels()
    channels = {name: one.pixels for name, one in stored.items() if name.split(".")[-1] != "A"}
    if as_rgb:
        return encode_srgb(np.dstack([channels[name] for name in "RGB"]))
    names = [name for name in channels if re.search("(?i)^z$|depth", name)] or list(channels)
    first = channels[names[0]]
    if not all(np.array_equal(channels[name], first, equal_nan=True) for name in names):
        raise InputError(f"its EXR channels {', '.join(names)} differ; expected one, named Z")
    return np.where(first < EXR_BACKGROUND, first, 0).astype(np.float32)


def format_size(image_shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, image_shape[1::-1]))
