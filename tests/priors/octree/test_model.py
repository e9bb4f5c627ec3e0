"""The octree's graph, its VAE and ZODIAC's samplers, without trained weights."""

import numpy as np
import pytest
from scipy.special import softmax

from shapefill.diffusion.schedule import compute_scales
from shapefill.priors.octree.model import samplers
from shapefill.priors.octree.model.box import Box, compute_scan_features
from shapefill.priors.octree.model.graph import (
    Octree,
    compute_neighbor_means,
    group_children,
    ungroup_children,
)
from shapefill.priors.octree.model.networks import OctreeNetworks
from shapefill.priors.octree.model.vae import (
    DecodedSdf,
    decode_latents,
    encode_sdf,
    mask_surface_leaves,
)

BOX = Box((4, 4, 8), 64.0)


def make_generator(seed=0):
    return np.random.default_rng(seed)


@pytest.fixture
def tree():
    return Octree.from_splits(make_generator().random(BOX.sides) < 0.12, BOX)


def test_leaves_tile_the_box_at_three_depths(tree):
    assert set(tree.sizes.tolist()) == {1, 2, 4}
    assert np.array_equal(np.bincount(tree.leaf_indices.flatten()), tree.sizes**3)


def test_ungroup_children_inverts_group_children():
    grid = np.arange(4 * 6 * 8).reshape(4, 6, 8)
    assert group_children(grid)[1, 2, 3, 0b101] == grid[3, 4, 7]
    assert np.array_equal(ungroup_children(group_children(grid)), grid)


def test_graph_convolution_averages_the_leaves_across_each_face(tree):
    features = make_generator().random((len(tree.sizes), 2), np.float32)
    means = compute_neighbor_means(features, tree).reshape(-1, 7, 2)
    low, high = tree.corners, tree.corners + tree.sizes[:, None]
    overlap = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
    for face in range(6):
        axis = face // 2
        face_planes, opposite_planes = (high, low) if face % 2 else (low, high)
        touching = (face_planes[:, None, axis] == opposite_planes[:, axis]) & (
            (overlap > 0).sum(2) == 2
        )
        expected = touching @ features / touching.sum(1, keepdims=True).clip(min=1)
        np.testing.assert_allclose(means[:, face], expected, atol=1e-6)
    np.testing.assert_allclose(means[:, 6], features)


def test_decoded_sdf_reproduces_a_plane_and_is_continuous(tree):
    slope, sizes = np.array([0.3, -0.2, 0.1]), tree.sizes[:, None]
    exact = np.concatenate([(tree.corners + sizes / 2) @ slope[:, None], sizes * slope], 1)
    positions = make_generator().random((500, 3)) * tree.leaf_indices.shape
    actual = DecodedSdf(tree, exact, []).evaluate_points(positions)
    np.testing.assert_allclose(actual, positions @ slope, atol=1e-5)

    random_sdf = DecodedSdf(tree, make_generator().normal(size=exact.shape), [])
    faces = positions.round()
    above, below = (random_sdf.evaluate_points(faces + offset) for offset in (1e-4, -1e-4))
    assert abs(above - below).max() < 0.01


@pytest.mark.parametrize("depth", [6, 7, 8])
def test_the_output_depth_is_a_setting(tree, depth):
    sides = zip(BOX.sides, BOX.get_grid_shape(depth + 1), strict=True)
    axes = [np.linspace(-n, n, side) for n, side in sides]
    sdf = (np.linalg.norm(np.meshgrid(*axes, indexing="ij"), axis=0) - 3).clip(-1, 1)
    networks = OctreeNetworks(BOX.sides, BOX.length, [1], (8, 8, 32), 0, depth, 8, 8)
    networks.load_weights(networks.sample_weights(make_generator()), "cpu")
    latents = encode_sdf(networks.weights["vae"], tree, sdf)[0]
    decoded = decode_latents(networks.weights["vae"], tree, latents, sdf)
    assert latents.shape == (len(tree.sizes), 3)
    assert (decoded.tree.depth, len(decoded.split_logits)) == (depth, depth - 6)
    assert decoded.evaluate_grid().shape == sdf.shape
    if depth == 7:
        assert (
            len(decoded.tree.split_indices)
            == (mask_surface_leaves(tree, sdf) & (tree.sizes == 1)).sum()
        )


def test_scan_features_encode_offsets_independently_of_density():
    point = np.array([[0.75, 0.5, 1.25]])
    features = compute_scan_features(np.concatenate([point, [[99, 0, 0]]]), BOX)
    assert np.count_nonzero(features[..., 0]) == 1
    np.testing.assert_allclose(features[2, 2, 4, 0b001], [1, 0.75, 0, -0.75])

    sheet = np.random.default_rng(0).uniform(-4, 4, (20_000, 3)) * [1, 1, 0.02]
    sparse, dense = (compute_scan_features(sheet[:n], BOX)[..., 0].sum() for n in (500, 20_000))
    assert dense == pytest.approx(sparse, rel=0.15)


def build_two_shape_denoiser(shapes):
    """Return the exact posterior mean of a prior over two equally likely grids."""

    def denoise(noisy, t):
        alpha, sigma = compute_scales(t)
        return softmax(shapes @ noisy * alpha / sigma**2) @ shapes

    return denoise


@pytest.mark.parametrize("method", samplers.BLENDED_METHODS)
def test_blending_samples_the_shape_that_contains_the_scan(method):
    first = np.arange(400) % 2 == 0
    denoise = build_two_shape_denoiser(np.stack([2.0 * first - 1, 1 - 2.0 * first]))
    observed = first & (np.arange(400) < 300)
    for seed in range(3):
        actual = samplers.sample_splits(denoise, observed, 200, make_generator(seed), method)
        assert np.array_equal(actual, first)


def test_unblended_sampling_yields_both_shapes():
    first = np.arange(40) % 2 == 0
    denoise = build_two_shape_denoiser(np.stack([2.0 * first - 1, 1 - 2.0 * first]))
    samples = [
        samplers.sample_splits(denoise, first, 24, make_generator(seed), "tp-odiac")
        for seed in range(40)
    ]
    assert all(np.array_equal(grid, first) or np.array_equal(grid, ~first) for grid in samples)
    assert 12 <= sum(np.array_equal(grid, first) for grid in samples) <= 28
