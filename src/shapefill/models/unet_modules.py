"""A 3D UNet with three resolution levels and attention at the coarsest."""

import math
from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

SIDE = 16
HEAD_WIDTH = 32
MIN_FUSED_TOKENS = 256  # with fewer, plain matrix products train faster on a CPU


def space_to_depth(grid: Tensor) -> Tensor:
    """Map (batch, c, 2x, 2y, 2z) to (batch, 8c, x, y, z): each 2³ block becomes channels."""
    return rearrange(grid, "b c (x i) (y j) (z k) -> b (c i j k) x y z", i=2, j=2, k=2)


def depth_to_space(grid: Tensor) -> Tensor:
    """Invert `space_to_depth`."""
    return rearrange(grid, "b (c i j k) x y z -> b c (x i) (y j) (z k)", i=2, j=2, k=2)


def merge_blocks(cells: Tensor) -> Tensor:
    """Map channels-last (batch, 2x, 2y, 2z, c) to (batch, x, y, z, 8c)."""
    return rearrange(cells, "b (x i) (y j) (z k) c -> b x y z (i j k c)", i=2, j=2, k=2)


def split_blocks(cells: Tensor) -> Tensor:
    """Invert `merge_blocks`."""
    return rearrange(cells, "b x y z (i j k c) -> b (x i) (y j) (z k) c", i=2, j=2, k=2)


def zero_parameters[Layer: nn.Module](layer: Layer) -> Layer:
    """Return `layer` with zero weights, so that its residual branch starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def apply_convolution(layer: nn.Conv3d, cells: Tensor) -> Tensor:
    """Apply `layer` to channels-last (batch, x, y, z, width) `cells`.

    By default torch selects a kernel several times slower for a 1³ convolution, and in float32 for
    a batch of one.
    """
    if layer.kernel_size[0] == 1:
        return functional.linear(cells, layer.weight.flatten(1), layer.bias)
    grid = cells.movedim(4, 1)
    is_cpu_float32 = grid.is_cpu and not torch.is_autocast_enabled("cpu")
    if is_cpu_float32 and torch.backends.mkldnn.is_available():
        padding = stride = dilation = (1, 1, 1)
        grid = torch.mkldnn_convolution(
            grid, layer.weight, layer.bias, padding, stride, dilation, groups=1
        )
    else:
        grid = layer(grid)
    return grid.movedim(1, 4)


class ConvBlock(nn.Module):
    """A residual block of one or two 3³ convolutions, on (batch, x, y, z, width)."""

    def __init__(self, width: int, embedding_width: int, convolution_count: int = 2) -> None:
        super().__init__()
        self.shift = nn.Linear(embedding_width, width)
        self.first = nn.Conv3d(width, width, 3, padding=1)
        kernel_size = 3 if convolution_count == 2 else 1
        second = nn.Conv3d(width, width, kernel_size, padding=kernel_size // 2)
        self.second = zero_parameters(second)
        for weight in (self.first.weight, second.weight):
            weight.data = weight.data.contiguous(memory_format=torch.channels_last_3d)

    def forward(self, cells: Tensor, embedding: Tensor) -> Tensor:
        shifted = cells + self.shift(embedding)[:, None, None, None]
        hidden = functional.silu(apply_convolution(self.first, shifted))
        return cells + apply_convolution(self.second, hidden)


class AttentionBlock(nn.Module):
    """A transformer block on (batch, tokens, width)."""

    def __init__(self, width: int, embedding_width: int) -> None:
        super().__init__()
        self.shift = nn.Linear(embedding_width, width)
        self.norm_attention = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.merge = zero_parameters(nn.Linear(width, width))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 3 * width),
            nn.SiLU(),
            zero_parameters(nn.Linear(3 * width, width)),
        )

    def forward(self, tokens: Tensor, embedding: Tensor) -> Tensor:
        tokens = tokens + self.shift(embedding)[:, None]
        heads = self.query_key_value(self.norm_attention(tokens)).unflatten(2, (3, -1, HEAD_WIDTH))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        if tokens.shape[1] >= MIN_FUSED_TOKENS:
            attended = functional.scaled_dot_product_attention(query, key, value)
        else:
            attended = (query @ key.mT * HEAD_WIDTH**-0.5).softmax(-1) @ value
        tokens = tokens + self.merge(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


def pool_embedding(embedding: Tensor, sides: Sequence[int], cells: Tensor) -> Tensor:
    """Return the position `embedding` of a grid with `sides`, averaged onto that of `cells`."""
    x, y, z = cells.shape[1:4]
    blocks = embedding.view(x, sides[0] // x, y, sides[1] // y, z, sides[2] // z, -1)
    return blocks.mean((1, 3, 5))


class GridUNet(nn.Module):
    """Maps (batch, inputs, *sides) and (batch, conditions) to (batch, outputs, *sides).

    `widths` are the channel counts at full, half and quarter resolution; the last is a multiple of
    `HEAD_WIDTH`. `blocks` is the number of attention blocks. `sides` are multiples of 4.
    An input may also be smaller than `sides` by an integer factor.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        conditions: int,
        widths: Sequence[int],
        blocks: int,
        sides: tuple[int, ...] = (SIDE,) * 3,
    ) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.sides = sides
        self.embed = nn.Sequential(
            nn.Linear(conditions, middle), nn.SiLU(), nn.Linear(middle, middle), nn.SiLU()
        )
        self.stem = nn.Linear(inputs, fine)
        self.encode_fine = ConvBlock(fine, middle, convolution_count=1)
        self.down_fine = nn.Linear(8 * fine, middle)
        self.middle_position = nn.Parameter(0.02 * torch.randn(*[n // 2 for n in sides], middle))
        self.encode_middle = ConvBlock(middle, middle, convolution_count=1)
        self.down_middle = nn.Linear(8 * middle, coarse)
        self.coarse_position = nn.Parameter(0.2 * torch.randn(math.prod(sides) // 64, 1, coarse))
        self.attention = nn.ModuleList(AttentionBlock(coarse, middle) for _ in range(blocks))
        self.norm_coarse = nn.LayerNorm(coarse)
        self.up_coarse = nn.Linear(coarse, 8 * middle)
        self.decode_middle = ConvBlock(middle, middle)
        self.norm_middle = nn.LayerNorm(middle)
        self.up_middle = nn.Linear(middle, 8 * fine)
        self.decode_fine = ConvBlock(fine, middle, convolution_count=1)
        self.head = nn.Linear(fine, outputs)

    def forward(self, grid: Tensor, conditions: Tensor) -> Tensor:
        embedding = self.embed(conditions)
        fine = self.encode_fine(self.stem(grid.movedim(1, 4)), embedding)
        middle = self.down_fine(merge_blocks(fine))
        position = pool_embedding(self.middle_position, [n // 2 for n in self.sides], middle)
        middle = self.encode_middle(middle + position.to(fine.dtype), embedding)
        coarse = self.down_middle(merge_blocks(middle))
        position = pool_embedding(self.coarse_position, [n // 4 for n in self.sides], coarse)
        tokens = (coarse + position).flatten(1, 3)
        for block in self.attention:
            tokens = block(tokens, embedding)
        coarse = self.norm_coarse(tokens).view_as(coarse)
        middle = self.decode_middle(middle + split_blocks(self.up_coarse(coarse)), embedding)
        upsampled = split_blocks(self.up_middle(self.norm_middle(middle)))
        fine = self.decode_fine(fine + upsampled, embedding)
        return self.head(fine).movedim(4, 1)
