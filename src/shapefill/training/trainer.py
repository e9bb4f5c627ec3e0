"""The trainer that every kind of prior uses: a time budget, a checkpoint and the processes."""

import logging
import time
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from torch import nn

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.io.atomic import atomic_write
from shapefill.models.network import Network
from shapefill.progress import Progress, ignore_progress
from shapefill.training.distributed import DistributedContext, LossFunction
from shapefill.training.state import TrainingState

LEARNING_RATE = 3e-3
SAVE_INTERVAL_SECONDS = 20
SAVE_INTERVAL_FRACTION = 0.1  # of a stage, so that a short one is saved too
MIN_SECONDS = 0.01
MAX_CONSECUTIVE_FAILURES = 5  # one bad batch must not end a long run
# Limits on the smoothed loss, as multiples of the initial loss.
MAX_SAVED_LOSS_RATIO, MAX_TRANSIENT_LOSS_RATIO = 3, 30
DIVERGENCE_MESSAGE = "training diverged, so no prior was written; try a lower `rate`"

logger = logging.getLogger(__name__)


class Trainer:
    """One training run. A resumed run repeats nothing that `fit_network` or `save_stage` saved.

    The budget of `seconds` starts now. `seed` is the same in every process, but `rng`, which
    samples the batches, also depends on the rank. `rate_factor` multiplies every learning rate.
    """

    def __init__(
        self,
        seconds: float,
        seed: int = 0,
        context: DistributedContext = DistributedContext(),  # noqa: B008 (it is frozen)
        rate_factor: float = 1.0,
    ) -> None:
        self.deadline = time.monotonic() + seconds
        self.seed, self.rate_factor = seed, rate_factor
        self.context, self.device = context, context.device
        self.checkpoint: Path | None = None  # a directory with one file for each stage
        self.progress: Progress = ignore_progress
        self.rng = np.random.default_rng([seed, 1 + context.rank])

    def get_remaining_seconds(self) -> float:
        return max(self.deadline - time.monotonic(), MIN_SECONDS)

    def load_stage(self, stage: str) -> dict[str, Array]:
        """Return the main process's saved arrays of `stage`, or an empty dict."""
        if not self.checkpoint:
            return {}
        path, load_file = self.checkpoint / f"{stage}.safetensors", safetensors.numpy.load_file
        try:
            return self.context.broadcast_arrays(lambda: load_file(path) if path.exists() else {})
        except (safetensors.SafetensorError, OSError) as error:
            raise InputError(f"{path}: damaged; delete it to repeat stage {stage!r}") from error

    def save_stage(self, stage: str, arrays: dict[str, Array]) -> None:
        if self.checkpoint and self.context.is_main_process:
            with atomic_write(self.checkpoint / f"{stage}.safetensors", overwrite=True) as path:
                path.write_bytes(safetensors.numpy.save(arrays))

    def load_parameters[T: Network](self, network: T, arrays: dict[str, Array]) -> T:
        """Return `network` with trainable `arrays`: each subtree of its `weights` is a module."""
        return network.load_weights(arrays, self.device, nn.ParameterDict)

    def fit_network(
        self,
        stage: str,
        network: nn.Module,
        compute_loss: LossFunction,
        seconds: float,
        learning_rate: float = LEARNING_RATE,
    ) -> int:
        """Train `network` for `seconds`, and return the number of steps.

        It resumes from the checkpoint of `stage`, whose time is deducted from the budget.
        `network` ends in evaluation mode, with the moving average of its weights.
        """
        start_time = time.monotonic()
        state = TrainingState(network, learning_rate * self.rate_factor)
        # The first optimizer takes seconds to import.
        seconds = max(seconds - (time.monotonic() - start_time), MIN_SECONDS)
        if arrays := self.load_stage(stage):
            state.load_arrays(arrays)
            self.deadline -= state.statistics.elapsed * seconds
            # Reseeded in place, so that the resumed run does not repeat its first batches.
            seeds = [self.seed, 1 + self.context.rank, state.statistics.steps]
            self.rng.bit_generator.state = np.random.PCG64(seeds).state
            logger.info(f"{stage}: continuing from {state.statistics.elapsed:.0%}")
        compute_loss = self.context.synchronize_gradients(network.train(), compute_loss)
        # A trained network's gradients have denormals, which make a CPU several times slower.
        torch.set_flush_denormal(True)
        try:
            self.run_steps(stage, state, compute_loss, seconds)
        finally:
            torch.set_flush_denormal(False)
        network.eval().load_state_dict(state.average.state_dict())
        return state.statistics.steps

    def run_steps(
        self, stage: str, state: TrainingState, compute_loss: LossFunction, seconds: float
    ) -> None:
        """Minimize `compute_loss` for the fraction of `seconds` that `state` has not yet used."""
        statistics, failure_count, last_saved = state.statistics, 0, state.statistics.elapsed
        interval = min(SAVE_INTERVAL_SECONDS / seconds, SAVE_INTERVAL_FRACTION)
        start_time = time.monotonic() - statistics.elapsed * seconds
        while statistics.elapsed < 1:
            loss = compute_loss()
            failure_count = 0 if state.update_weights(loss) else failure_count + 1
            # Clocks differ, and a process that stopped alone would leave the others waiting.
            elapsed = (time.monotonic() - start_time) / seconds
            elapsed, mean_loss = self.context.average_values(elapsed, loss.item())
            if not failure_count:
                statistics.record_step(mean_loss, min(elapsed, 1))
            is_last, first_loss = statistics.elapsed == 1, abs(statistics.first_loss)
            limit = MAX_SAVED_LOSS_RATIO if is_last else MAX_TRANSIENT_LOSS_RATIO
            if failure_count == MAX_CONSECUTIVE_FAILURES or statistics.loss > limit * first_loss:
                raise InputError(DIVERGENCE_MESSAGE)
            self.progress(f"{stage}, loss {statistics.loss:.4g}", statistics.elapsed)
            is_due = is_last or statistics.elapsed - last_saved > interval
            if is_due and not statistics.loss > MAX_SAVED_LOSS_RATIO * first_loss:
                last_saved = statistics.elapsed
                self.save_stage(stage, state.export_arrays())
