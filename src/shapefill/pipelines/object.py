"""The path of one scan: read, preprocess, select the prior, complete, build the result."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import PreprocessedScan, preprocess_scan
from shapefill.completion.result import Completion, Result
from shapefill.errors import InputError, NoFit
from shapefill.geometry.shape import Shape
from shapefill.io.inputs import convert_to_shape
from shapefill.meshing.repair import is_closed_solid
from shapefill.pipelines.results import build_result
from shapefill.pipelines.runtime import configure_runtime
from shapefill.pipelines.selection import select_prior, validate_options
from shapefill.priors.base import GeneralBackend, Prior
from shapefill.priors.registry import create_backend, load_prior


def complete(scan: Any, prior: Prior | str | Path | None = None, **keywords: Any) -> Result:
    """Complete the shape that `scan` shows part of, in the scan's own frame and units.

    Parameters
    ----------
    scan
        A path, an (n, 3) array or tensor, a trimesh object, or the result of `from_depth`.
    prior
        A `Prior`, a shipped prior's name or a path. By default it is the shipped prior of the
        scan's category, if that is recognized, and otherwise `general`.
    **keywords
        The fields of `Options`: `method`, `pose`, `up`, `sensor`, `size`, `parts`, `points`,
        `samples`, `label`, `force`, `seed`, `device` and `progress`.

    Raises
    ------
    InputError
        If the input is invalid or needs a hint.
    NoFit
        If the prior does not explain the scan.
    """
    start_time = time.perf_counter()
    options = Options(**keywords)
    requested_prior = None if prior is None else load_prior(prior)
    validate_options(options, requested_prior)
    shape = convert_to_shape(scan, options.label)
    with configure_runtime():
        preprocessed = preprocess_scan(shape, options, is_single_object=is_closed_solid(shape))
        prior = select_prior(preprocessed, requested_prior)
        completion = create_backend(prior).complete_scan(preprocessed)
        result = build_result(completion, preprocessed, prior.name)
    return replace(result, seconds=time.perf_counter() - start_time)


def complete_shapes(
    shapes: Sequence[Shape], prior: Prior, options: Options
) -> list[Result | InputError | NoFit]:
    """Complete each of `shapes` with `prior`. A failure is returned in place of its result.

    Each shape is already known to be one object, so none is split and no plane is removed. A
    backend that completes clouds in batches gets them all at once.
    """
    validate_options(options, prior)
    backend, outcomes = create_backend(prior), list[Result | InputError | NoFit]()
    with configure_runtime():
        scans = [capture_failure(prepare_single_object, shape, options) for shape in shapes]
        valid = [scan for scan in scans if isinstance(scan, PreprocessedScan)]
        completions: Iterator[Completion | InputError | NoFit]
        if isinstance(backend, GeneralBackend):
            completions = iter(backend.complete_clouds([scan.cloud for scan in valid], options))
        else:
            completions = (capture_failure(backend.complete_scan, s) for s in valid)
        for scan in scans:
            outcome = next(completions) if isinstance(scan, PreprocessedScan) else scan
            if isinstance(outcome, Completion):
                outcomes.append(capture_failure(build_result, outcome, scan, prior.name))
            else:
                outcomes.append(outcome)
    return outcomes


def prepare_single_object(shape: Shape, options: Options) -> PreprocessedScan:
    scan = preprocess_scan(shape, options, is_single_object=True)
    _ = scan.cloud  # raises here, before the scan joins a batch
    return scan


def capture_failure[T](function: Callable[..., T], *arguments: Any) -> T | InputError | NoFit:
    try:
        return function(*arguments)
    except (InputError, NoFit) as error:
        return error
