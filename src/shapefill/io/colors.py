"""Color ranges and color spaces. A shape's color fields are sRGB, in their file's range."""

import numpy as np

from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import COLOR_FIELDS, Shape


def extract_colors(shape: Shape) -> Array | None:
    """Return the (n, 3) RGB or (n, 4) RGBA colors as uint8, or None if `shape` has none."""
    if not all(name in shape.fields for name in COLOR_FIELDS[:3]):
        return None
    colors = quantize_colors(np.stack([shape.fields[name] for name in COLOR_FIELDS[:3]], axis=1))
    if "alpha" in shape.fields:
        return np.column_stack([colors, quantize_colors(shape.fields["alpha"])])
    return colors


def quantize_colors(values: Array) -> Array:
    """Return uint8 from the ranges 0 to 1, 0 to 255 or 0 to 65,535, clipping any overshoot."""
    if values.dtype == np.uint8:
        return values
    values = np.nan_to_num(values, posinf=0, neginf=0)
    scale = infer_full_scale(values)
    values = values // 256 if scale > 255 else np.rint(values * (255 / scale))
    return values.clip(0, 255).astype(np.uint8)


def infer_full_scale(values: Array) -> int:
    """Return the value of white: 1, 255 or 65,535. Computed colors can exceed their range."""
    peak = np.quantile(values, 0.99) / 2 if np.any(values % 1) else values.max(initial=0)
    return 65535 if peak > 255 else 1 if peak <= 1 and values.dtype.kind == "f" else 255


def create_color_fields(colors: Array) -> dict[str, Array]:
    """Return the fields for (n, 3) or (n, 4) `colors`."""
    return dict(zip(COLOR_FIELDS, colors.T, strict=False))


def encode_srgb(linear: Array) -> Array:
    """Return uint8 sRGB for linear intensities from 0 to 1."""
    linear = np.clip(np.nan_to_num(linear), 0, 1)
    srgb = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.rint(255 * srgb).astype(np.uint8)


def decode_srgb(colors: Array) -> Array:
    """Return linear intensities from 0 to 1 for sRGB `colors` from 0 to 255."""
    srgb = colors / 255
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
