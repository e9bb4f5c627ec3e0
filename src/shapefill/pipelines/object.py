"""The path of one scan: read, preprocess, select the prior, complete, build the result."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import preprocess_scan
from shapefill.completion.result import Result
from shapefill.meshing.repair import is_closed_solid
from shapefill.parallel import limit_blas_threads
from shapefill.pipelines.merging import load_scan
from shapefill.pipelines.results import build_result
from shapefill.pipelines.selection import select_prior, validate_options
from shapefill.priors.base import Prior
from shapefill.priors.registry import create_backend, load_prior
from shapefill.refinement.hypotheses import refine_completion


def complete(scan: Any, prior: Prior | str | Path | None = None, **keywords: Any) -> Result:
    """Complete the shape that `scan` shows part of, in the scan's own frame and units.

    Parameters
    ----------
    scan
        A path, an (n, 3) array or tensor, a trimesh object, or the result of `from_depth`.
        A list of these holds several views of the object, in one frame.
    prior
        A `Prior`, a shipped prior's name or a path. By default it is the shipped prior of the
        scan's category, if that is recognized, and otherwise `general`.
    **keywords
        The fields of `Options`: `method`, `pose`, `up`, `sensor`, `size`, `parts`, `points`,
        `max_faces`, `samples`, `label`, `force`, `seed`, `device` and `progress`.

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
    with limit_blas_threads(options.method == "auto"):
        shape = load_scan(scan, options.label)
        preprocessed = preprocess_scan(shape, options, is_single_object=is_closed_solid(shape))
        prior = select_prior(preprocessed, requested_prior)
        completion = create_backend(prior).complete_scan(preprocessed)
        result = build_result(refine_completion(completion, preprocessed), preprocessed, prior.name)
    return replace(result, seconds=time.perf_counter() - start_time)
