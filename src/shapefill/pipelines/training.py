"""The training pipeline: read, align, train and calibrate, write."""

import glob
import logging
import shutil
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import torch

from shapefill.errors import InputError
from shapefill.io.atomic import validate_output_path
from shapefill.priors.base import Prior
from shapefill.priors.registry import KINDS, get_spec, list_shipped_priors, load_prior
from shapefill.priors.storage import save_prior
from shapefill.training.config import TrainingConfig
from shapefill.training.preparation import prepare_dataset
from shapefill.training.sources import list_training_files
from shapefill.training.trainer import DIVERGENCE_MESSAGE, Trainer

logger = logging.getLogger(__name__)


def run_training(
    shapes_path: Path,
    output: Path,
    config: TrainingConfig,
    trainer: Trainer,
    card: dict[str, str],
    preview: Path | None,
    overwrite: bool,
) -> Prior:
    """Train a prior within the time budget of `trainer`, and write it to `output`.

    `shapes_path` is a directory of complete shapes, or one file that holds many. `card` replaces
    the default `summary`, `data` and `terms`. `preview` is the path of a PNG of the aligned shapes.
    """
    specs = {kind: get_spec(kind).training for kind in KINDS}
    if config.kind not in (None, *specs):
        raise InputError(f"`kind` must be one of {', '.join(specs)}, not {config.kind!r}")
    start = None if config.start in (None, "none") else load_prior(config.start)
    if start and config.kind not in (None, start.kind):
        raise InputError(f"`start` ({config.start}) has `kind='{start.kind}'`, not {config.kind}")
    if start and not config.kind:
        logger.info(f"`start` ({config.start}) implies `kind='{start.kind}'`")
        config = replace(config, kind=start.kind)
    files = list_training_files(shapes_path)
    trainer.checkpoint = checkpoint = config.locate_checkpoint(output, files)
    if preview and not trainer.load_stage("alignment"):  # a resumed run wrote the existing file
        validate_output_path(preview, overwrite)
    checkpoints = output.parent.glob(f"{glob.escape(output.name)}.checkpoint-*")
    for directory in sorted(set(checkpoints) - {checkpoint}):
        logger.info(f"{directory} is an unfinished run with other shapes or options; it is kept")

    dataset = prepare_dataset(shapes_path, files, config, specs, trainer)
    if config.pose == "auto":
        logger.info(f"aligned the shapes; up is {dataset.describe_up_axes()}")
    if preview and trainer.context.is_main_process and (overwrite or not preview.exists()):
        from shapefill.training.preview import write_preview

        write_preview(dataset, preview, overwrite)

    spec = specs[dataset.kind]
    if config.start is None and not config.sizes and spec.default_start in list_shipped_priors():
        start = load_prior(spec.default_start)
    start_name = config.start or (start.name if start else "none")
    config = replace(config, kind=dataset.kind, start=start_name)
    logger.info(f"training on {len(dataset.sources):,} shapes, `start` {start_name}")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(trainer.seed + trainer.context.rank)
        prior = resolve_name(spec.function)(dataset, trainer, start, config.settings)
    if not all(np.isfinite(array).all() for array in prior.arrays.values()):
        raise InputError(DIVERGENCE_MESSAGE)

    name, terms = shapes_path.resolve().name, "Those of its training shapes."
    if start:
        start_terms = start.card.get("terms")
        terms += f" Also those of {start.name}, from which it was fine-tuned: {start_terms}"
    defaults = {
        "summary": f"Complete shapes like those in {name}.",
        "data": f"{len(dataset.sources):,} shapes in {name}.",
        "terms": terms,
    }
    card = defaults | prior.card | card | {"command": config.format_command(shapes_path, output)}
    prior = replace(prior, name=output.stem, card=card)
    if trainer.context.is_main_process:
        save_prior(prior, output, overwrite)
        shutil.rmtree(checkpoint, ignore_errors=True)
    return prior
