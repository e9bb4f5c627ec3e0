"""Selection of the prior for a scan."""

from dataclasses import replace
from operator import itemgetter

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.errors import InputError
from shapefill.priors import registry
from shapefill.priors.base import Prior


def find_option_conflict(kind: str, options: Options) -> str | None:
    """Return why priors of `kind` cannot run with `options`, or None if they can."""
    spec = registry.get_spec(kind)
    if options.method_name not in spec.methods:
        return f"takes `method` {' or '.join(spec.methods)}, not {options.method_name!r}"
    for name, reason in spec.unsupported_options.items():
        if getattr(options, name):
            return f"{reason}; omit `{name}`"
    return None


def validate_options(options: Options, prior: Prior | None) -> None:
    """Raise InputError unless `prior`, or some kind if it is None, accepts `options`."""
    specs = map(registry.get_spec, registry.KINDS)
    methods = dict.fromkeys(method for spec in specs for method in spec.methods)
    if options.method_name not in methods:
        raise InputError(f"`method` must be one of {', '.join(methods)}, not {options.method!r}")
    if prior and (conflict := find_option_conflict(prior.kind, options)):
        raise InputError(f"prior {prior.name!r} {conflict}")


def describe_terms(name: str) -> list[str]:
    """Return a note for a shipped prior that was selected, if it forbids commercial use."""
    is_shipped = name in registry.list_shipped_priors()
    terms = registry.get_shipped_prior(name).card["terms"] if is_shipped else ""
    note = f"prior {name!r} was selected. {terms} `prior='general'` allows commercial use"
    return [note] * terms.lower().startswith("non-commercial")


def select_prior(scan: PreprocessedScan, requested: Prior | None) -> Prior:
    """Return `requested`, or the shipped prior that recognizes `scan`, or the general prior.

    Options that the general prior lacks, such as a paper's method, select the lowest score instead.
    """
    if requested:
        return requested
    scan.options.progress("selecting a prior", 0)
    options = replace(scan.options, points=None)  # the output's size says nothing of the category
    shipped = map(registry.get_shipped_prior, registry.list_shipped_priors())
    candidates = [prior for prior in shipped if not find_option_conflict(prior.kind, options)]
    general = registry.get_shipped_prior(registry.GENERAL_PRIOR)
    must_recognize = general in candidates
    scores = ((registry.create_backend(p).score_scan(scan, must_recognize), p) for p in candidates)
    matches = ((score, prior) for score, prior in scores if score is not None)
    if must_recognize:
        prior: Prior | None = next(matches, (0, general))[1]
    else:
        prior = min(matches, key=itemgetter(0), default=(0, None))[1]
    if prior is None:
        raise InputError("no shipped prior suits this scan with these options; set `prior`")
    if conflict := find_option_conflict(prior.kind, scan.options):
        raise InputError(f"the scan suits prior {prior.name!r}, which {conflict} or set `prior`")
    return prior
