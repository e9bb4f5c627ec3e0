"""shapefill complete"""

from dataclasses import dataclass, replace
from json import dumps
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import shapefill
from shapefill.cli.arguments import Device, Output, Seed, Vector
from shapefill.cli.batch import run_batch, select_local_gpu
from shapefill.cli.console import logger, replace_keywords_with_flags
from shapefill.cli.jobs import Job, add_extra_outputs, is_batch, plan_jobs, validate_distinct_paths
from shapefill.cli.resume import Provenance, hash_settings
from shapefill.completion.options import Options, parse_direction
from shapefill.errors import InputError
from shapefill.io import files
from shapefill.io.atomic import validate_output_path
from shapefill.io.registry import get_format
from shapefill.progress import Progress


@dataclass(frozen=True, kw_only=True)
class HintArguments:
    """Optional information about the scan.

    Parameters
    ----------
    pose
        auto finds rotation, position and size; aligned says that the scan is in the prior's frame.
    up
        z, -y or a vector X,Y,Z; for a spine, toward the head.
    sensor
        X,Y,Z of the camera, LiDAR or probe.
    size
        The whole object's longest side, within 15%.
    parts
        The prior's parts that the scan covers: 3 4 5 for L3 to L5.
    """

    pose: str = "auto"
    up: Vector = None
    sensor: Vector = None
    size: float | None = None
    parts: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SamplingArguments:
    """How the completion is sampled.

    Parameters
    ----------
    method
        auto; nsds, which is zero-shot; or a paper's algorithm: nsds-paper, zodiac, zodiac-clean
        or tp-odiac.
    points
        Resample the whole result to this many evenly distributed points.
    max_faces
        Simplify a mesh to at most this many faces. It stays closed.
    samples
        Also write this many other plausible completions, as NAME.sample-1.ply and so on.
    force
        Complete a scan even if the prior does not explain it.
    """

    method: str = "auto"
    points: int | None = None
    max_faces: int | None = None
    samples: int = 0
    force: bool = False
    seed: Seed = 0
    device: Device = "auto"


