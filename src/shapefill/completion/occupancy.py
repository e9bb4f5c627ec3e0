"""What a closed mesh and its `uncertainty` say about the space around it."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit, logit

from shapefill.completion.uncertainty import COVERAGE
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import sample_surface
from shapefill.geometry.shape import Shape
from shapefill.geometry.surfaces import create_empty_grid, extract_closed_surface

GRID_SIZE, SAMPLE_COUNT = 44, 30_000  # of a collision mesh: voxels along its longest side
# The true surface's signed distance has a Cauchy tail, from the parts that a completion misses.
ERROR_SCALE = 0.4  # in uncertainties; `benchmarks/scenes/robot.py` measures the coverage


def mask_interior(mesh: Shape, points: Points) -> Array:
    """Return the (n,) mask of the `points` in the closed `mesh`."""
    import igl

    center = mesh.points.mean(axis=0, dtype=float)  # libigl computes this in single precision
    vertices, points = (np.ascontiguousarray(array - center) for array in (mesh.points, points))
    return igl.fast_winding_number(vertices, np.array(mesh.faces, np.int64), points) > 0.5


def measure_points(mesh: Shape, points: Any) -> tuple[Array, Array]:
    """Return the (n,) signed distances of (n, 3) `points`, and the nearest faces' uncertainty."""
    import igl

    try:
        points = np.array(points, float, order="C").reshape(len(points), 3)
    except TypeError, ValueError:
        points = np.array(np.nan)
    if not np.isfinite(points).all():
        raise InputError("`points` must be an (n, 3) array of finite numbers")
    vertices, faces = np.array(mesh.points, float, order="C"), np.array(mesh.faces, np.int64)
    squares, nearest, _ = igl.point_mesh_squared_distance(points, vertices, faces)
    distances = np.sqrt(squares) * np.where(mask_interior(mesh, points), -1, 1)
    return distances, mesh.fields["uncertainty"][faces[nearest]].mean(axis=1)


def compute_occupancy(mesh: Shape, points: Any) -> Array:
    """Return (n,) probabilities, under a logistic error that `uncertainty` bounds as it claims."""
    distances, uncertainty = measure_points(mesh, points)
    return expit(-logit((1 + COVERAGE) / 2) * distances / (uncertainty.astype(float) + 1e-30))


def validate_confidence(confidence: Any) -> None:
    if not isinstance(confidence, float | np.floating) or not 0 < confidence < 1:
        raise InputError(f"`confidence` must be a number between 0 and 1, not {confidence!r}")


def inflate_mesh(mesh: Shape, confidence: float) -> Shape:
    """Return a closed surface around `mesh` that holds the `confidence` of the true surface."""
    validate_confidence(confidence)
    points, vertices = sample_surface(mesh, SAMPLE_COUNT, 0)
    # The mean stands for the errors that are not local, such as a wrong size.
    errors = mesh.fields["uncertainty"][vertices]
    errors = np.sqrt(errors * errors.mean())
    offsets = ERROR_SCALE * max(np.tan(np.pi * (confidence - 0.5)), 0) * errors
    bounds = np.vstack([points - offsets[:, None], points + offsets[:, None]])
    grid = create_empty_grid(bounds, np.ptp(bounds, axis=0).max() / GRID_SIZE)
    # With a smaller offset, a thin wall could pass between the voxels' centers.
    offsets, centers = offsets.clip(0.7 * grid.spacing), grid.list_centers()
    radius = offsets.max() + grid.spacing
    distances, nearest = KDTree(points).query(centers, eps=0.1, distance_upper_bound=radius)
    values = distances.clip(max=radius) - offsets.take(nearest, mode="clip")
    outside = np.flatnonzero(values > 0)
    values[outside[mask_interior(mesh, centers[outside])]] *= -1
    grid.values.flat = values
    surface = extract_closed_surface(grid)
    assert surface
    return surface
