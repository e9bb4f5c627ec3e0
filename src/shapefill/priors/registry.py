"""The kinds of prior, each imported on first use, and the shipped priors."""

from functools import cache
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import cast

from shapefill.errors import InputError
from shapefill.priors.base import GeneralBackend, Prior, PriorBackend, PriorSpec
from shapefill.priors.storage import read_prior

KINDS = {
    "points": "shapefill.priors.points.config:SPEC",
    "octree": "shapefill.priors.octree.config:SPEC",
    "volume": "shapefill.priors.volume.config:SPEC",
}
GENERAL_PRIOR = "general"  # the shipped prior for any object
SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"


def get_spec(kind: str) -> PriorSpec:
    """Return the declaration of a key of `KINDS`."""
    return resolve_name(KINDS[kind])


def create_backend(prior: Prior) -> PriorBackend:
    """Return the inference backend of `prior`. Its networks are cached in `prior`."""
    return resolve_name(get_spec(prior.kind).backend)(prior)


def list_shipped_priors() -> list[str]:
    """Return the names of the priors in the package."""
    return sorted(path.stem for path in SHIPPED_DIRECTORY.glob("*.safetensors"))


@cache
def get_shipped_prior(name: str) -> Prior:
    """Return the process's shared instance of the shipped prior `name`."""
    return load_prior(name)


def get_general_backend() -> GeneralBackend:
    """Return the backend of the shipped prior for any object."""
    return cast(GeneralBackend, create_backend(get_shipped_prior(GENERAL_PRIOR)))


def load_prior(prior: str | Path | Prior) -> Prior:
    """Load a prior.

    Parameters
    ----------
    prior
        A shipped prior's name, the path of a prior's file, or a `Prior`, which is returned as is.

    Raises
    ------
    InputError
        If the file is missing, damaged or written by a newer shapefill.
    """
    if isinstance(prior, Prior):
        return prior
    if not isinstance(prior, str | PathLike):
        raise InputError(f"`prior` must be a name, a path or a Prior, not {prior!r}")
    names = list_shipped_priors()
    path = SHIPPED_DIRECTORY / f"{prior}.safetensors" if prior in names else Path(prior)
    if not path.is_file():
        raise InputError(f"{prior}: no such file or prior; shipped: {', '.join(names)}")
    return read_prior(path, lambda kind: get_spec(kind) if kind in KINDS else None)
