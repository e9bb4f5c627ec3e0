"""Voxelization of closed meshes by ray crossings, which is much faster than winding numbers."""

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.triangles import label_components

RAY_OFFSET = np.array([1.1e-5, 1.7e-5, 0])
"""Moves the rays off the edges of meshes that were extracted from the same grid."""


def voxelize_mesh(vertices: Points, faces: Array, labels: Array, size: tuple[int, ...]) -> Array:
    """Return a label map of shape `size` for a closed mesh.

    `vertices` are (n, 3) voxel coordinates, `faces` is (m, 3) and `labels` is (n,). Surfaces that
    share no vertex and no label are filled separately, so parts that touch keep their labels.
    Within one surface, a voxel takes the label of the nearest vertex.
    """
    label_map = np.zeros(size, labels.dtype)
    unique_labels, label_indices = np.unique(labels, return_inverse=True)
    corners = label_indices[faces]
    edges = (corners.ravel(), np.roll(corners, 1, axis=1).ravel())
    components = label_components(*edges, len(unique_labels))[label_indices]
    for component in np.unique(components[faces[:, 0]]):
        is_member = components == component
        member_faces: Array = faces[is_member[faces[:, 0]]]
        voxels = find_interior_voxels(vertices[member_faces])
        has_several_labels = np.ptp(labels[is_member]) > 0
        nearest = KDTree(vertices[is_member]).query(voxels)[1] if has_several_labels else 0
        label_map[tuple(voxels.T)] = labels[is_member][nearest]
    return label_map


def find_interior_voxels(triangles: Array) -> Array:
    """Return the (n, 3) lattice points that the (m, 3, 3) `triangles` enclose, by rays along z."""
    origin = np.floor(triangles.min(axis=(0, 1))).astype(int)
    triangles = triangles - origin + RAY_OFFSET
    first_rays = np.ceil(triangles[..., :2].min(axis=1)).astype(int)
    spans = np.floor(triangles[..., :2].max(axis=1)).astype(int) - first_rays + 1
    # One row for each triangle and each ray within its bounding box.
    counts = spans.prod(axis=1)
    face_indices = np.repeat(np.arange(len(triangles)), counts)
    ray_indices = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    rays = first_rays[face_indices] + np.stack(np.divmod(ray_indices, spans[face_indices, 1]), 1)
    offsets = triangles[face_indices, :, :2] - rays[:, None]
    following, preceding = np.roll(offsets, -1, axis=1), np.roll(offsets, 1, axis=1)
    weights = following[..., 0] * preceding[..., 1] - following[..., 1] * preceding[..., 0]
    is_hit = (weights > 0).all(axis=1) | (weights < 0).all(axis=1)
    weights, areas = weights[is_hit], weights[is_hit].sum(axis=1)
    depths = np.ceil((weights * triangles[face_indices[is_hit], :, 2]).sum(axis=1) / areas)
    crossings = np.zeros(np.ceil(triangles.max(axis=(0, 1))).astype(int) + 2, np.int8)
    np.add.at(crossings, (*rays[is_hit].T, depths.astype(int)), np.sign(areas).astype(np.int8))
    return np.argwhere(crossings.cumsum(axis=2, dtype=np.int8)) + origin
