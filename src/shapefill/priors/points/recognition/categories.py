"""The category of a scan, by the shipped classifier, and the category of a shipped prior."""

import zlib
from functools import cache
from importlib.resources import files

import numpy as np
from scipy.special import logsumexp

from shapefill.completion.preprocessing import NormalizedCloud
from shapefill.geometry.arrays import Array
from shapefill.priors.points.config import PointsPrior
from shapefill.priors.points.recognition.features import compute_features, sample_oriented_points
from shapefill.priors.points.recognition.network import CLASSES, compute_logits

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
    features = compute_features(sample_oriented_points(cloud.even)[None], up, FRAME_COUNT)
    log_odds = compute_log_odds(compute_logits(load_weights(), features))[0]
    log_odds *= min(len(cloud.points) / MIN_RELIABLE_POINTS, 1)
    return dict(zip(CLASSES[:-1], log_odds.tolist(), strict=True))


def compute_log_odds(logits: Array) -> Array:
    """Return the (b, 4) log odds of the categories from the (b, 5) `logits` of `CLASSES`."""
    is_competitor = 1 - np.eye(len(CLASSES))[:-1]
    return logits[:, :-1] - logsumexp(logits[:, None], axis=2, b=is_competitor)
