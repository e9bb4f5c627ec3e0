"""Running jobs in sequence, past any that fail, and partitioning them under torchrun."""

import os
from collections.abc import Callable
from datetime import timedelta

from shapefill.cli.console import logger, show_progress
from shapefill.cli.jobs import Job
from shapefill.errors import InputError, NoFit
from shapefill.io.atomic import validate_output_path
from shapefill.progress import Progress

type Failures = dict[str, int]
"""The exit status of each input that failed."""

MAX_LISTED_FAILURES = 20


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
    rank = int(os.environ["RANK"]) if is_under_torchrun() else 0
    world_size = int(os.environ["WORLD_SIZE"]) if is_under_torchrun() else 1
    failures: Failures = {}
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
    if world_size > 1:
        failures = gather_failures(failures)
        if rank:  # rank 0 reports for all
            return 0
    if failures and len(jobs) > 1:
        names = ", ".join(list(failures)[:MAX_LISTED_FAILURES])
        ellipsis = ", ..." if len(failures) > MAX_LISTED_FAILURES else ""
        logger.error(f"{len(failures)} of {len(jobs)} failed: {names}{ellipsis}")
    return min(failures.values(), default=0)


def is_under_torchrun() -> bool:
    """RANK and WORLD_SIZE alone are no evidence: schedulers export them to every process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def select_local_gpu() -> None:
    """Under torchrun, make "cuda" refer to a different GPU in each process of a machine."""
    if is_under_torchrun():
        from torch import cuda

        if cuda.is_available():
            cuda.set_device(int(os.environ["LOCAL_RANK"]) % cuda.device_count())


def gather_failures(failures: Failures) -> Failures:
    """Wait for all ranks, because torchrun terminates them as soon as one exits with an error."""
    from torch import distributed

    distributed.init_process_group("gloo", timeout=timedelta(days=7))
    by_rank: list[Failures] = [{} for _ in range(distributed.get_world_size())]
    distributed.all_gather_object(by_rank, failures)
    distributed.destroy_process_group()
    return {name: status for rank_failures in by_rank for name, status in rank_failures.items()}
