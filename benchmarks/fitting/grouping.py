"""Fit the classifier of `scene/grouping.py` on simulated clutter.

Usage: python benchmarks fitting.grouping PACKS_DIRECTORY

Each stage collects the pairs that the previous stage's classifier meets while it merges regions.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from fitting.grouping_data import simulate_graph
from numpy.random import Generator
from torch import nn

from shapefill.geometry.arrays import Array
from shapefill.scene.grouping import CLASSIFIER_PATH, SurfaceGraph, classify_pairs, merge_regions
from shapefill.training.mesh_packs import read_mesh_pack

STAGE_ENDS = (60, 400, 1200)  # in frames
WIDTHS, EPOCH_COUNT, BATCH_SIZE = (128, 64), 20, 512
MAX_IMPURITY_SIZE = 25  # voxels; a wrong merge of a larger region is prevented
FULL_WEIGHT_SIZE = 200  # voxels; a smaller region matters less


def collect_pairs(
    graph: SurfaceGraph, labels: Array, layers: list[Array] | None, rng: Generator
) -> Array:
    """Return a row for each sampled pair: its weight, whether it is one object, its features."""
    rows = []

    def score_pairs(regions: Array, pairs: Array, features: Array) -> Array:
        counts = np.zeros((regions.max() + 1, labels.max() + 1))
        np.add.at(counts, (regions, labels), 1)
        (first, second), sizes = counts.argmax(axis=1)[pairs], counts.sum(axis=1)[pairs[0]]
        is_same = (first == second) & (first > 0)
        log_odds = classify_pairs(features, layers) if layers else rng.uniform(-6, 4, len(sizes))
        weights = np.minimum(sizes / FULL_WEIGHT_SIZE, 2) ** 0.7
        rates = weights * np.where(is_same == (log_odds > 0), 0.5, 2)
        rates[np.abs(log_odds) > 4] /= 2
        rates = np.minimum(rates, 1)
        is_sampled = rng.random(len(rates)) < rates
        rows.append(np.column_stack([weights / rates, is_same, features])[is_sampled])
        is_allowed = is_same | (sizes < MAX_IMPURITY_SIZE * bool(layers))
        return np.where(is_allowed, log_odds, -np.inf)

    merge_regions(graph, score_pairs)
    if not rows:
        return np.empty((0, 0), np.float32)
    table = np.vstack(rows).astype(np.float32)
    return table[np.unique(table[:, 2:40].sum(axis=1), return_index=True)[1]]  # once for all rounds


def fit_classifier(table: Array) -> list[Array]:
    """Return the layers of a perceptron, with the standardization folded into the first."""
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    weights, targets, features = (torch.tensor(a) for a in np.split(table, [1, 2], axis=1))
    mean, deviation = features.mean(0), features.std(0)
    features = (features - mean) / deviation
    linears = list(map(nn.Linear, (len(mean), *WIDTHS), (*WIDTHS, 1), strict=True))
    network = nn.Sequential(*(module for layer in linears for module in (layer, nn.ReLU())))[:-1]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.2, fused=True)
    step_count = EPOCH_COUNT * len(table) // BATCH_SIZE
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.004, step_count)
    for batch in torch.randint(len(table), (step_count, BATCH_SIZE)):
        inputs = features[batch] + 0.08 * torch.randn(BATCH_SIZE, len(mean))
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(
            network(inputs), targets[batch], weights[batch]
        ).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        linears[0].weight /= deviation
        linears[0].bias -= linears[0].weight @ mean
        return [torch.vstack([layer.weight.T, layer.bias]).numpy() for layer in linears]


def main(directory: Path) -> None:
    meshes = [mesh for path in sorted(directory.glob("*.npz")) for mesh in read_mesh_pack(path)]
    layers, tables = None, list[Array]()
    for end in STAGE_ENDS:
        for seed in range(len(tables), end):
            graph, labels = simulate_graph(meshes, np.random.default_rng(seed))
            tables.append(collect_pairs(graph, labels, layers, np.random.default_rng(seed)))
        layers = fit_classifier(np.vstack([table for table in tables if len(table)]))
        np.savez(CLASSIFIER_PATH, *layers)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
