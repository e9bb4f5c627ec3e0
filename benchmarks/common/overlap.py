"""The overlap of two closed meshes."""

import numpy as np
import trimesh

QUERY_COUNT = 40_000


def compute_iou(first: trimesh.Trimesh, second: trimesh.Trimesh) -> float:
    """Return the intersection over the union, from random points in the box around both."""
    corners = np.vstack([first.bounds, second.bounds])
    points = np.random.default_rng(0).uniform(corners.min(0), corners.max(0), (QUERY_COUNT, 3))
    masks = [first.contains(points), second.contains(points)]
    return float(np.all(masks, axis=0).sum() / max(np.any(masks, axis=0).sum(), 1))
