"""An octree's leaves, as a graph whose edges join leaves that share a face, across depths."""

from dataclasses import dataclass
from functools import cached_property

import torch
from einops import rearrange, repeat
from torch import Tensor
from torch.nn import functional

from shapefill.priors.octree.model.box import FULL_DEPTH, Box

CORNERS = [[x, y, z] for x in (0, 1) for y in (0, 1) for z in (0, 1)]
EDGE_TYPE_COUNT = 7  # the six faces, in opposite pairs, then the self-loop


def group_children(grid: Tensor) -> Tensor:
    """Rearrange (2x, 2y, 2z, ...) to (x, y, z, 8, ...)."""
    return rearrange(grid, "(x i) (y j) (z k) ... -> x y z (i j k) ...", i=2, j=2, k=2)


def ungroup_children(blocks: Tensor) -> Tensor:
    """Rearrange (x, y, z, 8, ...) to (2x, 2y, 2z, ...)."""
    return rearrange(blocks, "x y z (i j k) ... -> (x i) (y j) (z k) ...", i=2, j=2, k=2)


def upsample_nearest(grid: Tensor, factor: int = 2) -> Tensor:
    """Repeat each cell of an (x, y, z) grid `factor` times along every axis."""
    return repeat(grid, "x y z -> (x i) (y j) (z k)", i=factor, j=factor, k=factor)


def gather_cells(grid: Tensor, cells: Tensor) -> Tensor:
    """Return the values of `grid` at the (..., 3) integer coordinates `cells`."""
    return grid[cells[..., 0], cells[..., 1], cells[..., 2]]


@dataclass(frozen=True, eq=False)
class Edges:
    """The adjacency of the leaves. A face with several neighbors refers to a group of them."""

    table_indices: Tensor  # (leaves * 7,) into a table of leaves, then group means, then zeros
    group_members: Tensor  # the concatenated leaf indices of the groups
    group_offsets: Tensor  # (groups,) into `group_members`
    reverse_indices: Tensor  # the concatenated outputs that each leaf contributes to
    reverse_weights: Tensor  # the leaf's weight in each of them
    reverse_offsets: Tensor  # (leaves,) into `reverse_indices`


@dataclass(frozen=True, eq=False)
class Octree:
    """The unsplit leaves of `parent` come first, then the eight children of each split one."""

    depth: int
    corners: Tensor  # (leaves, 3) in cells of `depth`
    sizes: Tensor  # (leaves,) in cells of `depth`
    leaf_indices: Tensor  # (x, y, z) the leaf that contains each cell of `depth`
    parent: Octree | None
    unsplit_indices: Tensor  # into the parent's leaves
    split_indices: Tensor  # into the parent's leaves

    @classmethod
    def from_splits(cls, splits: Tensor, box: Box) -> Octree:
        """Return the tree, of the latent depth, that a boolean (x, y, z) split grid defines."""
        ones = splits.new_ones(box.get_grid_shape(FULL_DEPTH), dtype=torch.long)
        corners, leaves = ones.nonzero(), torch.arange(ones.numel(), device=splits.device)
        tree = cls(FULL_DEPTH, corners, ones.flatten(), leaves.view_as(ones), None, leaves, leaves)
        tree = tree.split_leaves(group_children(splits).any(3).flatten())
        return tree.split_leaves(gather_cells(splits, tree.corners))

    def split_leaves(self, mask: Tensor) -> Octree:
        """Return the next depth: the deepest leaves are split where the (leaves,) `mask` is set."""
        mask = mask & (self.sizes == 1)
        unsplit, split = (~mask).nonzero()[:, 0], mask.nonzero()[:, 0]
        children = (2 * self.corners[split, None] + split.new_tensor(CORNERS)).flatten(0, 1)
        indices = upsample_nearest(((~mask).cumsum(0) - 1)[self.leaf_indices])
        indices[children.unbind(1)] = len(unsplit) + torch.arange(len(children), device=mask.device)
        corners = torch.cat([2 * self.corners[unsplit], children])
        sizes = functional.pad(2 * self.sizes[unsplit], (0, len(children)), value=1)
        return Octree(self.depth + 1, corners, sizes, indices, self, unsplit, split)

    @property
    def depth_features(self) -> Tensor:
        """(leaves, 2) whether each leaf is at least one, and at least two, levels above `depth`."""
        return torch.stack([self.sizes > 1, self.sizes > 2], 1).float()

    @cached_property
    def edges(self) -> Edges:
        leaves = torch.arange(len(self.sizes), device=self.sizes.device)
        padded = functional.pad(self.leaf_indices, (1,) * 6, value=-1)
        target_lists, source_lists = [EDGE_TYPE_COUNT * leaves + 6], [leaves]
        for face in range(6):
            adjacent_cells = self.corners + 1
            adjacent_cells[:, face // 2] += self.sizes if face % 2 else -1
            neighbors = gather_cells(padded, adjacent_cells)
            # A leaf finds neighbors of its own size or larger; larger ones get the reverse edge.
            linked = ((neighbors >= 0) & (self.sizes[neighbors] >= self.sizes)).nonzero()[:, 0]
            smaller = linked[self.sizes[neighbors[linked]] > self.sizes[linked]]
            target_lists += [
                EDGE_TYPE_COUNT * linked + face,
                EDGE_TYPE_COUNT * neighbors[smaller] + (face ^ 1),
            ]
            source_lists += [neighbors[linked], smaller]
        targets, order = torch.cat(target_lists).int().sort(stable=True)
        sources, types = torch.cat(source_lists)[order], targets % EDGE_TYPE_COUNT
        counts = torch.bincount(targets, minlength=EDGE_TYPE_COUNT * len(leaves))
        reverse = EDGE_TYPE_COUNT * sources + torch.where(types < 6, types ^ 1, types)
        group_sizes, is_single = counts[counts > 1], counts[targets] == 1
        indices = torch.full_like(counts, len(leaves) + len(group_sizes))
        indices[counts > 1] = len(leaves) + torch.arange(len(group_sizes), device=leaves.device)
        indices[targets[is_single]] = sources[is_single]
        return Edges(
            table_indices=indices,
            group_members=sources[~is_single],
            group_offsets=group_sizes.cumsum(0) - group_sizes,
            reverse_indices=reverse,
            reverse_weights=1 / counts[reverse],
            reverse_offsets=(counts.cumsum(0) - counts)[::EDGE_TYPE_COUNT].clone(),
        )
