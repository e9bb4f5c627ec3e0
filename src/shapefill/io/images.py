"""Reading the images of a depth frame: depths, labels and colors."""

from pathlib import Path

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.io.files import translate_read_errors, validate_input_path

IMAGE_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".jpg", ".jpeg")
MAX_PIXELS = 50_000_000


def read_image_shape(path: Path) -> tuple[int, ...]:
    """Return the shape that the header of an image or a .npy file declares."""
    import tifffile
    from PIL import Image

    validate_input_path(path)
    if (suffix := path.suffix.lower()) not in (".npy", *IMAGE_SUFFIXES):
        raise InputError(f"{path}: an image is {', '.join(IMAGE_SUFFIXES)} or .npy")
    with translate_read_errors(path):
        if suffix == ".npy":
            return np.load(path, mmap_mode="r").shape
        if suffix in (".tif", ".tiff"):
            with tifffile.TiffFile(path) as tiff:
                return tiff.pages.first.shape
        with Image.open(path) as image:
            return image.size[::-1]


def read_image(path: Path, as_rgb: bool = False) -> Array:
    """Return the (height, width) or (height, width, channels) samples of an image or a .npy file.

    A paletted image gives its indices, unless `as_rgb` is set. A .npy file is memory-mapped.
    """
    from PIL import Image

    shape = read_image_shape(path)
    with translate_read_errors(path):
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r")
        validate_pixel_count(shape)
        if path.suffix.lower() in (".tif", ".tiff"):
            import tifffile

            with tifffile.TiffFile(path) as tiff:
                page = tiff.pages.first
                # Pillow decodes LZW, but has no mode for these types.
                if page.dtype in (np.float64, np.float16, np.uint32, np.int16, np.int64):
                    return page.asarray()
        with Image.open(path) as image:
            if as_rgb and not image.mode.startswith(("I", "F")):
                return np.asarray(image.convert("RGB"))
            if not as_rgb and image.format == "JPEG":
                raise InputError("JPEG is lossy, so it cannot hold depths or labels; use PNG")
            return np.asarray(image)


def validate_pixel_count(shape: tuple[int, ...]) -> None:
    if shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(f"{shape[0] * shape[1]:,} pixels exceed the limit of {MAX_PIXELS:,}")
