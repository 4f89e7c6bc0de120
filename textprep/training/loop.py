"""The training loop: when to step, log, evaluate, save and stop."""

import logging
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import accumulate, islice, pairwise
from typing import Any

import numpy as np
import torch

from textprep.batching.windows import Cursor
from textprep.config.settings import FitSettings
from textprep.errors import TextprepError
from textprep.model.classifier import Classifier
from textprep.model.devices import Hardware, has_fast_bf16
from textprep.tasks import Outcomes, Task
from textprep.tasks.comparison import differences
from textprep.tasks.evaluation import Evaluation
from textprep.tasks.metrics import is_minimized
from textprep.training.batch import TrainingBatch
from textprep.training.checkpoints import Checkpoints, Tensors, host_copy
from textprep.training.events import Interrupted, signals_as_requests
from textprep.training.progress import Progress
from textprep.training.ranks import Ranks
from textprep.training.recorder import Recorder
from textprep.training.schedules import rate_factor
from textprep.training.state import PAUSES, Identity, State
from textprep.training.stepper import MicroBatch, Stepper

logger = logging.getLogger(__name__)

_Step = tuple[
    list[MicroBatch], int, Cursor
]  # This rank's batches, the rows of all ranks, and the next place.


@dataclass(frozen=True)
class TrainingPlan:
    task: Task
    identity: Identity
    batches: Callable[
        [Cursor], Iterable[TrainingBatch]
    ]  # This rank's batches, from a cursor to its epoch's end.
    epoch_steps: Sequence[int]
    total_steps: int
    learning_rate: float
    time_limit: float  # In seconds.
    evaluate: Callable[[Classifier], Evaluation] | None
    prefers_last: bool  # Whether later weights replace earlier ones unless they are clearly worse.


@dataclass
class Loop:
    stepper: Stepper
    plan: TrainingPlan
    settings: FitSettings
    hardware: Hardware
    ranks: Ranks
    checkpoints: Checkpoints
    recorder: Recorder
    best: Evaluation | None = None
    _best_weights: Tensors = field(default_factory=dict)

    @property
    def progress(self) -> Progress:
        return self.recorder.progress

    @property
    def epochs(self) -> float:
        """The epochs so far, with the share of the current one."""
        cursor = self.progress.cursor
        return cursor.epoch + cursor.step / self.plan.epoch_steps[cursor.epoch]

    def resume(self, state: State, groups: dict[str, dict[str, Any]]) -> None:
        """Go on from a checkpoint's state, and its tensors by group."""
        self.recorder.progress = state.progress
        self.stepper.model.load_state_dict(groups["weights"])
        self.stepper.optimizer.restore(groups["optimizer"], state.loss_scaler)
        self._best_weights = host_copy(groups["best_weights"])
        if stored := groups["best_outputs"]:
            self.best = Evaluation(Outcomes(*map(stored.pop, Outcomes._fields)), **stored)
        if self.progress.best_step == self.progress.step:
            self._keep_weights_as_best()
        logger.info("Resuming from the checkpoint of step %d.", self.progress.step)
        if (before := state.precision) not in (None, self.hardware.precision):
            logger.warning(
                "The run began in %s precision, and continues in %s.", before, self.hardware.precision
            )

    def run(self, *, save_at_end: bool = False) -> str:
        """Train, leave the best weights in the model, and return why it ended."""
        evaluation_steps = self._evaluation_steps()
        self.recorder.emit("start", {"history": self.progress.history})
        self.recorder.restart_clock()
        with signals_as_requests(self.recorder.request), closing(self._delivered(evaluation_steps)) as steps:
            while not (reason := self._reason_to_stop()):
                self._train(*next(steps))
                step = self.progress.step
                if self.recorder.is_due_to_log(self.settings.log_steps):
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
                self.recorder.request.signal_number,
            )
        # After the checkpoint, so that an extra evaluation leaves no trace in a resumed run.
        self._log()
        if self.progress.evaluated_step < self.progress.step or self.best is None:
            self._evaluate()
        self._check_weights()
        self.stepper.model.load_state_dict(self._best_weights, strict=False)
        self.recorder.update_seconds()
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
        step = self.progress.step + 1
        # Dropout is a function of the step, so no generator's state has to be saved.
        seeds = np.random.SeedSequence([self.settings.seed, step, self.ranks.rank])
        seed = int(seeds.generate_state(1, np.uint64)[0])
        self.stepper.step(micro_batches, step_rows=step_rows, rate=self._rate(step), seed=seed)
        self.progress.cursor = cursor
        self.recorder.note_step(step_rows, epoch=cursor.epoch, learning_rate=self._rate(step))

    def _rate(self, step: int) -> float:
        settings = self.settings
        factor = rate_factor(settings.schedule, step, total=self.plan.total_steps, warmup=settings.warmup)
        return self.plan.learning_rate * factor

    def _reason_to_stop(self) -> str | None:
        self.recorder.update_seconds()
        if self.progress.step >= self.plan.total_steps:
            return "completed"
        if reason := self.progress.reason_to_stop(self.settings):
            return reason
        request = self.recorder.request
        # Ranks differ in their signals and clocks, and must all stop at one step.
        is_late = self.progress.step and self.progress.seconds >= self.plan.time_limit
        requests = {"signal": request.signal_number, "callback": request.by_callback, "time_limit": is_late}
        votes = self.ranks.sum(*requests.values())
        return next((reason for reason, count in zip(requests, votes, strict=True) if count), None)

    def _log(self) -> None:
        self._collect_loss()
        if self.progress.unlogged_rows:
            scaler = self.stepper.optimizer.scaler
            in_fp16 = {"loss_scale": scaler.get_scale()} if scaler.is_enabled() else {}
            self.recorder.log(epoch=self.epochs, learning_rate=self._rate(self.progress.step), **in_fp16)

    def _evaluate(self) -> None:
        if self.plan.evaluate is None:
            return
        self._check_weights()
        evaluation = self.plan.evaluate(self.stepper.model)
        if not np.isfinite(evaluation.outcomes.losses).all():
            raise self._diverged("The dev loss is")
        scores = self.plan.task.score(evaluation.outcomes)
        keeps = self.plan.prefers_last and not self._is_clearly_worse(evaluation)
        if self.progress.note_evaluation(scores, str(self.settings.metric), keeps=keeps):
            self._keep_weights_as_best()
            self.best = evaluation
        self.recorder.log_scores(scores)

    def _is_clearly_worse(self, evaluation: Evaluation) -> bool:
        """Tell whether the dev rows show, beyond chance, that the kept weights are better than these."""
        if self.best is None or len(evaluation.outcomes.targets) < 2:
            return False
        metric = str(self.settings.metric)
        change = differences(self.plan.task, self.best.outcomes, evaluation.outcomes)[metric]
        return not change["is_noise"] and (change["value"] > 0) == is_minimized(metric)

    def _keep_weights_as_best(self) -> None:
        model = self.stepper.model
        frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
        self._best_weights = host_copy({k: v for k, v in model.state_dict().items() if k not in frozen})

    def _save(self) -> None:
        self._check_weights()
        self.recorder.update_seconds()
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
        self.recorder.emit("checkpoint", {"path": path})

    def _collect_loss(self) -> None:
        [loss] = self.ranks.sum(self.stepper.take_loss())
        if not math.isfinite(loss):
            raise self._diverged("The loss is")
        self.progress.unlogged_loss += loss

    def _check_weights(self) -> None:
        """Raise if the loss or the weights are no longer finite.

        A diverged model must never be scored, or displace a good checkpoint.
        """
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
