"""A 3D UNet with three resolution levels and attention at the coarsest."""

import math
from collections.abc import Sequence

from einops import rearrange, reduce

from shapefill.models import kernels, network
from shapefill.models.devices import DeviceArray, get_namespace
from shapefill.models.kernels import apply_convolution, apply_layer_norm, apply_linear, apply_silu

HEAD_WIDTH = 32


def merge_blocks(cells: DeviceArray) -> DeviceArray:
    """Map channels-last (batch, 2x, 2y, 2z, c) to (batch, x, y, z, 8c)."""
    return rearrange(cells, "b (x i) (y j) (z k) c -> b x y z (i j k c)", i=2, j=2, k=2)


def split_blocks(cells: DeviceArray) -> DeviceArray:
    """Invert `merge_blocks`."""
    return rearrange(cells, "b x y z (i j k c) -> b (x i) (y j) (z k) c", i=2, j=2, k=2)


def embed_level(level: DeviceArray) -> DeviceArray:
    """Return the (batch, 9) embedding of a (batch, 1) normalized logarithm of σ."""
    xp = get_namespace(level.device)
    angles = level * 2 ** xp.arange(4, dtype=level.dtype, device=level.device)
    return xp.concat([level, xp.sin(angles), xp.cos(angles)], axis=1)


def apply_mlp(inputs: DeviceArray, layers: network.Weights) -> DeviceArray:
    """Apply the linear `layers` in order, with SiLU between them."""
    for index, layer in enumerate(layers.values()):
        inputs = apply_linear(apply_silu(inputs) if index else inputs, layer)
    return inputs


def specify_conv_block(width: int, embedding_width: int, second_side: int = 1) -> network.Specs:
    return {
        "shift": network.specify_linear(embedding_width, width),
        "first": network.specify_linear(width, width, 1, (3, 3, 3)),
        "second": network.specify_linear(width, width, 0, (second_side,) * 3),
    }


def apply_conv_block(
    cells: DeviceArray, block: network.Weights, embedding: DeviceArray
) -> DeviceArray:
    """Apply a residual block of two convolutions to (batch, x, y, z, width) `cells`."""
    shifted = cells + apply_linear(embedding, block["shift"])[:, None, None, None]
    hidden = apply_silu(apply_convolution(shifted, block["first"]))
    apply_second = apply_linear if block["second"]["weight"].shape[-1] == 1 else apply_convolution
    return cells + apply_second(hidden, block["second"])


def specify_attention_block(width: int, embedding_width: int) -> network.Specs:
    return {
        "shift": network.specify_linear(embedding_width, width),
        "norm_attention": network.specify_norm(width),
        "query_key_value": network.specify_linear(width, 3 * width),
        "merge": network.specify_linear(width, width, 0),
        "mlp": {
            "0": network.specify_norm(width),
            "1": network.specify_linear(width, 3 * width),
            "3": network.specify_linear(3 * width, width, 0),
        },
    }


def apply_attention_block(
    tokens: DeviceArray, block: network.Weights, embedding: DeviceArray
) -> DeviceArray:
    """Apply a transformer block to (batch, n, width) `tokens`."""
    tokens = tokens + apply_linear(embedding, block["shift"])[:, None]
    normalized = apply_layer_norm(tokens, block["norm_attention"])
    heads = apply_linear(normalized, block["query_key_value"])
    heads = rearrange(heads, "b n (i h c) -> i b h n c", i=3, c=HEAD_WIDTH)
    attended = kernels.compute_attention(*heads)
    tokens = tokens + apply_linear(rearrange(attended, "b h n c -> b n (h c)"), block["merge"])
    hidden = apply_linear(apply_layer_norm(tokens, block["mlp"]["0"]), block["mlp"]["1"])
    return tokens + apply_linear(apply_silu(hidden), block["mlp"]["3"])


def add_position(cells: DeviceArray, embedding: DeviceArray) -> DeviceArray:
    """Add the (x, y, z, width) position `embedding`, averaged onto the grid of `cells`."""
    _, x, y, z, _ = cells.shape
    pooled = reduce(embedding, "(x i) (y j) (z k) c -> x y z c", "mean", x=x, y=y, z=z)
    return cells + get_namespace(cells.device).astype(pooled, cells.dtype)


def specify_unet(
    inputs: int,
    outputs: int,
    conditions: int,
    widths: Sequence[int],
    blocks: int,
    sides: Sequence[int],
) -> network.Specs:
    """Specify the weights of `run_unet` for a grid with `sides`, which are multiples of 4.

    `widths` are the channel counts at full, half and quarter resolution; the last is a multiple of
    `HEAD_WIDTH`. `blocks` is the number of attention blocks.
    """
    fine, middle, coarse = widths
    return {
        "embed": network.specify_mlp(conditions, middle, middle),
        "stem": network.specify_linear(inputs, fine),
        "encode_fine": specify_conv_block(fine, middle),
        "down_fine": network.specify_linear(8 * fine, middle),
        "middle_position": network.WeightSpec((*(side // 2 for side in sides), middle), 0.035),
        "encode_middle": specify_conv_block(middle, middle),
        "down_middle": network.specify_linear(8 * middle, coarse),
        "coarse_position": network.WeightSpec((math.prod(sides) // 64, 1, coarse), 0.35),
        "attention": network.specify_sequence([specify_attention_block(coarse, middle)] * blocks),
        "norm_coarse": network.specify_norm(coarse),
        "up_coarse": network.specify_linear(coarse, 8 * middle),
        "decode_middle": specify_conv_block(middle, middle, second_side=3),
        "norm_middle": network.specify_norm(middle),
        "up_middle": network.specify_linear(middle, 8 * fine),
        "decode_fine": specify_conv_block(fine, middle),
        "head": network.specify_linear(fine, outputs),
    }


def run_unet(cells: DeviceArray, weights: network.Weights, conditions: DeviceArray) -> DeviceArray:
    """Map (batch, x, y, z, inputs) and (batch, conditions) to (batch, x, y, z, outputs).

    The grid may be smaller than the specified one by an integer factor.
    """
    embedding = apply_silu(apply_mlp(conditions, weights["embed"]))
    fine = apply_conv_block(apply_linear(cells, weights["stem"]), weights["encode_fine"], embedding)
    position = weights["middle_position"]
    middle = add_position(apply_linear(merge_blocks(fine), weights["down_fine"]), position)
    middle = apply_conv_block(middle, weights["encode_middle"], embedding)
    position = weights["coarse_position"].reshape(*(side // 2 for side in position.shape[:3]), -1)
    coarse = add_position(apply_linear(merge_blocks(middle), weights["down_middle"]), position)
    tokens = coarse.reshape(len(coarse), -1, coarse.shape[4])
    for block in weights["attention"].values():
        tokens = apply_attention_block(tokens, block, embedding)
    coarse = apply_layer_norm(tokens, weights["norm_coarse"]).reshape(coarse.shape)
    middle = middle + split_blocks(apply_linear(coarse, weights["up_coarse"]))
    middle = apply_conv_block(middle, weights["decode_middle"], embedding)
    middle = apply_layer_norm(middle, weights["norm_middle"])
    fine = fine + split_blocks(apply_linear(middle, weights["up_middle"]))
    return apply_linear(apply_conv_block(fine, weights["decode_fine"], embedding), weights["head"])
