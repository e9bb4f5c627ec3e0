"""The shipped classifier of categories, on voxel grids in frames that move with the scan."""

import zlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from einops import rearrange, reduce
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from shapefill.completion.preprocessing import NormalizedCloud
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import downsample_by_voxel
from shapefill.geometry.triangles import normalize_vectors
from shapefill.priors.points.config import PointsPrior

CLASSES = ("airplane", "car", "chair", "table", "other")
WEIGHTS_FILE = files("shapefill.priors") / "shipped/category-classifier.npz"
# Copies of shipped priors stored without `category`, by the CRC-32 of their templates.
UNLABELED_CATEGORIES = {
    0x6EA66F01: "airplane",
    0x32E85CF9: "car",
    0xC1F7CBC4: "chair",
    0x5269377F: "table",
}
FRAME_COUNT = 16
MIN_RELIABLE_POINTS = 100  # fewer are proportionally weaker evidence, for or against
# Thresholds on the log odds, from the validation figures of benchmarks/fitting/recognizer.py.
SELECTION_LOG_ODDS = 2.5  # passed by under 2% of other objects
# The first two reject 90% of other scans, and 3% and 1% of the category's own. A given pose is
# itself evidence.
REJECTION_LOG_ODDS = {"no hint": -3.5, "up": -4.5, "pose": -7.0}

POINT_COUNT = 384
VOXEL_SIZE = 0.09  # in RMS radii; about the point spacing of the training clouds
NEIGHBOR_COUNT = 14
GRID_SIZE, PATCH_SIZE = 12, 3
MIN_EXTENT = 0.6  # of a grid, in RMS radii
PAIR_OFFSETS = range(1, 4)
DISTANCE_BINS, ANGLE_BINS = 7, 4
MAX_PAIR_DISTANCE = 2.8  # in RMS radii


def find_category(prior: PointsPrior) -> str | None:
    """Return the prior's class in the classifier, or None if it has none."""
    if (category := prior.metadata.category) in CLASSES[:-1]:
        return str(category)
    return UNLABELED_CATEGORIES.get(zlib.crc32(prior.arrays["templates"].tobytes()))


@cache
def load_weights() -> dict[str, Array]:
    with WEIGHTS_FILE.open("rb") as file, np.load(file) as arrays:
        return {name: array.astype(np.float32) for name, array in arrays.items()}


def classify_cloud(cloud: NormalizedCloud) -> dict[str, float]:
    """Return the log odds of each category against all other objects."""
    up = np.array([[0, 0, cloud.hints.upright]], np.float32)
    features = compute_features(sample_oriented_points(cloud.uniform_points)[None], up, FRAME_COUNT)
    log_odds = compute_log_odds(compute_logits(load_weights(), features))[0]
    log_odds *= min(len(cloud.points) / MIN_RELIABLE_POINTS, 1)
    return dict(zip(CLASSES[:-1], log_odds.tolist(), strict=True))


def compute_logits(weights: Mapping[str, Any], features: Features) -> Any:
    """Return (b, len(CLASSES)) logits, from NumPy arrays or, in training, torch tensors."""

    def apply_layer(name: str, inputs: Any) -> Any:
        outputs = inputs.reshape(-1, inputs.shape[-1]) @ weights[f"{name}.weight"]
        return (outputs + weights[f"{name}.bias"]).reshape(*inputs.shape[:-1], -1)

    patches = apply_layer("patch", features.grids).clip(min=0)
    patches = rearrange(
        patches, "b f (x i y j z k) c -> b f (x y z) (i j k c)", x=2, y=2, z=2, i=2, j=2, k=2
    )
    octants = rearrange(apply_layer("octant", patches).clip(min=0), "b f n c -> b f (n c)")
    frames = (apply_layer("grid", octants) + apply_layer("box", features.boxes)).clip(min=0)
    pooled = reduce(apply_layer("frame", frames).clip(min=0), "b f c -> b c", "mean")
    pairs = apply_layer("pair_hidden", apply_layer("pairs", features.pairs).clip(min=0))
    return apply_layer("output", (apply_layer("hidden", pooled) + pairs).clip(min=0))


def compute_log_odds(logits: Array) -> Array:
    """Return the (b, 4) log odds of the categories from the (b, 5) `logits` of `CLASSES`."""
    is_competitor = 1 - np.eye(len(CLASSES))[:-1]
    return logits[:, :-1] - logsumexp(logits[:, None], axis=2, b=is_competitor)


class Features(NamedTuple):
    """The features of b scans, each in k frames."""

    grids: Array  # (b, k, patches, 3 * PATCH_SIZE³): each voxel's unsigned normal
    boxes: Array  # (b, k, 9): the grid's center and log extents, and the up vector or zero
    pairs: Array  # (b, DISTANCE_BINS * ANGLE_BINS³)


def sample_oriented_points(points: Points) -> Array:
    """Return (POINT_COUNT, 6) evenly distributed positions and their unsigned normals.

    The (n, 3) `points` are in random order, with mean 0 and RMS radius 1. A sparse scan's repeat.
    """
    points = points[downsample_by_voxel(points, VOXEL_SIZE)[:POINT_COUNT]].astype(np.float32)
    # For so few points, a dense kernel finds the neighborhoods faster than a tree.
    kernel = cdist(points, points, "sqeuclidean").astype(np.float32)
    rank = min(NEIGHBOR_COUNT, len(points) - 1)
    squared_radius = np.median(np.sort(kernel[:32], axis=1)[:, rank]) + 1e-4
    np.maximum(np.subtract(squared_radius, kernel, out=kernel), 0, out=kernel)
    homogeneous = np.insert(points, 3, 1, axis=1)
    moments = kernel @ np.einsum("ni,nj->nij", homogeneous, homogeneous).reshape(-1, 16)
    moments = (moments / moments[:, -1:]).reshape(-1, 4, 4)
    covariances = moments[:, :3, :3] - moments[:, :3, 3:] * moments[:, 3:, :3]
    # A point with too few neighbors takes the normal of the whole scan.
    covariances += 1e-4 * (points.T @ points / len(points) + 0.01 * np.eye(3))
    normals = np.linalg.eigh(covariances)[1][..., 0]
    return np.resize(np.hstack([points, normals]), (POINT_COUNT, 6))


