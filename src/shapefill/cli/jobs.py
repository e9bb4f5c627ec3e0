"""The output paths of each input, determined before any work is done."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shapefill.errors import InputError
from shapefill.io.files import list_shape_files, validate_input_path
from shapefill.io.registry import get_format, get_stem, get_suffix


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    samples: tuple[Path, ...] = ()
    report: Path | None = None
    uncertainty: Path | None = None
    landmarks: Path | None = None
    merged_sources: tuple[Path, ...] = ()  # all views of one object, from `source` on

    @property
    def output_paths(self) -> tuple[Path, ...]:
        optional_paths = self.uncertainty, self.report, self.landmarks
        return (self.output, *self.samples, *filter(None, optional_paths))


def is_batch(inputs: Sequence[Path]) -> bool:
    return len(inputs) > 1 or any(path.is_dir() for path in inputs)


def plan_jobs(
    inputs: Sequence[Path], output: Path, suffix: str | None, merge: bool = False
) -> list[Job]:
    """Return a job for each file in `inputs`, which are files or directories.

    `output` is a directory that receives files with `suffix`, or the result of a single input.
    With `merge`, one job has all the files, and in a directory its result has the first's name.
    """
    if merge:
        for source in (sources := list_shape_files(inputs)):
            validate_input_path(source)
        return [replace(plan_jobs(sources[:1], output, suffix)[0], merged_sources=tuple(sources))]
    if not inputs:
        raise InputError("name at least one file or directory to read")
    suffix = suffix and "." + suffix.lower().lstrip(".")
    if suffix:
        get_format(Path(f"--format {suffix}"), writing=True)
    if not is_batch(inputs) and output.suffix and not output.is_dir():
        get_format(output, writing=True)
        if suffix not in (None, get_suffix(output)):
            raise InputError(f"{output}: its suffix does not agree with --format {suffix}")
        return [Job(inputs[0], output)]
    if not output.is_dir() and (output.exists() or get_suffix(output)):
        raise InputError(f"{output}: must be a directory, to hold a result for each input")
    sources = list_shape_files(inputs)
    return [
        Job(source, output / f"{name}{suffix or '.ply'}")
        for source, name in zip(sources, create_unique_names(sources), strict=True)
    ]


def create_unique_names(sources: list[Path]) -> list[str]:
    """Return each file's stem; on a collision add its suffix, else its directory, else a number."""
    names = [get_stem(source) for source in sources]
    name_builders = (
        lambda path, _: get_stem(path) + get_suffix(path).replace(".", "-"),
        lambda path, _: f"{path.absolute().parent.name}-{get_stem(path)}",
        lambda path, number: f"{get_stem(path)}-{number}",
    )
    for build_name in name_builders:
        counts = Counter(name.casefold() for name in names)  # some file systems ignore case
        names = [
            build_name(source, number) if counts[name.casefold()] > 1 else name
            for number, (source, name) in enumerate(zip(sources, names, strict=True), 1)
        ]
    return names


def add_name_tag(path: Path, tag: str) -> Path:
    """Return NAME.`tag`.ply for NAME.ply."""
    stem = get_stem(path)
    return path.with_name(f"{stem}.{tag}{path.name[len(stem) :]}")


def add_extra_outputs(job: Job, sample_count: int, in_batch: bool, uncertainty: bool) -> Job:
    """Add the samples and uncertainty volume. In a batch, tag the report's and landmarks' names."""
    samples = tuple(add_name_tag(job.output, f"sample-{k}") for k in range(1, sample_count + 1))
    stem, volume = get_stem(job.output), None
    report = add_name_tag(job.report, stem) if job.report and in_batch else job.report
    if (landmarks := job.landmarks) and in_batch:
        landmarks = landmarks.with_name(f"{Path(landmarks.stem).stem}.{stem}.mrk.json")
    if uncertainty:
        if not get_format(job.output, writing=True).is_label_map:
            raise InputError(
                f"{job.output}: --uncertainty requires a label map: .nii.gz, .nii or .nrrd"
            )
        suffix = get_suffix(job.output).removeprefix(".seg")  # Slicer reads .seg.nrrd as segments
        volume = job.output.with_name(f"{stem}.uncertainty{suffix}")
    return replace(job, samples=samples, report=report, uncertainty=volume, landmarks=landmarks)


def validate_distinct_paths(
    jobs: list[Job], other_inputs: Iterable[Path] = (), other_output: Path | None = None
) -> None:
    """Raise InputError if `jobs` would overwrite an input, or write one file twice."""
    inputs = {get_file_identity(path) for path in (*(job.source for job in jobs), *other_inputs)}
    outputs = set()
    for path in filter(None, [*(path for job in jobs for path in job.output_paths), other_output]):
        identity = get_file_identity(path)
        if identity in inputs:
            raise InputError(f"{path}: is an input, which is never overwritten; choose another -o")
        if identity in outputs:
            raise InputError(f"{path}: two results would have this name; rename an input")
        outputs.add(identity)


def get_file_identity(path: Path) -> object:
    """Return a key that is equal for every name and link of one file, existing or not."""
    path = path.resolve()  # "missing/../a.ply" does not exist, but writing it replaces a.ply
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path
