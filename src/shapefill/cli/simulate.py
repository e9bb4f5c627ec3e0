"""shapefill simulate"""

import math
import zlib
from pathlib import Path
from typing import Literal

import numpy as np

from shapefill.cli.arguments import Output, Seed
from shapefill.cli.batch import run_batch
from shapefill.cli.jobs import Job, plan_jobs, validate_distinct_paths
from shapefill.completion.options import validate_seed
from shapefill.completion.preprocessing import validate_point_count
from shapefill.errors import InputError
from shapefill.io.files import read_shape, write_shape
from shapefill.progress import Progress
from shapefill.simulation.objects import simulate_object_scan


def simulate(
    *shapes: Path,
    output: Output,
    mode: Literal["view", "sparse", "cut", "lidar", "ultrasound"],
    noise: float = 0.0,
    format: str | None = None,
    seed: Seed = 0,
    overwrite: bool = False,
) -> int:
    """Make partial scans from complete shapes, each in its shape's frame and units.

    Parameters
    ----------
    shapes
        Files or directories. Objects have +Z up; spines are in RAS millimetres.
    output
        A file; or a directory, which gets NAME.ply for each shape.
    mode
        One depth image; the same with 600 points; a quarter or half cut off; LiDAR rings; or a
        sweep over the back of a spine.
    noise
        The standard deviation of the noise on an object's scan, as a fraction of its radius.
    format
        The suffix of the scans in a directory.
    overwrite
        Replace existing scans.
    """
    validate_seed(seed)
    if not 0 <= noise < math.inf:
        raise InputError(f"--noise must be zero or positive, not {noise}")
    if noise and mode == "ultrasound":
        raise InputError(f"--noise {noise} applies only to objects: a sweep has its own noise")
    jobs = plan_jobs(shapes, output, format)
    validate_distinct_paths(jobs)

    def run_job(job: Job, progress: Progress) -> None:
        shape = read_shape(job.source)
        # Seeded by name, so that a shape's view does not depend on the other inputs.
        rng = np.random.default_rng([seed, zlib.crc32(bytes(Path(job.source.name)))])
        if shape.faces is None:
            validate_point_count(len(np.unique(shape.points[:10_000], axis=0)))
        if mode == "ultrasound":
            from shapefill.simulation.ultrasound import simulate_ultrasound_scan

            scan = simulate_ultrasound_scan(shape, rng)
        else:
            scan = simulate_object_scan(shape, mode, rng, noise)
        write_shape(scan, job.output, overwrite)

    return run_batch(jobs, run_job, allow_existing=overwrite)
