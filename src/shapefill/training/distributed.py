"""Data-parallel training: a single process, or all those that torchrun started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from shapefill.geometry.arrays import Array
from shapefill.models.devices import select_torch_device

COLLECTIVE_TIMEOUT = timedelta(hours=6)  # the other ranks wait while rank 0 aligns the shapes

type LossFunction = Callable[[], Tensor]
"""Samples a batch and returns its scalar loss."""


@dataclass(frozen=True)
class DistributedContext:
    """Collective operations, which every process must call in the same order."""

    device: torch.device = torch.device("cpu")  # noqa: RUF009
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is the process that logs and writes files."""
        return self.rank == 0

    def average_values(self, *values: float) -> list[float]:
        """Return the mean of each value over the processes."""
        totals = torch.tensor(values, dtype=torch.float64)
        if self.world_size > 1:
            distributed.all_reduce(totals)
        return (totals / self.world_size).tolist()

    def broadcast_arrays(self, compute_arrays: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        """Call `compute_arrays` in the main process only, and return its result in all."""
        if self.world_size == 1:
            return compute_arrays()
        message = safetensors.numpy.save(compute_arrays()) if self.is_main_process else b""
        length = torch.tensor(len(message))
        distributed.broadcast(length, 0)
        buffer = np.frombuffer(message or bytes(int(length)), dtype=np.uint8).copy()
        distributed.broadcast(torch.from_numpy(buffer), 0)
        return safetensors.numpy.load(buffer.tobytes())

    def synchronize_gradients(self, network: nn.Module, compute_loss: LossFunction) -> LossFunction:
        """Wrap `compute_loss` so that the gradients of `network` are averaged over processes."""
        if self.world_size == 1:
            return compute_loss
        module = nn.ModuleList([network])
        module.forward = compute_loss  # DistributedDataParallel hooks into a module's `forward`
        return DistributedDataParallel(module, find_unused_parameters=True)


def select_backend(device: torch.device) -> str:
    """Return the process group's backend. Windows builds have CUDA but no NCCL."""
    has_nccl = device.type == "cuda" and distributed.is_nccl_available()
    return "cpu:gloo,cuda:nccl" if has_nccl else "gloo"


@contextmanager
def initialize_distributed(device_name: str) -> Iterator[DistributedContext]:
    """Yield this process's context. Under torchrun, "cuda" is the GPU of its local rank."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or int(os.environ["WORLD_SIZE"]) == 1:
        yield DistributedContext(select_torch_device(device_name))
        return
    # Resolved first, because the device test would allocate on GPU 0 in every process.
    if device_name in ("auto", "cuda") and torch.cuda.is_available():
        device_name = f"cuda:{os.environ['LOCAL_RANK']}"
    device = select_torch_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group(select_backend(device), timeout=COLLECTIVE_TIMEOUT)
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
