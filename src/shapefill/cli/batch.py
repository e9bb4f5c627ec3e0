"""Running jobs in sequence, past any that fail, and partitioning them under torchrun."""

import os
from collections.abc import Callable
from datetime import timedelta

from shapefill.cli.console import logger, show_progress
from shapefill.cli.jobs import Job
from shapefill.errors import InputError, NoFit
from shapefill.io.atomic import validate_output_path
from shapefill.progress import Progress

MAX_LISTED_FAILURES = 20
# RANK and WORLD_SIZE alone are no evidence of torchrun: schedulers export them to every process.
TORCHRUN_VARIABLE = "TORCHELASTIC_RUN_ID"


def run_batch(
    jobs: list[Job],
    run_job: Callable[[Job, Progress], None],
    allow_existing: bool,
    is_finished: Callable[[Job], bool] = lambda job: False,
    on_failure: Callable[[Job, str, int], None] = lambda job, message, status: None,
) -> int:
    """Run this rank's part of `jobs`, and return the exit status of the whole batch.

    Finished jobs are skipped. `on_failure` receives a job, its error message and its exit status.
    """
    rank, world_size = 0, 1
    if TORCHRUN_VARIABLE in os.environ:
        rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    failures: dict[str, int] = {}  # the exit status of each input that failed
    for number, job in list(enumerate(jobs, 1))[rank::world_size]:
        prefix = f"[{number}/{len(jobs)}] " if len(jobs) > 1 else ""
        try:
            if is_finished(job):
                logger.info(f"{prefix}{job.source}: already done")
                continue
            for path in job.output_paths:
                validate_output_path(path, allow_existing)
            with show_progress(prefix + job.source.name) as progress:
                run_job(job, progress)
            logger.info(f"{prefix}{job.source} -> {job.output}")
        except Exception as error:
            is_expected = isinstance(error, InputError | NoFit | PermissionError)
            if not is_expected and len(jobs) == 1:
                raise
            message = str(error) if is_expected else repr(error)
            message = message if str(job.source) in message else f"{job.source}: {message}"
            status = getattr(error, "status", InputError.status) if is_expected else 1
            failures[str(job.source)] = status
            logger.error(prefix + message)
            on_failure(job, message, status)
    if world_size > 1:  # wait for all ranks: torchrun terminates them as soon as one fails
        from torch import distributed

        distributed.init_process_group("gloo", timeout=timedelta(days=7))
        distributed.all_gather_object(by_rank := [failures] * world_size, failures)
        distributed.destroy_process_group()
        failures = {name: status for one in by_rank for name, status in one.items()}
        if rank:  # rank 0 reports for all
            return 0
    if failures and len(jobs) > 1:
        names = ", ".join(list(failures)[:MAX_LISTED_FAILURES])
        ellipsis = ", ..." if len(failures) > MAX_LISTED_FAILURES else ""
        logger.error(f"{len(failures)} of {len(jobs)} failed: {names}{ellipsis}")
    return min(failures.values(), default=0)


def select_local_gpu() -> None:
    """Under torchrun, make "cuda" refer to a different GPU in each process of a machine."""
    if TORCHRUN_VARIABLE in os.environ:
        from torch import cuda

        if cuda.is_available():
            cuda.set_device(int(os.environ["LOCAL_RANK"]) % cuda.device_count())
