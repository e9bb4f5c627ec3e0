"""Boxes around what was measured, but is neither an object nor the support plane."""

from collections.abc import Sequence

import numpy as np
from manifold3d import Manifold
from scipy.spatial import KDTree

from shapefill.export.convex_parts import Geom, separate_parts
from shapefill.geometry.arrays import Points
from shapefill.geometry.sampling import downsample_by_voxel
from shapefill.geometry.transforms import build_basis, build_z_rotation
from shapefill.segmentation.planes import fit_plane
from shapefill.segmentation.support import Support

# Lengths are fractions of the range.
PADDING = 0.008
MIN_BOX_SIZE, MAX_BOX_SIZE = 0.1, 0.5  # between them, a box must be thin


def fit_box(points: Points, padding: float) -> Geom:
    """Return a small box around (n, 3) `points`, with a face along their plane."""
    rotations = build_z_rotation(np.arange(45) * np.pi / 90) @ build_basis(fit_plane(points).normal)
    local = rotations @ (points - points[0]).T
    lows, highs = local.min(axis=2), local.max(axis=2)
    best = np.prod(highs - lows + padding, axis=1).argmin()
    center = points[0] + (lows + highs)[best] / 2 @ rotations[best]
    return Geom("box", rotations[best].T, center, (highs - lows)[best] / 2 + padding)


def fit_slab(surface: Support, scale: float) -> Geom:
    """Return a box whose top face is `surface`, at the range `scale`."""
    heights = surface.plane.compute_heights(surface.points) + PADDING * scale
    return fit_box(surface.points - np.outer(heights, surface.plane.normal), PADDING * scale)


def cover_obstacles(
    points: Points, objects: Sequence[Points], surfaces: Sequence[Support], scale: float
) -> list[Geom]:
    """Return boxes around the measured `points` off the vertices of `objects` and off `surfaces`.

    Each surface after the first is a box too. `scale` is the range of the objects.
    """
    objects = [vertices[:: 1 + len(vertices) // 3000] for vertices in objects]
    vertices = np.vstack(objects or [np.median(points, axis=0)])
    ranges = np.hypot(np.linalg.norm(points - vertices.mean(axis=0), axis=1), scale)
    is_kept = np.isinf(KDTree(vertices).query(points, distance_upper_bound=3 * PADDING * scale)[0])
    for surface in surfaces[:1]:
        is_kept &= np.abs(surface.plane.compute_heights(points)) > 1.5 * PADDING * ranges
    indices = np.flatnonzero(is_kept)
    if len(indices):
        indices = indices[downsample_by_voxel(points[indices], PADDING * scale)]
        distances = KDTree(points[indices]).query(points[indices], [5])[0][:, 0]
        indices = indices[distances < 5 * PADDING * ranges[indices]]  # not pixels of an edge

    boxes = [fit_slab(shelf, scale) for shelf in surfaces[1:]]
    pending = [indices] if len(indices) else []
    while pending:
        part = points[indices := pending.pop()]
        centered, unit = part - part.mean(axis=0), ranges[indices].min()
        local = centered @ np.linalg.eigh(centered.T @ centered)[1] / unit
        thickness, _, length = np.ptp(local, axis=0)
        if length < (MAX_BOX_SIZE if thickness < 4 * PADDING else MIN_BOX_SIZE):
            boxes.append(fit_box(part, PADDING * unit))
        else:
            is_lower = local[:, 2] < local[:, 2].min() + length / 2
            pending += [indices[is_lower], indices[~is_lower]]

    hulls, trimmed = [Manifold.hull_points(vertices.astype(float)) for vertices in objects], []
    for box in boxes:
        solid = original = box.build_solid()
        for hull in hulls:
            solid = separate_parts(solid, hull, 1)[0]
        if solid.volume() > 0.01 * original.volume():
            trimmed.append(box if solid is original else box.inscribe(solid))
    return trimmed
