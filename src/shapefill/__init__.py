"""Complete partial 3D scans with diffusion priors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shapefill.errors import InputError, NoFit

if TYPE_CHECKING:
    from shapefill.completion.result import Result
    from shapefill.diffusion.nsds import sample_nsds
    from shapefill.diffusion.nsds_settings import Nsds
    from shapefill.io.depth_frames import from_depth
    from shapefill.pipelines.object import complete
    from shapefill.priors.base import Prior
    from shapefill.priors.registry import load_prior
    from shapefill.scene.pipeline import complete_scene
    from shapefill.scene.result import Scene

__all__ = [
    "InputError",
    "NoFit",
    "Nsds",
    "Prior",
    "Result",
    "Scene",
    "complete",
    "complete_scene",
    "from_depth",
    "load_prior",
    "sample_nsds",
]

# Imported on first use: `shapefill --help` should not wait for SciPy or torch.
_EXPORT_MODULES = {
    "Nsds": "diffusion.nsds_settings",
    "Prior": "priors.base",
    "Result": "completion.result",
    "Scene": "scene.result",
    "complete": "pipelines.object",
    "complete_scene": "scene.pipeline",
    "from_depth": "io.depth_frames",
    "load_prior": "priors.registry",
    "sample_nsds": "diffusion.nsds",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'shapefill' has no attribute {name!r}")
    return getattr(import_module(f"shapefill.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
