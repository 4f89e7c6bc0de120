"""The training loop: when to step, log, evaluate, save and stop."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from textprep.batching.windows import Cursor
from textprep.config.settings import FitSettings
from textprep.errors import TextprepError
from textprep.model.classifier import Classifier
from textprep.model.devices import Hardware, has_fast_bf16
from textprep.tasks import Outcomes, Task
from textprep.training.batch import Batch
from textprep.training.checkpoints import Checkpoint, Checkpoints, Tensors, host_copy
from textprep.training.events import Callback, Event, Interrupted, Kind, StopRequest, signals_as_requests
from textprep.training.progress import Progress
from textprep.training.ranks import Ranks
from textprep.training.schedules import rate_factor
from textprep.training.state import PAUSES, Identity, State
from textprep.training.stepper import MicroBatch, Stepper

logger = logging.getLogger(__name__)

_Step = tuple[
    list[MicroBatch], int, Cursor
]  # This rank's batches, the rows of all ranks, and the next place.


class Evaluation(NamedTuple):
    outcomes: Outcomes
    # To calibrate by. Of every row, or with very many labels of a random few.
    logits: np.ndarray
    logit_rows: np.ndarray


@dataclass(frozen=True)
class TrainingPlan:
    task: Task
    identity: Identity
    batches: Callable[[Cursor], Iterable[Batch]]  # This rank's batches, from a cursor to its epoch's end.
    epoch_steps: Sequence[int]
    total_steps: int
    learning_rate: float
    evaluate: Callable[[Classifier], Evaluation] | None


@dataclass
class Loop:
    stepper: Stepper
    plan: TrainingPlan
    settings: FitSettings
    hardware: Hardware
    ranks: Ranks
    checkpoints: Checkpoints
    callbacks: Sequence[Callback]
    request: StopRequest

    def __post_init__(self) -> None:
        self.progress = Progress()
        self.best: Evaluation | None = None
        self._best_weights: Tensors = {}
        self._clock = time.monotonic()

    def resume(self, checkpoint: Checkpoint) -> None:
        def load(group: str) -> Tensors:
            return self.ranks.share(checkpoint.tensors(group) if self.ranks.is_main else {})

        self.progress, renamed = checkpoint.state.progress, self.stepper.model.from_checkpoint
        self.stepper.model.load_state_dict(renamed(load("weights")))
        self.stepper.optimizer.restore(renamed(load("optimizer")), checkpoint.state.loss_scaler)
        self._best_weights = host_copy(renamed(load("best_weights")))
        stored = {name: tensor.clone().numpy() for name, tensor in load("best_outputs").items()}
        if (logits := stored.get("outputs")) is not None:  # Version 1.
            self.best = Evaluation(
                self.plan.task.outcomes(logits, stored["targets"]), logits, np.arange(len(logits))
            )
        elif stored:
            self.best = Evaluation(Outcomes(*map(stored.pop, Outcomes._fields)), **stored)
        if self.progress.best_step == self.progress.step:
            self._keep_weights_as_best()
        logger.warning("Resuming from the checkpoint of step %d.", self.progress.step)
        if (before := checkpoint.state.precision) not in (None, self.hardware.precision):
            logger.warning(
                "The run began in %s precision, and continues in %s.", before, self.hardware.precision
            )

    def run(self, *, save_at_end: bool = False) -> str:
        """Train, leave the best weights in the model, and return why it ended."""
        evaluation_steps = self._evaluation_steps()
        self._emit("start", history=self.progress.history)
        self._clock = time.monotonic()
        with signals_as_requests(self.request), closing(self._delivered(evaluation_steps)) as steps:
            while not (reason := self._reason_to_stop()):
                self._train(*next(steps))
                step = self.progress.step
                if step == self.plan.total_steps or step % self.settings.log_steps == 0:
                    self._log()
                if step in evaluation_steps:
                    self._evaluate()
                if self.settings.save_steps and step % self.settings.save_steps == 0:
                    self._save()
            if save_at_end or reason in ("signal", *PAUSES):
                self._save()
        if reason == "signal":
            raise Interrupted(
                f"Stopped at step {self.progress.step}, with a checkpoint. Continue with --resume.",
                self.request.signal_number,
            )
        # After the checkpoint, so that an extra evaluation leaves no trace in a resumed run.
        self._log()
        if self.progress.evaluated_step < self.progress.step or self.best is None:
            self._evaluate()
        self._check_weights()
        self.stepper.model.load_state_dict(self._best_weights, strict=False)
        self._update_seconds()
        return reason

    def _evaluation_steps(self) -> set[int]:
        """Return the steps still to come after which the dev rows are scored. The last step is one."""
        every = self.settings.eval_steps
        total = self.plan.total_steps
        planned = range(every, total, every) if every else accumulate(self.plan.epoch_steps)
        return {step for step in [*planned, total] if self.progress.step < step <= total}

    def _delivered(self, evaluation_steps: set[int]) -> Generator[_Step, None, None]:
        """Give the steps on the device. None is prepared until the evaluation before it has ended.

        A thread prepares a GPU's steps, and must not be inside the user's functions while the dev graph is.
        """
        steps = self._steps()
        for start, end in pairwise([self.progress.step, *sorted(evaluation_steps)]):
            yield from self.hardware.deliver(islice(steps, end - start))

    def _steps(self) -> Iterator[_Step]:
        start, remaining = self.progress.cursor, self.plan.total_steps - self.progress.step
        starts = [start, *map(Cursor, range(start.epoch + 1, len(self.plan.epoch_steps)))]
        for batch in islice((batch for start in starts for batch in self.plan.batches(start)), remaining):
            remaining -= 1
            if batch.cursor is None:
                raise TextprepError(
                    "A stage after batch_frames returned a new batch without the cursor, which records the "
                    "batch's position in the data. Make the stage change the batch in place or with "
                    "textprep.assign, and return that batch."
                )
            yield self.stepper.split(batch), batch.step_rows, batch.cursor
        if remaining:
            raise TextprepError(
                "The graph gave fewer batches than it planned. Filter rows before batch_frames."
            )

    def _train(self, micro_batches: list[MicroBatch], step_rows: int, cursor: Cursor) -> None:
        progress = self.progress
        progress.step += 1
        # Dropout is a function of the step, so no generator's state has to be saved.
        seeds = np.random.SeedSequence([self.settings.seed, progress.step, self.ranks.rank])
        seed = int(seeds.generate_state(1, np.uint64)[0])
        self.stepper.step(micro_batches, step_rows=step_rows, rate=self._rate(), seed=seed)
        progress.cursor = cursor
        progress.rows += step_rows
        progress.unlogged_rows += step_rows
        self._emit("step", epoch=cursor.epoch, rows=step_rows, learning_rate=self._rate())

    def _rate(self) -> float:
        settings, total = self.settings, self.plan.total_steps
        factor = rate_factor(settings.schedule, self.progress.step, total=total, warmup=settings.warmup)
        return self.plan.learning_rate * factor

    def _reason_to_stop(self) -> str | None:
        self._update_seconds()
        if self.progress.step >= self.plan.total_steps:
            return "completed"
        if reason := self.progress.reason_to_stop(self.settings):
            return reason
        request = self.request
        # Ranks differ in their signals and clocks, and must all stop at one step.
        is_late = self.progress.step and self.progress.seconds >= (self.settings.time_limit or math.inf)
        requests = {"signal": request.signal_number, "callback": request.by_callback, "time_limit": is_late}
        votes = self.ranks.sum(*requests.values())
        return next((reason for reason, count in zip(requests, votes, strict=True) if count), None)

    def _log(self) -> None:
        progress, cursor = self.progress, self.progress.cursor
        self._collect_loss()
        if not progress.unlogged_rows:
            return
        self._update_seconds()
        values = {
            "epoch": cursor.epoch + cursor.step / self.plan.epoch_steps[cursor.epoch],
            "rows": progress.rows,
            "loss": progress.unlogged_loss / progress.unlogged_rows,
            "learning_rate": self._rate(),
            "seconds": progress.seconds,
            "rows_per_second": progress.rows / max(progress.seconds, 1e-9),
        }
        if self.stepper.optimizer.scaler.is_enabled():
            values["loss_scale"] = self.stepper.optimizer.scaler.get_scale()
        progress.unlogged_loss, progress.unlogged_rows = 0.0, 0
        self._record("log", values)

    def _evaluate(self) -> None:
        if self.plan.evaluate is None:
            return
        self._check_weights()
        evaluation = self.plan.evaluate(self.stepper.model)
        if not np.isfinite(evaluation.outcomes.losses).all():
            raise self._diverged("The dev loss is")
        scores = self.plan.task.score(evaluation.outcomes)
        if self.progress.note_evaluation(scores, str(self.settings.metric)):
            self._keep_weights_as_best()
            self.best = evaluation
        self._record("evaluation", {name: value for name, value in scores.items() if name != "per_class"})

    def _keep_weights_as_best(self) -> None:
        model = self.stepper.model
        frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
        self._best_weights = host_copy({k: v for k, v in model.state_dict().items() if k not in frozen})

    def _save(self) -> None:
        self._check_weights()
        self._update_seconds()
        progress = self.progress
        state = State(
            self.plan.identity, progress, self.stepper.optimizer.scaler.state_dict(), self.hardware.precision
        )
        outputs = self.best.outcomes._asdict() | self.best._asdict() if self.best else {}
        outputs.pop("outcomes", None)
        groups = {
            "weights": self.stepper.model.state_dict(),
            "optimizer": self.stepper.optimizer.state(),
            "best_weights": {} if progress.best_step == progress.step else self._best_weights,
            "best_outputs": {name: torch.from_numpy(values) for name, values in outputs.items()},
        }
        path = self.ranks.on_main(lambda: self.checkpoints.save(state, groups))
        self._emit("checkpoint", path=path)

    def _collect_loss(self) -> None:
        [loss] = self.ranks.sum(self.stepper.take_loss())
        if not math.isfinite(loss):
            raise self._diverged("The loss is")
        self.progress.unlogged_loss += loss

    def _check_weights(self) -> None:
        """A diverged model must never be scored, or displace a good checkpoint."""
        self._collect_loss()
        if not self.stepper.weights_are_finite():
            raise self._diverged("The weights are")

    def _diverged(self, subject: str) -> TextprepError:
        wider = "bf16" if has_fast_bf16(self.hardware.device) else "fp32"
        advice = f", or use --precision {wider}" if self.hardware.precision == "fp16" else ""
        return TextprepError(
            f"{subject} not finite at step {self.progress.step}: training has diverged. "
            f"Lower --learning-rate (now {self.plan.learning_rate:g}), raise --warmup "
            f"or lower --clip-norm{advice}."
        )

    def _update_seconds(self) -> None:
        now = time.monotonic()
        self.progress.seconds += now - self._clock
        self._clock = now

    def _record(self, kind: Kind, values: dict[str, Any]) -> None:
        self.progress.history.append({"kind": kind, "step": self.progress.step, **values})
        self._emit(kind, **values)

    def _emit(self, kind: Kind, **values: Any) -> None:
        event = Event(
            kind, self.progress.step, self.plan.total_steps, values, self.stepper.model, self.request
        )
        for callback in self.callbacks:
            callback(event)
