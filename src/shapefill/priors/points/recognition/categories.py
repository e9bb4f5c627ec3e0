"""The category of a scan, by the shipped classifier, and the category of a shipped prior."""

import zlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from einops import rearrange, reduce
from scipy.special import logsumexp

from shapefill.completion.preprocessing import NormalizedCloud
from shapefill.geometry.arrays import Array
from shapefill.priors.points.config import PointsPrior
from shapefill.priors.points.recognition.features import (
    Features,
    compute_features,
    sample_oriented_points,
)
from shapefill.registration.search import RegistrationHints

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


def describe_category_mismatch(log_odds: float | None, hints: RegistrationHints) -> str | None:
    """Return why the classifier's `log_odds`, if any, rule out the prior's category, or None."""
    hint = "pose" if hints.initial_pose is not None else "up" if hints.upright else "no hint"
    if log_odds is None or log_odds >= REJECTION_LOG_ODDS[hint]:
        return None
    advice = " (if it is, `up` makes the test more reliable)" if hint == "no hint" else ""
    return f"its shape is not of that category{advice}"