def compute_features(scans: Array, ups: Array, frame_count: int) -> Features:
    """Return features that do not change when a scan is rotated or mirrored with its up vector.

    `scans` holds (b, n, 6) oriented points, and `ups` their (b, 3) up vectors, or zero if unknown.
    """
    points, normals = scans[..., :3].mT.copy(), scans[..., 3:].mT.copy()
    frames = build_frames(points, normals, ups, frame_count)
    local = frames @ points[:, None]
    low, high = local.min(axis=-1, keepdims=True), local.max(axis=-1, keepdims=True)
    center, extents = (low + high) / 2, np.maximum(high - low, MIN_EXTENT)
    grids = voxelize_points((local - center) / extents + 0.5, abs(frames @ normals[:, None]))
    boxes = np.concatenate([center, np.log(extents), frames @ ups[:, None, :, None]], axis=2)
    return Features(grids, boxes[..., 0], compute_pair_histograms(points, normals))


def build_frames(points: Array, normals: Array, ups: Array, count: int) -> Array:
    """Return (b, count, 3, 3) orthogonal matrices for (b, 3, n) `points` and `normals`.

    Z is a dominant normal or, in half of the frames, the up vector if that is known. X follows the
    dominant normals in even frames, and the principal axis in odd ones.
    """
    z = normals[..., :count].mT
    for _ in range(2):  # mean shift; an odd power aligns the signs of the normals
        cosines = z @ normals
        z = normalize_vectors(cosines * np.square(np.square(cosines * cosines)) @ normals.mT)
    is_upright = ups.any(axis=1)[:, None] & (np.arange(count) % 4 < 2)
    z = np.where(is_upright[..., None], ups[:, None], z)
    u = normalize_vectors(np.cross(z, np.float32([0.31, 0.53, 0.79])))
    tangents = u + 1j * np.cross(z, u)
    principal = np.square(tangents @ points).sum(axis=2)
    dominant = np.sqrt(np.square(np.square(tangents @ normals)).sum(axis=2))
    dominant *= np.copysign(1, (dominant * principal.conj()).real)  # the longer of two axes
    angles = np.angle(np.where(np.arange(count) % 2, principal, dominant)) / 2
    tangents *= np.exp(-1j * angles)[..., None]
    frames = np.stack([tangents.real, tangents.imag, z], axis=2)
    local = frames @ points[:, None]
    signs = np.copysign(1, (local * local * local).sum(axis=3))
    signs[is_upright, 2] = 1
    return frames * signs[..., None]


def voxelize_points(points: Array, values: Array) -> Array:
    """Return `Features.grids` for (b, k, 3, n) `points` in [0, 1] and their `values`.

    A voxel holds the values of one of its points, so the sampling density has little effect.
    """
    voxel_count = GRID_SIZE**3
    voxels = np.arange(voxel_count).reshape((GRID_SIZE // PATCH_SIZE,) * 3 + (PATCH_SIZE,) * 3)
    voxels = rearrange(voxels, "x y z i j k -> (x i y j z k)")  # a patch's voxels are adjacent
    x, y, z = np.moveaxis((points * (GRID_SIZE - 1e-3)).astype(np.int32), 2, 0)
    grids: Array = np.zeros((*x.shape[:2], voxel_count, 3), np.float32)
    indices = 3 * voxels.take((x * GRID_SIZE + y) * GRID_SIZE + z)
    indices += np.arange(0, grids.size, 3 * voxel_count).reshape(*x.shape[:2], 1)
    for axis in range(3):
        grids.ravel()[axis:][indices] = values[:, :, axis]
    return grids.reshape(*x.shape[:2], -1, 3 * PATCH_SIZE**3)


def compute_pair_histograms(points: Array, normals: Array) -> Array:
    """Return histograms of the point pair features (Drost et al. 2010) of (b, 3, n) arrays."""
    batch_size, _, count = points.shape
    bin_count = DISTANCE_BINS * ANGLE_BINS**3
    indices = []
    for offset in PAIR_OFFSETS:
        differences = np.roll(points, offset, axis=2) - points
        other_normals = np.roll(normals, offset, axis=2)
        distances = np.sqrt(np.square(differences).sum(axis=1)) + 1e-6
        first, second = (
            abs((differences * n).sum(axis=1)) / distances for n in (normals, other_normals)
        )
        cosines = abs((normals * other_normals).sum(axis=1))
        bins = np.floor(np.minimum(distances / MAX_PAIR_DISTANCE, 0.999) * DISTANCE_BINS)
        for values in (np.sqrt(np.minimum(first, second)), np.maximum(first, second), cosines**2):
            bins = bins * ANGLE_BINS + np.floor(np.minimum(values, 0.999) * ANGLE_BINS)
        indices.append(bins.astype(int) + bin_count * np.arange(batch_size)[:, None])
    counts = np.bincount(np.ravel(indices), minlength=batch_size * bin_count)
    densities = counts.reshape(batch_size, -1) * bin_count / (count * len(indices))
    return np.sqrt(densities, dtype=np.float32)
