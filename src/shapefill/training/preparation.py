"""From files to aligned shapes, within a fraction of the time budget."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from shapefill.completion.options import parse_direction
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.sampling import sample_indices
from shapefill.geometry.transforms import build_basis
from shapefill.models.training_spec import TrainingSpec, describe_shape_types
from shapefill.training.alignment import align_clouds, estimate_up_axis
from shapefill.training.config import TrainingConfig
from shapefill.training.dataset import TrainingSet
from shapefill.training.rotation_search import AXES
from shapefill.training.sources import Source, read_sources
from shapefill.training.trainer import Trainer

MIN_SHAPE_COUNT = 5
READING_FRACTION = 0.2
# The shapes that can be prepared in time, for each second of the budget.
SHAPES_PER_SECOND, SHAPES_PER_SECOND_WITH_ALIGNMENT = 20, 5

logger = logging.getLogger(__name__)


def read_within_budget(
    files: list[Path],
    config: TrainingConfig,
    specs: list[TrainingSpec],
    trainer: Trainer,
    limits: Array | None,
) -> tuple[list[Source], Array]:
    """Return the shapes as any of `specs` needs them, and the `limits` that reproduce them.

    `limits` holds the number of files to read and the maximum number of shapes.
    """
    rng = np.random.default_rng(trainer.seed)
    solid_specs = [spec for spec in specs if spec.requires_solids]
    keeps_meshes = any(config.kind or "mesh" in spec.default_for for spec in solid_specs)
    point_count = max(spec.point_count for spec in specs)
    may_align = config.pose == "auto" and any(spec.alignment == "category" for spec in specs)
    rate = SHAPES_PER_SECOND_WITH_ALIGNMENT if may_align else SHAPES_PER_SECOND
    max_count = max(int(60 * config.minutes * rate), 4 * MIN_SHAPE_COUNT)
    file_count = min(max_count, len(files))
    if limits is not None:
        file_count, max_count = limits.tolist()
    reserved_seconds = (1 - READING_FRACTION) * trainer.get_remaining_seconds()
    sources: list[Source] = []
    read_count = omitted_count = 0
    for index in rng.permutation(len(files))[:file_count]:
        may_stop = limits is None and len(sources) >= 2 * MIN_SHAPE_COUNT
        is_past_deadline = may_stop and trainer.get_remaining_seconds() < reserved_seconds
        if trainer.context.average_values(is_past_deadline)[0]:
            break
        trainer.progress("reading shapes", read_count / file_count)
        new, unread_count = read_sources(files[index], config.label, point_count, max_count, rng)
        for source in new:
            is_kept = keeps_meshes or source.shape_type != "mesh"
            sources.append(source if is_kept else replace(source, solid=None))
        read_count, omitted_count = read_count + 1, omitted_count + unread_count
    omitted_count += len(files) - read_count + max(len(sources) - max_count, 0)
    log_omitted_shapes(omitted_count)
    selected = [sources[index] for index in np.sort(sample_indices(len(sources), max_count, rng))]
    return sorted(selected, key=lambda source: source.file), np.array([read_count, max_count])


def log_omitted_shapes(count: int) -> None:
    """Report that the time budget excludes `count` shapes, unless it is 0."""
    if count:
        logger.warning(f"{count:,} shapes, chosen at random, are omitted: increase `minutes`")


def compute_rotations(
    sources: list[Source], config: TrainingConfig, spec: TrainingSpec, trainer: Trainer
) -> Array:
    """Return (n, 3, 3) rotations that make the shapes upright and, if `spec` asks, face one way."""
    rotations, clouds = np.tile(np.eye(3), (len(sources), 1, 1)), [s.cloud for s in sources]
    if config.pose == "aligned":
        return rotations
    up = parse_direction(config.up) if config.up else None
    unknown = [index for index, source in enumerate(sources) if not source.is_upright]
    if spec.alignment == "category":
        order = np.random.default_rng(trainer.seed).permutation(len(sources))
        up = AXES[2] if up is None and not unknown else up
        has_exact_axes = any(source.shape_type != "label map" for source in sources)
        shuffled = [clouds[index] for index in order]
        rotations[order] = align_clouds(shuffled, up, has_exact_axes, trainer.progress)
    elif up is not None or unknown:
        rows = unknown if up is None else slice(None)
        up = estimate_up_axis([clouds[index] for index in unknown]) if up is None else up
        rotations[rows] = build_basis(AXES[2]).T @ build_basis(up)  # the identity if +Z is up
    return rotations


def prepare_dataset(
    shapes_path: Path,
    files: list[Path],
    config: TrainingConfig,
    specs: Mapping[str, TrainingSpec],
    trainer: Trainer,
) -> TrainingSet:
    """Read and align `files`, which are in `shapes_path`. A resumed run keeps its choices.

    `specs` declares every kind. Unless `config.kind` is set, the types of the shapes choose one.
    """
    saved = trainer.load_stage("alignment")
    candidates = [specs[config.kind]] if config.kind else list(specs.values())
    shapes, limits = read_within_budget(files, config, candidates, trainer, saved.get("limits"))
    counts = Counter(source.shape_type for source in shapes)  # the first of `specs` wins a tie
    kind = config.kind or max(specs, key=lambda k: sum(counts[t] for t in specs[k].default_for))
    spec = specs[kind]
    sources, skipped = [], {}
    for source in shapes:
        if source.shape_type in spec.shape_types and (source.solid or not spec.requires_solids):
            sources.append(source)
        else:
            skipped[source.file] = source.shape_type
    for file, shape_type in skipped.items():
        condition = " unless it is named" if shape_type in spec.shape_types else ""
        logger.warning(f"skipped {file}: `kind='{kind}'` takes no {shape_type}{condition}")
    if len(sources) < MIN_SHAPE_COUNT:
        raise InputError(
            f"{shapes_path}: has {len(sources)} usable shapes; "
            f"training requires at least {MIN_SHAPE_COUNT}"
        )
    if not config.kind:
        shape_types = describe_shape_types(spec.default_for)
        logger.info(f"chose `kind='{kind}'`, the default for {shape_types}")
    for name in config.settings:
        if name not in spec.size_settings + spec.data_settings:
            raise InputError(f"{config.format_setting(name)} is not a setting of `kind='{kind}'`")
    if not saved:
        saved = trainer.context.broadcast_arrays(
            lambda: {"rotations": compute_rotations(sources, config, spec, trainer)}
        )
        trainer.save_stage("alignment", saved | {"limits": limits})
    if config.pose == "auto" and not config.up:  # an estimated up axis may be wrong for any shape
        sources = [s if s.is_upright else replace(s, may_topple=True) for s in sources]
    return TrainingSet(kind, sources, saved["rotations"])
