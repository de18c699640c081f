"""The training loop: step, log, validate and save, until the last step or a reason to stop."""

import math
import time
from collections import deque

import jax
import numpy as np

from locant.config.schema import Config
from locant.errors import DivergedError, Interrupted
from locant.runs.metrics import MetricsLog
from locant.tasks.base import Task
from locant.terminal import note, progress_bar
from locant.training.checkpoints import Checkpoints
from locant.training.devices import DataParallel
from locant.training.progress import Progress
from locant.training.schedule import learning_rate
from locant.training.signals import deferred_signals
from locant.training.step import Outcome, State, Update

# Adam and the norms can keep a ruined model's loss finite.
_DIVERGED_LOSS_RATIO = 100


class Loop:
    """Advances `progress` in place."""

    def __init__(
        self,
        config: Config,
        task: Task,
        state: State,
        progress: Progress,
        checkpoints: Checkpoints,
        log: MetricsLog,
    ) -> None:
        self.seed, self.train = config.seed, config.train
        self.task, self.progress, self.checkpoints, self.log = task, progress, checkpoints, log
        self.devices = DataParallel(Update.of(task.objective, config.train), config.train)
        self.state = self.devices.place(state)
        self._running: deque[tuple[int, Outcome]] = deque()
        self._clock = time.perf_counter()

    def run(self) -> None:
        train, progress = self.train, self.progress
        batches = self.task.batches(progress.cursor)
        with (
            deferred_signals() as signals,
            progress_bar("Training", train.steps, progress.step) as show,
        ):
            while progress.step < train.steps and not progress.out_of_patience(train):
                batch, progress.cursor = next(batches)
                progress.step += 1
                rate = learning_rate(train, progress.step)
                self.state, outcome = self.devices.step(
                    self.state, batch, self.seed, progress.step, rate
                )
                self._running.append((progress.step, outcome))
                # Reading one step behind keeps the devices busy while the next batch is packed.
                self._collect(leave=1)
                self._record_what_is_due()
                show(progress.step, self._status())
                if signals:
                    self._save()
                    raise Interrupted(signals[0], f"Saved step {progress.step:,}.")
        if progress.step not in progress.merits:
            self._record_what_is_due()  # an interrupted run, told to end where it stands

    def _record_what_is_due(self) -> None:
        train, step = self.train, self.progress.step
        validate = step % train.eval_every == 0 or step == train.steps
        if validate or step == 1 or step % train.log_every == 0:
            self._collect()
            self.log.write(self._training_row() | (self._validate() if validate else {}))
        if validate or step % train.checkpoint_every == 0:
            self._save()

    def _collect(self, leave: int = 0) -> None:
        progress = self.progress
        while len(self._running) > leave:
            step, outcome = self._running.popleft()
            loss, tokens, norm = (x.item() for x in self.devices.fetch(outcome))
            progress.first_loss = progress.first_loss or loss
            if not math.isfinite(loss + norm) or loss > _DIVERGED_LOSS_RATIO * progress.first_loss:
                raise DivergedError(
                    f"step {step:,} has loss {loss:.4g} and gradient norm {norm:.4g}"
                )
            if (step - 1) % self.train.log_every == 0:
                progress.window_loss, progress.window_tokens, progress.window_seconds = 0, 0, 0
            seconds = self._lap()
            progress.target_tokens += tokens
            progress.train_seconds += seconds
            progress.window_loss += loss * tokens
            progress.window_tokens += tokens
            progress.window_seconds += seconds
            progress.gradient_norm = norm

    def _lap(self) -> float:
        before, self._clock = self._clock, time.perf_counter()
        return self._clock - before

    def _training_row(self) -> dict[str, float]:
        progress = self.progress
        return {
            "step": progress.step,
            "loss": progress.window_loss / progress.window_tokens,
            "target_tokens": progress.target_tokens,
            "learning_rate": learning_rate(self.train, progress.step),
            "gradient_norm": progress.gradient_norm,
            "tokens_per_second": progress.window_tokens / progress.window_seconds,
        }

    def _status(self) -> str:
        status = f"step {self.progress.step:,}/{self.train.steps:,}"
        row = self._training_row()
        return f"{status}  loss {row['loss']:.3f}  {row['tokens_per_second']:,.0f} tokens/s"

    def _validate(self) -> dict[str, float]:
        params = jax.device_put(self._finite_state().params)
        metrics, self.progress.merits[self.progress.step] = self.task.validate(params)
        scores = "  ".join(f"{name} {value:.3f}" for name, value in metrics.items())
        if not math.isfinite(sum(metrics.values())):
            raise DivergedError(f"step {self.progress.step:,} has {scores}")
        note(f"{self._status()}  {scores}")
        return metrics

    def _save(self) -> None:
        self._collect()
        self.checkpoints.save(self._finite_state(), self.progress, self.train)
        self._lap()  # validating and saving are no part of the training speed

    def _finite_state(self) -> State:
        state = self.devices.fetch(self.state)
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(state)):
            raise DivergedError(f"step {self.progress.step:,} left weights that are not finite")
        return state