def complete(
    *scans: Path,
    output: Output,
    prior: str | None = None,
    label: tuple[int, ...] = (),
    format: str | None = None,
    merge: bool = False,
    mesh: bool = False,
    uncertainty: bool = False,
    report: Path | None = None,
    measurements: Path | None = None,
    landmarks: Path | None = None,
    json: bool = False,
    overwrite: bool = False,
    resume: bool = False,
    hints: Annotated[HintArguments, Parameter(name="*", group="Hints")] = HintArguments(),
    sampling: Annotated[
        SamplingArguments, Parameter(name="*", group="Sampling")
    ] = SamplingArguments(),
) -> int:
    """Complete partial scans, each in its own frame and units.

    Parameters
    ----------
    scans
        Files or directories. Each file shows one object.
    output
        A file, whose suffix picks the format; or a directory, which gets NAME.ply for each scan.
    prior
        A shipped prior's name, or a prior's file. By default, a shipped prior is selected.
    label
        The segments of a label map that form the scan. By default, all do.
    format
        The suffix of the results in a directory, such as laz or seg.nrrd.
    merge
        Treat the scans, which share one frame, as views of one object, and write one result.
    mesh
        Write a closed mesh to .ply, .vtp or .npz. A .stl, .obj or .glb always holds one.
    uncertainty
        With a label map, also write its uncertainty as a volume, NAME.uncertainty.nii.gz or .nrrd.
    report
        Also write an offline page (.html) or an image (.png); in a batch, one for each scan.
    measurements
        For spines, also write one .csv file, with a row for each vertebra of each scan.
    landmarks
        For a spine, also write a .mrk.json file for 3D Slicer; in a batch, one for each scan.
    json
        Print a line for each scan, with the prior, the pose, the fit and the seconds taken.
    overwrite
        Replace existing results. An input is never replaced.
    resume
        Skip the scans whose results are up to date, and recompute the others.
    """
    # Imported here, so that --help does not wait for SciPy.
    from shapefill.morphometry import files as spine_files
    from shapefill.pipelines.selection import describe_terms, validate_options
    from shapefill.priors.registry import SHIPPED_DIRECTORY, list_shipped_priors, load_prior
    from shapefill.report.write import validate_report_path, write_report

    options: dict[str, Any] = vars(hints) | vars(sampling)
    validate_report_path(report)
    spine_files.validate_suffixes(measurements, landmarks)
    validated_options = Options(**options)
    in_batch = is_batch(scans) and not merge
    jobs = plan_jobs(scans, output, format, merge)
    jobs = [replace(job, report=report, landmarks=landmarks) for job in jobs]
    jobs = [add_extra_outputs(job, sampling.samples, in_batch, uncertainty) for job in jobs]
    if mesh:
        files.validate_mesh_format(jobs[0].output)
    as_mesh = mesh or get_format(jobs[0].output, writing=True).result_is_mesh
    shipped = {name: SHIPPED_DIRECTORY / f"{name}.safetensors" for name in list_shipped_priors()}
    prior_paths = list(shipped.values()) if prior is None else [shipped.get(prior, Path(prior))]
    other_inputs = [*prior_paths, *jobs[0].merged_sources]
    validate_distinct_paths(jobs, other_inputs, measurements)
    if measurements:
        is_resumed_table = resume and spine_files.is_measurement_table(measurements)
        validate_output_path(measurements, overwrite or is_resumed_table)
    loaded_prior = None if prior is None else load_prior(prior)
    validate_options(validated_options, loaded_prior)  # fails once, not for each scan
    select_local_gpu()
    may_replace = overwrite or resume
    provenances: dict[Job, Provenance] = {}
    summaries: dict[Job, dict[str, Any] | None] = {}
    if resume or jobs[0].output != output:
        settings = options | {"label": label, "mesh": as_mesh, "device": None}
        digest = hash_settings(settings, other_inputs)
        provenances = {job: Provenance(job, digest) for job in jobs}

    def is_finished(job: Job) -> bool:
        if not resume or (measurements and not provenances[job].record.get("summary")):
            return False
        return all(map(provenances[job].is_current, job.output_paths))

    def run_job(job: Job, progress: Progress) -> None:
        scan = files.read_shape(job.source, label)
        files.validate_output_format(job.output, scan, is_mesh=True)  # before the work, not after
        is_merged = len(job.merged_sources) > 1
        result = shapefill.complete(
            list(job.merged_sources) if is_merged else scan,
            prior=loaded_prior,
            label=label if is_merged else (),
            progress=progress,
            **options,
        )
        if (measurements or landmarks) and not result.measurements:
            raise InputError(f"prior {result.prior!r} has no vertebrae; set `prior='lumbar-spine'`")
        results = zip((job.output, *job.samples), (result, *result.samples), strict=False)
        shapes = {path: completion.get_shape(as_mesh) for path, completion in results}
        if job.uncertainty:
            shapes[job.uncertainty] = replace(shapes[job.output], voxel_field="uncertainty")
        paths = list(job.output_paths)
        if resume and not overwrite:
            paths = provenances[job].select_outdated(shapes)
        files.write_shapes({path: shapes[path] for path in paths if path in shapes}, may_replace)
        if job.report and job.report in paths:
            is_y_up = job.source.suffix.lower() == ".glb" and hints.up is None
            up = parse_direction("y") if is_y_up else None
            write_report(result, job.report, job.source.name, may_replace, as_mesh, up)
        if job.landmarks and job.landmarks in paths:
            spine_files.write_markups(result.landmarks, scan.space, job.landmarks, may_replace)
        if measurements:
            unit = result.length_unit
            summaries[job] = {"measurements": result.measurements, "length_unit": unit}
        if provenances:
            provenances[job].save(summaries.get(job))
        if scan.skipped:
            logger.info(f"{job.source}: skipped {scan.skipped:,} rows that are not valid points")
        notes = result.notes + ([] if prior else describe_terms(result.prior))
        for note in notes:
            logger.info(f"{job.source}: {note}")
        if json:
            notes = [replace_keywords_with_flags(note) for note in notes]
            print_json(job, output=str(job.output), **result.summary(as_mesh) | {"notes": notes})

    def print_json(job: Job, **values: Any) -> None:
        # In one write, so that the lines of several ranks do not interleave.
        run = validated_options.describe_run(prior=prior, label=label, merge=merge, mesh=as_mesh)
        print(dumps({"scan": str(job.source), **values, **run}) + "\n", end="", flush=True)

    def print_failure(job: Job, message: str, status: int) -> None:
        if json and in_batch:
            error = replace_keywords_with_flags(message)
            print_json(job, output=None, prior=None, error=error, status=status)

    status = run_batch(jobs, run_job, may_replace, is_finished, print_failure)
    for job in provenances.keys() - summaries.keys() if measurements else ():
        provenance = Provenance(job, digest)  # from an earlier run, or from another rank
        if job.source.is_file() and provenance.is_current(job.output):
            summaries[job] = provenance.record.get("summary")
    rows = [row | {"scan": str(job.source)} for job in jobs if (row := summaries.get(job))]
    if measurements and rows:
        spine_files.write_measurement_table(rows, measurements, overwrite=True)
    return status
