"""shapefill train"""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from shapefill.cli.arguments import Device, Output
from shapefill.cli.console import escape_control_characters, logger, show_progress
from shapefill.errors import InputError
from shapefill.io.atomic import validate_output_path
from shapefill.io.registry import get_suffix
from shapefill.models.devices import import_torch
from shapefill.models.training_spec import describe_shape_types
from shapefill.priors.registry import KINDS, get_spec
from shapefill.training.config import TrainingConfig

STARTUP_AND_EXIT_SECONDS = 1.5
MIN_RELIABLE_SCAN_COUNT = 6
CardText = Annotated[str | None, Parameter(group="Card")]  # shown by `shapefill priors`


def describe_kinds() -> str:
    """Return the help text of --kind, from the registry."""
    sentences = ["The kind of prior."]
    for kind in KINDS:
        spec = get_spec(kind).training
        clauses = [f"{kind} trains on {describe_shape_types(spec.shape_types)}"]
        if spec.default_start:
            clauses.append(f"starts from {spec.default_start}")
        if spec.default_for:
            clauses.append(f"is the default for {describe_shape_types(spec.default_for)}")
        sentences.append("; ".join(clauses) + ".")
    return " ".join(sentences)


def train(
    shapes: Path,
    /,
    *,
    output: Output,
    kind: Annotated[str | None, Parameter(help=describe_kinds())] = None,
    config: Annotated[TrainingConfig, Parameter(name="*")] = TrainingConfig(),  # noqa: B008 (it is frozen)
    preview: Path | None = None,
    device: Device = "auto",
    overwrite: bool = False,
    summary: CardText = None,
    data: CardText = None,
    terms: CardText = None,
) -> None:
    """Train a prior on complete shapes. After an interrupt, the same command resumes.

    Parameters
    ----------
    shapes
        A directory of meshes, clouds or label maps, in any heading, origin and size.
    output
        The prior's file, such as parts.safetensors.
    preview
        Write a .png of the aligned shapes before training starts.
    overwrite
        Replace an existing file, once the new prior is finished.
    summary
        What the prior completes.
    data
        The origin of the shapes.
    terms
        The license terms of the shapes, and so of the prior.
    """
    deadline = time.monotonic() + 60 * config.minutes - STARTUP_AND_EXIT_SECONDS
    config = replace(config, kind=kind)
    validate_output_path(output, overwrite)
    if get_suffix(output):
        raise InputError(f"{output}: has the suffix of a shape; a prior is a .safetensors file")
    if preview and preview.suffix.lower() != ".png":
        raise InputError(f"--preview must be a .png file, not {preview}")
    import_torch("training")
    from shapefill.pipelines.training import run_training
    from shapefill.training.distributed import initialize_distributed
    from shapefill.training.trainer import Trainer

    texts = {"summary": summary, "data": data, "terms": terms}
    card = {name: text for name, text in texts.items() if text is not None}
    with initialize_distributed(device) as context, show_progress() as progress:
        trainer = Trainer(deadline - time.monotonic(), config.seed, context, config.rate)
        if context.is_main_process:
            trainer.progress = progress
        else:
            logger.setLevel(logging.ERROR)
        prior = run_training(shapes, output, config, trainer, card, preview, overwrite)
    if context.is_main_process:
        print_quality(output, prior.card["quality"])


def print_quality(output: Path, quality: dict[str, Any]) -> None:
    completion_cd, scan_cd = quality["held_back_cd"], quality["scan_alone_cd"]
    summary = f"CD on validation shapes {completion_cd:.1f}; the scan alone {scan_cd:.1f}"
    print(escape_control_characters(f"{output}: {summary}"))
    if (count := quality.get("held_back_scans", MIN_RELIABLE_SCAN_COUNT)) < MIN_RELIABLE_SCAN_COUNT:
        logger.info(f"the figures and the calibration use only {count} scans: increase --minutes")
    if completion_cd >= scan_cd:
        logger.info("this prior does not improve on the scan: increase --minutes or add shapes")
