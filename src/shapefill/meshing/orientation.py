"""Which side of a cloud is outside. A vote is positive for the side that a normal points to."""

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.triangles import normalize_vectors
from shapefill.meshing.topology import label_sides

MIN_AGREEMENT = 0.3  # the correlation with the prior's votes below which the scan's are ignored
MIN_SMOOTH_COSINE, MAX_TANGENT_SINE = 0.95, 0.3


def combine_votes(
    points: Points, normals: Points, neighbors: Array, outward: Points, slopes: Array
) -> Array:
    """Return (n,) votes from -1 to 1 for `normals`.

    (n, 3) `outward` are the scan's own directions to its outer side, or zeros. They decide, unless
    they disagree overall with the (n,) `slopes` of the prediction, as unoriented normals do.
    """
    predicted = np.sign(slopes) * np.clip(2 * np.abs(slopes) - 1.2, 0, 1)
    measured = np.clip(3 * np.einsum("ij,ij->i", outward, normals), -1, 1)
    products = predicted * measured
    if measured.any() and products.sum() >= MIN_AGREEMENT * np.abs(products).sum():
        return np.clip(1.5 * measured + 0.5 * predicted, -1, 1)
    # Otherwise, average the predicted votes over each smooth patch of the (n, k) `neighbors` graph.
    starts, ends = np.repeat(np.arange(len(points)), neighbors.shape[1]), neighbors.ravel()
    cosines = np.einsum("ij,ij->i", normals[starts], normals[ends])
    sines = np.einsum("ij,ij->i", normals[starts], normalize_vectors(points[ends] - points[starts]))
    is_smooth = (np.abs(cosines) > MIN_SMOOTH_COSINE) & (np.abs(sines) < MAX_TANGENT_SINE)
    sides = label_sides(starts[is_smooth], ends[is_smooth], cosines[is_smooth] < 0, len(points))
    means = np.bincount(sides.ravel(), np.r_[predicted, -predicted]) / np.bincount(sides.ravel())
    return np.clip(predicted + 8 * means[sides[0]], -1, 1)
