"""shapefill generate"""

from shapefill.cli.arguments import Device, Output, Seed
from shapefill.cli.console import logger, show_progress
from shapefill.completion.options import validate_count, validate_seed
from shapefill.errors import InputError
from shapefill.io.atomic import validate_output_path
from shapefill.io.files import write_shapes
from shapefill.io.registry import get_format, get_suffix
from shapefill.priors.registry import create_backend, load_prior

MAX_SHAPE_COUNT = 1000


def generate(
    *,
    prior: str,
    output: Output,
    count: int = 1,
    format: str = "ply",
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: bool = False,
) -> None:
    """Sample new shapes from a prior, in the frame of its training files.

    Parameters
    ----------
    prior
        A shipped prior's name, or a prior's file.
    output
        A file for one shape; or a directory, which gets PRIOR-1.ply and so on.
    count
        The number of shapes.
    format
        The suffix of the shapes in a directory.
    overwrite
        Replace existing files.
    """
    validate_count("`count`", count, 1, MAX_SHAPE_COUNT)
    validate_seed(seed)
    loaded_prior = load_prior(prior)
    paths, suffix = [output], format.lstrip(".")
    if output.is_dir() or not (get_suffix(output) or (output.suffix and count == 1)):
        paths = [output / f"{loaded_prior.name}-{k}.{suffix}" for k in range(1, count + 1)]
    elif count > 1:
        raise InputError(f"{output}: must be a directory, to hold {count} shapes")
    for path in paths:
        get_format(path, writing=True)
        validate_output_path(path, overwrite)
    with show_progress() as progress:
        shapes = create_backend(loaded_prior).generate_shapes(count, seed, device, progress)
    write_shapes(dict(zip(paths, shapes, strict=True)), overwrite)
    logger.info(f"{loaded_prior.name} -> {output}")
