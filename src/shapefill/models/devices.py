"""Where a network runs: in NumPy on the CPU, or in torch for training and for other devices."""

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array

if TYPE_CHECKING:
    import torch

type Device = str | torch.device
"""An array's `device`: the string "cpu" for NumPy, or a `torch.device`."""
type DeviceArray = Any
"""A NumPy array or a torch tensor."""


def import_torch(purpose: str) -> Any:
    """Return torch, or raise InputError that names `purpose` and the extra to install."""
    if find_spec("torch") is None:
        raise InputError(f"{purpose} needs torch: pip install 'shapefill[train]'")
    return import_module("torch")


def select_device(name: str = "auto") -> Device:
    """Return the device for inference. "auto" is NumPy: importing torch would take longer."""
    return "cpu" if name in ("auto", "cpu") else select_torch_device(name)


def select_torch_device(name: str = "auto") -> torch.device:
    """Return the device `name`; "auto" is CUDA where available, and otherwise the CPU."""
    torch = import_torch(f"`device` {name!r}")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        (probe := torch.zeros(1, device=name)).cpu()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise InputError(f"`device` {name!r} is not available; use cpu or cuda") from error
    return probe.device  # with its index, since each thread has its own current GPU


def get_namespace(device: Device) -> Any:
    """Return the array API namespace of the arrays on `device`."""
    return np if isinstance(device, str) else import_module("array_api_compat.torch")


def to_device(values: Any, device: Device, dtype: str = "float32") -> DeviceArray:
    """Return the array-like `values` on `device`."""
    return get_namespace(device).asarray(np.asarray(values, dtype), device=device)


def to_numpy(values: DeviceArray) -> Array:
    """Return `values` in NumPy, without a gradient."""
    return values if isinstance(values, np.ndarray) else values.numpy(force=True)


def to_float32(values: DeviceArray) -> DeviceArray:
    """Return `values`, which may be booleans or the output of `autocast`, in float32."""
    xp = get_namespace(values.device)
    return xp.astype(values, xp.float32, copy=False)


def select_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 where the hardware has it. Emulated, it is many times slower than float32."""
    import torch

    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if is_native else torch.float32


def autocast(device: Device) -> AbstractContextManager:
    """Return a context in which torch's matrix products use `select_compute_dtype`."""
    if isinstance(device, str):
        return nullcontext()
    import torch

    is_enabled = select_compute_dtype(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, is_enabled)
