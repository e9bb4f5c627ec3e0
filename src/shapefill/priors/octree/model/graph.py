"""An octree's leaves as a graph, whose edges join leaves that share a face, and its layers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from einops import rearrange
from scipy.sparse import csr_array

from shapefill.geometry.arrays import Array
from shapefill.models.devices import DeviceArray, get_namespace
from shapefill.models.kernels import apply_linear, apply_silu, multiply_sparse
from shapefill.models.network import Specs, Weights, specify_linear
from shapefill.priors.octree.model.box import FULL_DEPTH, Box

CORNERS = np.array(list(np.ndindex(2, 2, 2)))
EDGE_TYPE_COUNT = 7  # the six faces, in opposite pairs, then the self-loop


def group_children(grid: DeviceArray) -> DeviceArray:
    """Rearrange (2x, 2y, 2z, ...) to (x, y, z, 8, ...)."""
    return rearrange(grid, "(x i) (y j) (z k) ... -> x y z (i j k) ...", i=2, j=2, k=2)


def ungroup_children(blocks: DeviceArray) -> DeviceArray:
    """Rearrange (x, y, z, 8, ...) to (2x, 2y, 2z, ...)."""
    return rearrange(blocks, "x y z (i j k) ... -> (x i) (y j) (z k) ...", i=2, j=2, k=2)


def upsample_nearest(grid: Array) -> Array:
    """Repeat each cell of an (x, y, z) grid twice along every axis."""
    return grid.repeat(2, 2).repeat(2, 1).repeat(2, 0)


def gather_cells(grid: Array, cells: Array) -> Array:
    """Return the values of `grid` at the (..., 3) integer coordinates `cells`."""
    return grid[cells[..., 0], cells[..., 1], cells[..., 2]]


@dataclass(frozen=True, eq=False)
class Octree:
    """The unsplit leaves of `parent` come first, then the eight children of each split one."""

    depth: int
    corners: Array  # (leaves, 3) in cells of `depth`
    sizes: Array  # (leaves,) in cells of `depth`
    leaf_indices: Array  # (x, y, z) the leaf that contains each cell of `depth`
    parent: Octree | None
    unsplit_indices: Array  # into the parent's leaves
    split_indices: Array  # into the parent's leaves

    @classmethod
    def from_splits(cls, splits: Array, box: Box) -> Octree:
        """Return the tree, of the latent depth, that a boolean (x, y, z) split grid defines."""
        ones = np.ones(box.get_grid_shape(FULL_DEPTH), int)
        corners, leaves = np.argwhere(ones), np.arange(ones.size)
        indices = leaves.reshape(ones.shape)
        tree = cls(FULL_DEPTH, corners, ones.flatten(), indices, None, leaves, leaves)
        tree = tree.split_leaves(group_children(splits).any(3).flatten())
        return tree.split_leaves(gather_cells(splits, tree.corners))

    def split_leaves(self, mask: Array) -> Octree:
        """Return the next depth: the deepest leaves are split where the (leaves,) `mask` is set."""
        mask = mask & (self.sizes == 1)
        unsplit, split = np.flatnonzero(~mask), np.flatnonzero(mask)
        children = (2 * self.corners[split, None] + CORNERS).reshape(-1, 3)
        indices = upsample_nearest(((~mask).cumsum() - 1)[self.leaf_indices])
        indices[*children.T] = len(unsplit) + np.arange(len(children))
        corners = np.concatenate([2 * self.corners[unsplit], children])
        sizes = np.pad(2 * self.sizes[unsplit], (0, len(children)), constant_values=1)
        return Octree(self.depth + 1, corners, sizes, indices, self, unsplit, split)

    @property
    def depth_features(self) -> Array:
        """(leaves, 2) whether each leaf is at least one, and at least two, levels above `depth`."""
        return np.stack([self.sizes > 1, self.sizes > 2], 1, dtype=np.float32)

    @cached_property
    def adjacency(self) -> tuple[csr_array, Array]:
        """A matrix that averages groups of leaves, and (leaves * 7,) indices of the neighbors.

        An index beyond the leaves is that of a group: a face with several neighbors, or none.
        """
        leaves = np.arange(len(self.sizes))
        padded = np.pad(self.leaf_indices, 1, constant_values=-1)
        target_lists, source_lists = [EDGE_TYPE_COUNT * leaves + 6], [leaves]
        for face in range(6):
            adjacent_cells = self.corners + 1
            adjacent_cells[:, face // 2] += self.sizes if face % 2 else -1
            neighbors = gather_cells(padded, adjacent_cells)
            # A leaf finds neighbors of its own size or larger; larger ones get the reverse edge.
            linked = np.flatnonzero((neighbors >= 0) & (self.sizes[neighbors] >= self.sizes))
            smaller = linked[self.sizes[neighbors[linked]] > self.sizes[linked]]
            target_lists += [
                EDGE_TYPE_COUNT * linked + face,
                EDGE_TYPE_COUNT * neighbors[smaller] + (face ^ 1),
            ]
            source_lists += [neighbors[linked], smaller]
        targets, sources = np.concatenate(target_lists), np.concatenate(source_lists)
        weights = (1 / np.bincount(targets)[targets]).astype(np.float32)
        matrix = csr_array((weights, (targets, sources)))
        groups = np.flatnonzero(np.diff(matrix.indptr) != 1)
        indices = matrix.indices[matrix.indptr[:-1]].astype(int)
        indices[groups] = len(leaves) + np.arange(len(groups))
        return matrix[groups], indices


def specify_graph_block(width: int) -> Specs:
    convolve = specify_linear(EDGE_TYPE_COUNT * width, width)
    return {"convolve": convolve, "mix": specify_linear(width, width, 0)}


def compute_neighbor_means(features: DeviceArray, tree: Octree) -> DeviceArray:
    """Map (leaves, width) `features` to their (leaves, 7 * width) means over each type of edge."""
    xp, (groups, indices) = get_namespace(features.device), tree.adjacency
    table = xp.concat([features, multiply_sparse(features, groups)])
    means = xp.take(table, xp.asarray(indices, device=features.device), axis=0)
    return means.reshape(len(features), -1)


def apply_graph_block(
    features: DeviceArray, block: Weights, tree: Octree, bias: DeviceArray | float = 0.0
) -> DeviceArray:
    """Apply a residual graph convolution, with one weight matrix for each type of edge."""
    means = compute_neighbor_means(features, tree)
    layer = {"weight": block["convolve"]["weight"], "bias": block["convolve"]["bias"] + bias}
    return features + apply_linear(apply_silu(apply_linear(means, layer)), block["mix"])


def specify_pool(inputs: int, outputs: int) -> Specs:
    return {"keep": specify_linear(inputs, outputs), "merge": specify_linear(8 * inputs, outputs)}


def pool_leaves(features: DeviceArray, layer: Weights, tree: Octree) -> DeviceArray:
    """Map features from a tree's leaves to its parent's."""
    count, width = len(tree.unsplit_indices), features.shape[1]
    kept = apply_linear(features[:count], layer["keep"])
    merged = apply_linear(features[count:].reshape(-1, 8 * width), layer["merge"])
    order = np.concatenate([tree.unsplit_indices, tree.split_indices]).argsort()
    return get_namespace(features.device).concat([kept, merged])[order]


def specify_unpool(inputs: int, outputs: int) -> Specs:
    return {"keep": specify_linear(inputs, outputs), "divide": specify_linear(inputs, 8 * outputs)}


def unpool_leaves(features: DeviceArray, layer: Weights, tree: Octree) -> DeviceArray:
    """Map features from the leaves of a tree's parent to its own."""
    kept = apply_linear(features[tree.unsplit_indices], layer["keep"])
    children = apply_linear(features[tree.split_indices], layer["divide"])
    return get_namespace(features.device).concat([kept, children.reshape(-1, kept.shape[1])])
