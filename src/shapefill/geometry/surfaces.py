"""Conversions between label maps, signed distance fields (SDFs) and closed meshes."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import LabelMap, Shape
from shapefill.geometry.transforms import build_similarity, transform_points

MIN_PART_FRACTION = 0.04  # of a labeled part's largest component; smaller components are dropped
MARGIN = 6  # voxels of free space around each part


@dataclass(frozen=True, eq=False)
class ScalarGrid:
    """Values on a regular grid. Signed distances are negative inside."""

    values: Array  # (i, j, k) float32
    origin: Array  # (3,) the center of the first voxel
    spacing: float

    @property
    def affine(self) -> Array:
        """(4, 4) from voxel indices to coordinates."""
        return build_similarity(np.eye(3), self.spacing, self.origin)

    def list_centers(self) -> Points:
        """Return the (i × j × k, 3) coordinates of the voxels."""
        return np.indices(self.values.shape).reshape(3, -1).T * self.spacing + self.origin


def create_empty_grid(points: Points, spacing: float) -> ScalarGrid:
    """Return a grid of zeros that covers (n, 3) `points` with `MARGIN` voxels on each side."""
    sizes = np.ceil(np.ptp(points, axis=0) / spacing).astype(int) + 2 * MARGIN + 1
    return ScalarGrid(np.zeros(sizes, np.float32), points.min(axis=0) - MARGIN * spacing, spacing)


def compute_mask_sdf(mask: Array, grid: ScalarGrid, erosion: float = 0.0) -> ScalarGrid:
    """Return the smoothed SDF of the boolean `mask` on `grid`, eroded by `erosion` voxels."""
    exterior, interior = (ndimage.distance_transform_edt(region) for region in (~mask, mask))
    distances = np.where(mask, 0.5 - interior, exterior - 0.5) + erosion
    values = ndimage.gaussian_filter(distances.astype(np.float32), 0.7) * np.float32(grid.spacing)
    return ScalarGrid(values, grid.origin, grid.spacing)


def compute_label_sdf(image: LabelMap, label: int, pose: Array, spacing: float) -> ScalarGrid:
    """Return the SDF of one `label` of `image`, transformed by the (4, 4) `pose`."""
    mask, affine = image.labels == label, pose @ image.affine
    grid = create_empty_grid(transform_points(affine, np.argwhere(mask)), spacing)
    to_voxels, size = np.linalg.solve(affine, grid.affine), grid.values.shape
    occupancy = ndimage.affine_transform(
        mask.astype(np.float32), to_voxels, output_shape=size, order=1, mode="grid-constant"
    )
    return compute_mask_sdf(occupancy > 0.5, grid)


def compute_mesh_sdf(points: Points, faces: Array, spacing: float) -> ScalarGrid:
    """Return the SDF of the solid that (n, 3) `points` and (m, 3) `faces` bound.

    The generalized winding number (Jacobson et al. 2013) closes holes. A flat sheet becomes a slab.
    """
    import igl
    from trimesh.remesh import subdivide_to_size

    vertices, small_faces = subdivide_to_size(points, faces, 0.7 * spacing, max_iter=12)[:2]
    samples = vertices[np.unique(small_faces)]  # `points` may also hold other parts
    grid = create_empty_grid(samples, spacing)
    is_solid = np.zeros(grid.values.shape, bool)
    is_solid[tuple(np.rint((samples - grid.origin) / spacing).astype(int).T)] = True
    surface_voxel_count = is_solid.sum()
    faces = faces.astype(np.int64)
    if len(igl.boundary_facets(faces)[0]):
        interior = (slice(MARGIN, -MARGIN),) * 3
        queries = np.argwhere(~is_solid[interior]) + float(MARGIN)
        winding = igl.fast_winding_number((points - grid.origin) / spacing, faces, queries)
        is_solid[tuple(queries[np.abs(winding) > 0.5].astype(int).T)] = True
    # The flood fill does not depend on the faces' orientation, which the winding number does.
    is_solid = ndimage.binary_fill_holes(is_solid)
    is_sheet = is_solid.sum() < 1.2 * surface_voxel_count
    # The voxels that the surface intersects extend half a voxel beyond it.
    return compute_mask_sdf(is_solid, grid, -0.5 if is_sheet else 0.5)


def compute_part_sdfs(shape: Shape, pose: Array, spacing: float) -> dict[int, ScalarGrid]:
    """Return an SDF for each label of a label map or a mesh, transformed by the (4, 4) `pose`.

    `spacing` is the voxel size after that transform. Parts that vanish at that size are omitted.
    """
    if shape.image is not None:
        labels = np.unique(shape.image.labels[shape.image.labels > 0])
        sdfs = {int(n): compute_label_sdf(shape.image, n, pose, spacing) for n in labels}
    elif shape.faces is not None:
        points = transform_points(pose, shape.points)
        labels = np.maximum(shape.fields.get("label", np.ones(len(points))), 1)[shape.faces[:, 0]]
        parts = {int(n): shape.faces[labels == n] for n in np.unique(labels)}
        sdfs = {n: compute_mesh_sdf(points, faces, spacing) for n, faces in parts.items()}
    else:
        raise InputError("a label map or a mesh is needed here: a cloud has no inside")
    return {label: sdf for label, sdf in sdfs.items() if sdf.values.min() < 0}


def sample_zero_level(sdf: ScalarGrid) -> tuple[Points, Points]:
    """Return (n, 3) points on the zero level, about a voxel apart, and their outward normals."""
    values = sdf.values.ravel()
    indices = np.flatnonzero(np.abs(values) < sdf.spacing / 2)
    strides = np.array([sdf.values[0].size, sdf.values.shape[2], 1])
    gradients = values.take(indices[:, None] + strides, mode="clip")
    gradients -= values.take(indices[:, None] - strides, mode="clip")
    normals = gradients / np.sqrt(np.einsum("ij,ij->i", gradients, gradients) + 1e-12)[:, None]
    centers = np.stack(np.unravel_index(indices, sdf.values.shape), axis=1) * sdf.spacing
    return (centers + sdf.origin - values[indices, None] * normals).astype(np.float32), normals


def connect_components(sdf: ScalarGrid, min_fraction: float) -> tuple[Array, Array]:
    """Return the mask of the components of at least `min_fraction` of the largest, and new values.

    A thin rod connects each of them to the larger ones by the shortest path.
    """
    components = ndimage.label(sdf.values < 0)[0]
    sizes = np.bincount(components.ravel())[1:]
    largest, *others = 1 + np.argsort(-sizes)[: np.sum(sizes >= min_fraction * sizes.max())]
    mask, values = components == largest, sdf.values
    for component in others:
        connected, detached = np.argwhere(mask), np.argwhere(components == component)
        distances, nearest = KDTree(connected).query(detached)
        start = distances.argmin()
        path = np.linspace(detached[start], connected[nearest[start]], 3 * int(distances[start]))
        rod = np.zeros_like(mask)
        rod[tuple(np.rint(path).astype(int).T)] = True
        rod = ndimage.binary_dilation(rod)
        mask = mask | rod | (components == component)
        values = np.where(rod, np.minimum(values, -0.3 * sdf.spacing), values)
    return mask, values


def extract_closed_surface(sdf: ScalarGrid, min_fraction: float = 0.0) -> Shape | None:
    """Return the zero level as one closed, outward surface without voids, or None if it is empty.

    Components below `min_fraction` of the largest's volume are dropped.
    """
    from skimage.measure import marching_cubes

    if sdf.values.min() >= 0:
        return None
    mask, values = connect_components(sdf, min_fraction)
    (window,) = ndimage.find_objects(mask.astype(np.uint8))
    window = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in window)
    is_outside = ndimage.label(np.pad(~mask[window], 1, constant_values=True))[0] == 1
    magnitudes = np.pad(np.abs(values[window]), 1, constant_values=sdf.spacing)
    # Values near zero would give coincident vertices.
    values = np.maximum(magnitudes, 0.03 * sdf.spacing) * np.where(is_outside, 1, -1)
    # The classic tables use 6-connectivity, as `ndimage.label` does.
    vertices, faces, *_ = marching_cubes(values, 0, method="lorensen")
    start = np.array([side.start - 1 for side in window])
    return Shape((vertices + start) * sdf.spacing + sdf.origin, np.ascontiguousarray(faces))


def extract_labeled_mesh(sdfs: dict[int, ScalarGrid]) -> Shape:
    """Return one connected surface without voids for each nonempty part, with a "label" field."""
    points, faces, labels = [np.empty((0, 3))], [np.empty((0, 3), int)], [np.empty(0, np.uint8)]
    for label, sdf in sdfs.items():
        if mesh := extract_closed_surface(sdf, MIN_PART_FRACTION):
            faces.append(np.asarray(mesh.faces) + sum(map(len, points)))
            points.append(mesh.points)
            labels.append(np.full(len(mesh.points), label, np.min_scalar_type(label)))
    return Shape(np.concatenate(points), np.concatenate(faces), {"label": np.concatenate(labels)})


def convert_to_surface(shape: Shape) -> Shape:
    """Return the labeled mesh around a label map's voxels, or any other `shape` unchanged."""
    if shape.image is None or shape.faces is not None:
        return shape
    spacing = np.ptp(shape.points, axis=0).max() / 180
    return extract_labeled_mesh(compute_part_sdfs(shape, np.eye(4), spacing)) if spacing else shape
