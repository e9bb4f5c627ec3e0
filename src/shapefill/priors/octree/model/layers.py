"""Graph convolution on an octree's leaves, and pooling between its depths."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from shapefill.models.unet_modules import zero_parameters
from shapefill.priors.octree.model.tree import EDGE_TYPE_COUNT, Edges, Octree


class NeighborMeans(torch.autograd.Function):
    """Maps (leaves, width) features to the (leaves * 7, width) means over each type of edge.

    Edges are symmetric, so the gradient is also a gather, which is several times faster than the
    scatter that autograd would use.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, edges: Edges) -> Tensor:
        ctx.edges = edges
        means = functional.embedding_bag(
            edges.group_members, features, edges.group_offsets, mode="mean"
        )
        table = torch.cat([features, means, torch.zeros_like(features[:1])])
        return table.index_select(0, edges.table_indices)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        edges, (gradient,) = ctx.edges, gradients
        input_gradient = functional.embedding_bag(
            edges.reverse_indices,
            gradient.contiguous(),
            edges.reverse_offsets,
            mode="sum",
            per_sample_weights=edges.reverse_weights.to(gradient.dtype),
        )
        return input_gradient, None


class GraphBlock(nn.Module):
    """A residual graph convolution, with one weight matrix for each type of edge."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolve = nn.Linear(EDGE_TYPE_COUNT * width, width)
        self.mix = zero_parameters(nn.Linear(width, width))

    def forward(self, features: Tensor, tree: Octree, bias: Tensor | float = 0.0) -> Tensor:
        means = NeighborMeans.apply(features, tree.edges).view(len(features), -1)
        return features + self.mix(functional.silu(self.convolve(means) + bias))


class Pool(nn.Module):
    """Maps features from a tree's leaves to its parent's."""

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        self.keep = nn.Linear(input_width, output_width)
        self.merge = nn.Linear(8 * input_width, output_width)

    def forward(self, features: Tensor, tree: Octree) -> Tensor:
        unsplit, children = features.split([len(tree.unsplit_indices), 8 * len(tree.split_indices)])
        merged = self.merge(children.reshape(-1, self.merge.in_features))
        order = torch.cat([tree.unsplit_indices, tree.split_indices]).argsort()
        return torch.cat([self.keep(unsplit), merged])[order]


class Unpool(nn.Module):
    """Maps features from the leaves of a tree's parent to its own."""

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        self.keep = nn.Linear(input_width, output_width)
        self.divide = nn.Linear(input_width, 8 * output_width)

    def forward(self, features: Tensor, tree: Octree) -> Tensor:
        children = self.divide(features[tree.split_indices]).view(-1, self.keep.out_features)
        return torch.cat([self.keep(features[tree.unsplit_indices]), children])
