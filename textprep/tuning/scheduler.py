"""Keep every device busy with a candidate, and record what becomes of each."""

import copy
import logging
import math
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any

from textprep.errors import TextprepError
from textprep.tuning.candidate import Assignment
from textprep.tuning.folder import SearchFolder
from textprep.tuning.plan import SearchPlan
from textprep.tuning.processes import CandidateProcess
from textprep.tuning.study import HEARTBEAT_SECONDS, Study
from textprep.tuning.trial import Listener, Status, Trial, TrialEvent

logger = logging.getLogger(__name__)

# Early scores mostly measure the warm-up, so no trial is pruned before this share of its steps.
_GRACE = 0.3
# An interrupted trial starts again, so it needs no checkpoints. Only the best is tested.
_FIXED = {"save_steps": 0, "test": None, "resume": False, "overwrite": True, "quiet": True}


@dataclass(eq=False)
class _Attempt:
    trial: Trial
    slot: int  # Its place in `devices`.
    process: CandidateProcess | None = None
    started: float = field(default_factory=time.monotonic)


@dataclass
class Scheduler:
    plan: SearchPlan
    study: Study
    folder: SearchFolder
    devices: Sequence[str]
    hooks: bytes
    listeners: Sequence[Listener]
    _attempts: dict[int, _Attempt] = field(default_factory=dict)  # By slot.

    def run(self) -> None:
        last_beat = time.monotonic()
        deadline = last_beat + (self.plan.settings.timeout or math.inf)
        try:
            has_room = True
            while has_room or self._attempts:
                if has_room:
                    self._fill(deadline)
                has_room = self._listen() and time.monotonic() < deadline
                if time.monotonic() - last_beat > HEARTBEAT_SECONDS:
                    self.study.heartbeat()
                    last_beat = time.monotonic()
        finally:
            self._abandon()

    def _fill(self, deadline: float) -> None:
        for slot, device in enumerate(self.devices):
            while slot not in self._attempts and (trial := self.study.claim()):
                trial.device, trial.place = device, f"{socket.gethostname()}:{self.folder.path.absolute()}"
                self._attempts[slot] = _Attempt(trial, slot)
                self._start(self._attempts[slot])
                if time.monotonic() >= deadline:
                    return

    def _start(self, attempt: _Attempt) -> None:
        trial, title = attempt.trial, f"{self.plan.title}, trial {attempt.trial.number}"
        self.study.record(trial)
        self._notify("created", trial)
        out = self.folder.trial_folder(trial).path.absolute()
        try:
            recipe = self.plan.recipe(trial.params, out=out, title=title, device=trial.device, **_FIXED)
            split = self.plan.data(trial.params).split
        except TextprepError as error:  # Values that are each valid can still clash.
            self._end(attempt, "failed", reason=str(error))
            return
        assignment = Assignment(trial.number, trial.params, recipe, split, self.hooks, len(self.devices))
        attempt.process = CandidateProcess(assignment)
        attempt.process.begin()
        trial.status, attempt.started = "running", time.monotonic()
        self.study.record(trial)
        self._notify("running", trial, pid=attempt.process.pid)

    def _listen(self) -> bool:
        """Handle the candidates' messages, and return whether any has ended."""
        running = {attempt: attempt.process for attempt in self._attempts.values() if attempt.process}
        if running:
            wait([process.pipe for process in running.values()], timeout=1)
        for attempt, process in running.items():
            if message := process.receive():
                self._handle(attempt, process, *message)
        return len(self._attempts) < len(running)

    def _handle(self, attempt: _Attempt, process: CandidateProcess, kind: str, values: dict) -> None:
        trial, goal = attempt.trial, self.plan.goal
        trial.seconds = time.monotonic() - attempt.started
        trial.step = values.pop("step", trial.step)
        trial.total_steps = values.pop("total_steps", trial.total_steps)
        if kind == "progress":
            trial.losses += [(trial.step, values["loss"])] if values else []
            self._notify("progress", trial, **values)
        elif kind == "evaluation":
            if self._note_evaluation(trial, values):
                process.send("go on")
            else:
                reason = f"The trial was behind the median score at step {trial.step}."
                self._end(attempt, "pruned", reason=reason)
        elif kind == "result":
            trial.scores, trial.best_step = values["scores"], values["best_step"]
            trial.score = trial.scores.get(goal.score)
            if trial.score is None:
                reason = f"The trial has no score {goal.score!r}, only {', '.join(trial.scores)}."
                self._end(attempt, "failed", reason)
            elif self.folder.would_keep(trial, goal):
                process.send("save")
            else:
                self._end(attempt, "complete")
        elif kind == "warning":
            logger.warning("Trial %d: %s", trial.number, values["message"])
        elif kind == "saved":
            self._end(attempt, "complete")
        elif trial.scores:  # Only the saving has failed.
            reason = f"The trial's model was not saved. {values['reason']}"
            logger.warning("Trial %d keeps its score. %s", trial.number, reason)
            self._end(attempt, "complete", reason, values["traceback"])
        else:
            self._end(attempt, "failed", values["reason"], values["traceback"])

    def _note_evaluation(self, trial: Trial, values: dict[str, Any]) -> bool:
        """Record a trial's evaluation, and tell whether the trial may go on."""
        goal = self.plan.goal
        trial.evaluations.append((trial.step, values[goal.metric]))
        if goal.follows_curve:
            best = min if goal.direction == "minimize" else max
            trial.best_step, trial.score = best(trial.evaluations, key=lambda point: point[1])
        self._notify("evaluation", trial, **values)
        is_behind = goal.follows_curve and self.study.should_prune(trial)
        may_prune = self.plan.settings.prune and _GRACE <= trial.step / trial.total_steps < 1
        return not (is_behind and may_prune)

    def _end(self, attempt: _Attempt, status: Status, reason: str | None = None, trace: Any = None) -> None:
        trial = self._attempts.pop(attempt.slot).trial
        if attempt.process is not None:
            attempt.process.close()
        trial.status, trial.reason, trial.traceback = status, reason, trace
        trial.score = None if status == "failed" else trial.score
        # The score first, so that it outlives whatever happens to the model.
        is_recorded = self.study.record(trial)
        try:
            if is_recorded and status == "complete":
                self.folder.keep_if_best(trial, self.plan.goal)
            self.folder.clean_up(trial)
        except OSError as error:
            logger.warning(
                "The files of trial %d could not be moved: %s. Run with --resume to try again.",
                trial.number,
                error,
            )
        self._notify(status, trial)

    def _abandon(self) -> None:
        for attempt in self._attempts.values():
            if attempt.process is not None:
                attempt.process.close()
        for attempt in self._attempts.values():
            attempt.trial.status = "interrupted"
            self.study.release(attempt.trial.number)
            self.folder.clean_up(attempt.trial)
            self._notify("interrupted", attempt.trial)

    def _notify(self, kind: Any, trial: Trial, **values: Any) -> None:
        for listener in self.listeners:
            try:
                listener(TrialEvent(kind, copy.deepcopy(trial), dict(values)))
            except (Exception, SystemExit) as error:
                name = getattr(listener, "__name__", type(listener).__name__)
                logger.warning("The listener %s raised %r. The search goes on.", name, error, exc_info=True)
