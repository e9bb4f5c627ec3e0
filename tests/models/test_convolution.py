"""The UNet's channels-last convolution."""

import pytest
import torch

from shapefill.models.unet_modules import apply_convolution


@pytest.mark.parametrize("kernel_size", [1, 3])
def test_output_and_gradient_match_conv3d(kernel_size):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layer = torch.nn.Conv3d(4, 6, kernel_size, padding=kernel_size // 2)
        cells = torch.randn(1, 3, 4, 5, 4)
    outputs = apply_convolution(layer, cells), layer(cells.movedim(4, 1)).movedim(1, 4)
    torch.testing.assert_close(*outputs)
    gradients = [torch.autograd.grad(output.square().mean(), layer.weight) for output in outputs]
    torch.testing.assert_close(*gradients)
