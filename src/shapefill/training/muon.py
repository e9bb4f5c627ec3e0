"""Muon (Jordan et al. 2024): momentum with an orthogonalized update.

torch.optim.Muon takes no convolution weights, and computes in bfloat16 even where that is slow.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from shapefill.models.devices import select_compute_dtype

MOMENTUM = 0.95


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring every singular value of (k, m, n) matrices near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    norms = torch.linalg.matrix_norm(matrices, keepdim=True)
    matrices = (matrices / (norms + 1e-12)).to(select_compute_dtype(matrices.device))
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class Muon(torch.optim.Optimizer):
    """Scaled so that it takes the same learning rate as AdamW."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        weights_by_shape = defaultdict(list)  # batched, since kernel launches dominate on a GPU
        for weight in group["params"]:
            if weight.grad is not None:
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                weights_by_shape[weight.shape].append(weight)
        for weights in weights_by_shape.values():
            nesterov = [w.grad.lerp(self.state[w]["momentum"], MOMENTUM) for w in weights]
            updates = orthogonalize_matrices(torch.stack(nesterov).flatten(2))
            step_size = 0.2 * max(updates.shape[1:]) ** 0.5 * group["lr"]
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape_as(weight), alpha=step_size)
