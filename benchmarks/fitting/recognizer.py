"""Train the category classifier, and print its validation figures at several thresholds.

    python benchmarks fitting.recognizer DATA/train OUTPUT.npz

The defaults are the recipe of priors/shipped/category-classifier.npz.
"""

from pathlib import Path

import cyclopts
import numpy as np
import torch
from fitting.recognizer_data import LabeledShape, read_labeled_shapes, simulate_scans
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from shapefill.geometry.arrays import Array
from shapefill.priors.points.categories import (
    CLASSES,
    FRAME_COUNT,
    POINT_COUNT,
    Features,
    compute_features,
    compute_log_odds,
    compute_logits,
    sample_oriented_points,
)
from shapefill.training.muon import Muon

BATCH_SIZE, TRAINING_FRAME_COUNT = 128, 4
LEARNING_RATE, WEIGHT_DECAY, WARMUP_STEPS, DECAY_FRACTION = 5e-3, 0.1, 20, 0.7
UPRIGHT_PROBABILITY = 0.4
OTHER = CLASSES.index("other")
LAYER_SHAPES = {  # (inputs, outputs)
    "patch": (81, 24),
    "octant": (192, 56),
    "grid": (448, 128),
    "box": (9, 128),
    "frame": (128, 128),
    "pairs": (448, 64),
    "pair_hidden": (64, 128),
    "hidden": (128, 128),
    "output": (128, len(CLASSES)),
}


def build_examples(shapes: list[LabeledShape], count: int, seed: int) -> tuple[Array, Array]:
    """Return about `count` scans as (n, POINT_COUNT, 6) oriented points, and their classes."""
    scans, labels = [], []
    for index, _, points in simulate_scans(shapes, count, np.random.default_rng(seed)):
        points = points - points.mean(axis=0)
        points /= np.sqrt(np.square(points).sum(axis=1).mean())
        scans.append(sample_oriented_points(points).astype(np.float16))
        labels.append(CLASSES.index(shapes[index].category))
    return np.stack(scans), np.array(labels)


def augment_scans(scans: Array, rng: Generator) -> Features:
    """Shuffle, stretch and tilt the points. The normals stay, which perturbs the frames."""
    count = len(scans)
    scans = torch.from_numpy(scans)[:, rng.permutation(POINT_COUNT)].float().numpy()
    matrices = Rotation.from_rotvec(rng.normal(0, 0.03, (count, 3))).as_matrix()
    matrices *= np.exp(rng.normal(0, 0.04, (count, 1, 3)))
    scans[..., :3] = scans[..., :3] @ matrices.astype(np.float32)
    ups = np.float32([0, 0, 1]) * (rng.random((count, 1)) < UPRIGHT_PROBABILITY)
    return Features(*map(torch.from_numpy, compute_features(scans, ups, TRAINING_FRAME_COUNT)))


def train_network(scans: Array, labels: Array, step_count: int) -> dict[str, Array]:
    """Return the float16 weights after `step_count` batches."""
    torch.manual_seed(0)
    rng, weights = np.random.default_rng(0), {}
    for name, (input_count, output_count) in LAYER_SHAPES.items():
        gain = 3 if name == "patch" else 1  # most voxels are empty
        weights[f"{name}.weight"] = torch.randn(input_count, output_count) * gain / input_count**0.5
        weights[f"{name}.bias"] = torch.zeros(output_count)
    matrices, others = [], []
    for weight in weights.values():
        is_hidden_matrix = weight.ndim == 2 and min(weight.shape) > 16
        (matrices if is_hidden_matrix else others).append(weight.requires_grad_())
    optimizers = [Muon(matrices, WEIGHT_DECAY), torch.optim.Adam(others, fused=True)]
    epochs = range(1 + step_count * BATCH_SIZE // len(scans))
    order = np.concatenate([rng.permutation(len(scans)) for _ in epochs])
    for step in range(step_count):
        indices = order[step * BATCH_SIZE :][:BATCH_SIZE]
        logits = compute_logits(weights, augment_scans(scans[indices], rng))
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels[indices]))
        loss.backward()
        factor = min(1, (step + 1) / WARMUP_STEPS, (1 - step / step_count) / DECAY_FRACTION)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * factor
            optimizer.step()
            optimizer.zero_grad()
        if step % 250 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return {name: weight.detach().half().numpy() for name, weight in weights.items()}


def predict_log_odds(weights: dict[str, Array], scans: Array, is_upright: bool) -> Array:
    """Return the (n, 4) log odds of the categories."""
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    logits = []
    for batch in np.array_split(scans.astype(np.float32), 1 + len(scans) // 32):
        ups = np.tile(np.float32([0, 0, is_upright]), (len(batch), 1))
        logits.append(compute_logits(weights, compute_features(batch, ups, FRAME_COUNT)))
    return compute_log_odds(np.concatenate(logits))


def print_rates(log_odds: Array, labels: Array) -> None:
    """Print the fractions above each threshold, from which categories.py takes its own."""
    is_own = labels[:, None] == np.arange(OTHER)
    print("log odds   own category   other objects, best category   each wrong category")
    for threshold in np.arange(-7, 4.1, 0.5):
        is_above = log_odds > threshold
        own, foreign = is_above[is_own].mean(), is_above[labels == OTHER].any(axis=1).mean()
        print(f"{threshold:8.1f} {own:14.1%} {foreign:30.1%} {is_above[~is_own].mean():21.1%}")


def main(directory: Path, output: Path, scan_count: int = 70_000, step_count: int = 5000) -> None:
    """Train on the shapes under `directory`, and write the weights to `output`."""
    shapes = read_labeled_shapes(directory)
    training = build_examples([s for s in shapes if not s.is_validation], scan_count, seed=0)
    weights = train_network(*training, step_count)
    np.savez_compressed(output, **weights)
    scans, labels = build_examples([s for s in shapes if s.is_validation], 4000, seed=1)
    for is_upright in (True, False):
        print("With `up`:" if is_upright else "Without `up`:")
        print_rates(predict_log_odds(weights, scans, is_upright), labels)


if __name__ == "__main__":
    cyclopts.run(main)
