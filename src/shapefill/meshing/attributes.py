"""The uncertainty, colors and texture of a completed mesh."""

import numpy as np
from scipy.spatial import KDTree

from shapefill.completion.solid import SolidEstimate
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import COLOR_FIELDS, Shape, Texture
from shapefill.io.colors import quantize_colors
from shapefill.meshing.fields import sample_grid
from shapefill.meshing.topology import build_averaging_matrix

COLOR_SMOOTHING_STEPS = 30
PALETTE_SIZE = 128  # texels along each side of the sample that generated faces choose from


def sample_uncertainty(solid: SolidEstimate, points: Points) -> Array:
    """Return the (n,) uncertainty at (n, 3) `points`. Both are in the prior's frame."""
    return sample_grid(solid.uncertainty, points).clip(0.02 * solid.sdf.spacing).astype(np.float32)


def transfer_colors(
    scan: Shape, sources: Array, faces: Array, is_observed: Array
) -> dict[str, Array]:
    """Return the color fields of a mesh whose vertices are nearest to `scan.points[sources]`."""
    fields = dict(scan.fields)
    for index, name in enumerate(COLOR_FIELDS[:3]):  # the constant harmonic of Gaussian splats
        if name not in fields and (key := f"f_dc_{index}") in fields:
            fields[name] = quantize_colors((0.5 + 0.28209479 * fields[key]).clip(0, 1))
    if not (names := [name for name in COLOR_FIELDS if name in fields]):
        return {}
    colors = np.stack([fields[name][sources] for name in names], axis=1)
    generated = np.flatnonzero(~is_observed)
    averaging = build_averaging_matrix(faces, len(colors))[generated]
    blended = np.nan_to_num(colors.astype(float))
    for _ in range(COLOR_SMOOTHING_STEPS):
        blended[generated] = averaging @ blended
    blended = blended if colors.dtype.kind == "f" else np.rint(blended)
    return dict(zip(names, blended.astype(colors.dtype).T, strict=True))


def transfer_texture(texture: Texture, corners: Array, face_colors: Array) -> Texture:
    """Return the texture of a mesh whose (m, 3) `corners` index the scan's, or are -1.

    All corners of a generated face map to the one texel that is closest to its row of the (m, 3)
    8-bit `face_colors`. The image therefore stays as it is, and may repeat.
    """
    height, width = texture.image.shape[:2]
    rows, columns = np.mgrid[
        0 : height : 1 + height // PALETTE_SIZE, 0 : width : 1 + width // PALETTE_SIZE
    ].reshape(2, -1)
    palette, texels = np.unique(texture.image[rows, columns], axis=0, return_index=True)
    is_generated = corners[:, 0] < 0
    texels = texels[KDTree(palette).query(face_colors[is_generated])[1]]
    uv = texture.uv.reshape(-1, 2)[corners].astype(np.float32)
    centers = np.c_[(columns[texels] + 0.5) / width, 1 - (rows[texels] + 0.5) / height]
    uv[is_generated] = centers[:, None]
    return Texture(texture.image, uv, texture.maps)
