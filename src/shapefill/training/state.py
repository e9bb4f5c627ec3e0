"""The state of a network in training, as a checkpoint stores it."""

import copy
import math
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from shapefill.geometry.arrays import Array
from shapefill.training.muon import Muon

WARMUP_STEP_COUNT = 60
DECAY_FRACTION = 0.6
SMOOTHING_STEP_COUNT = 100
INITIAL_STEP_COUNT = 10


@dataclass
class TrainingStatistics:
    """The progress of one stage. The field names are checkpoint keys."""

    steps: int = 0
    elapsed: float = 0.0  # the fraction of the stage's duration
    loss: float = 0.0  # a moving average
    first_loss: float = 0.0  # the mean over the first `INITIAL_STEP_COUNT` steps

    def record_step(self, loss: float, elapsed: float) -> None:
        self.steps, self.elapsed = self.steps + 1, elapsed
        self.loss += (loss - self.loss) / min(self.steps, SMOOTHING_STEP_COUNT)
        if self.steps <= INITIAL_STEP_COUNT:
            self.first_loss = self.loss


class TrainingState:
    """The weights, their moving average, the optimizers and the statistics."""

    def __init__(self, network: nn.Module, peak_rate: float) -> None:
        self.network, self.peak_rate = network, peak_rate
        self.average = copy.deepcopy(network).requires_grad_(False)
        self.modules = nn.ModuleDict({"network": self.network, "average": self.average})
        # Muon takes the hidden matrices and convolutions, and AdamW the other parameters.
        matrices, others = list[Tensor](), list[Tensor]()
        for name, weight in network.named_parameters():
            is_hidden = name.endswith("weight") and weight.ndim > 1 and min(weight.shape[:2]) >= 32
            (matrices if is_hidden else others).append(weight)
        adam = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.0, fused=True)
        self.optimizers = [adam, Muon(matrices, weight_decay=0.05)] if matrices else [adam]
        self.statistics = TrainingStatistics()

    def update_weights(self, loss: Tensor) -> bool:
        """Take an optimizer step, or return False if the gradient is not finite.

        The learning rate rises linearly to `peak_rate`, and ends with a linear decay.
        """
        self.network.zero_grad()
        loss.backward()
        if not math.isfinite(nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)):
            return False
        step = self.statistics.steps + 1
        decay = (1 - self.statistics.elapsed) / DECAY_FRACTION
        learning_rate = self.peak_rate * min(step / WARMUP_STEP_COUNT, 1, decay)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()
        update_average = get_ema_multi_avg_fn(1 - max(min(1, 20 / step), 1e-3))
        update_average(list(self.average.parameters()), list(self.network.parameters()), step)
        return True

    def export_arrays(self) -> dict[str, Array]:
        """Return `network.*`, `average.*`, `PARAMETER/OPTIMIZER_KEY` and the statistics."""
        tensors = self.modules.state_dict()
        for name, weight in self.network.named_parameters():
            for optimizer in self.optimizers:
                for key, value in optimizer.state.get(weight, {}).items():
                    tensors[f"{name}/{key}"] = value
        arrays = {name: tensor.cpu().contiguous().numpy() for name, tensor in tensors.items()}
        return arrays | {name: np.array(value) for name, value in asdict(self.statistics).items()}

    def load_arrays(self, arrays: dict[str, Array]) -> None:
        """Restore the state that `export_arrays` returned."""
        values = {name: arrays[name].item() for name in asdict(self.statistics)}
        self.statistics = TrainingStatistics(**values)
        tensors = {name: torch.tensor(arrays[name]) for name in self.modules.state_dict()}
        self.modules.load_state_dict(tensors)
        weights = dict(self.network.named_parameters())
        optimizers = {w: item for item in self.optimizers for w in item.param_groups[0]["params"]}
        for name, _, key in (entry.partition("/") for entry in arrays if "/" in entry):
            weight = weights[name]
            value = torch.tensor(arrays[f"{name}/{key}"], device=weight.device)
            if value.ndim:  # fused AdamW requires its moments to have their weight's strides
                value = torch.empty_like(weight).copy_(value)
            optimizers[weight].state[weight][key] = value
