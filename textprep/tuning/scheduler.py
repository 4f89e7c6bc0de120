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


@dataclass
class _Attempt:
    trial: Trial
    process: CandidateProcess | None = None
    started: float = field(default_factory=time.monotonic)
    is_scored: bool = False  # From then on, only the saving can fail.


@dataclass
class Scheduler:
    plan: SearchPlan
    study: Study
    folder: SearchFolder
    devices: Sequence[str]
    hooks: bytes
    listeners: Sequence[Listener]

    def __post_init__(self) -> None:
        self._attempts: dict[int, _Attempt] = {}  # By their place in `devices`.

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
                self._attempts[slot] = _Attempt(trial)
                self._start(slot)
                if time.monotonic() >= deadline:
                    return

    def _start(self, slot: int) -> None:
        attempt = self._attempts[slot]
        trial = attempt.trial
        self.study.record(trial)
        self._notify("created", trial)
        try:
            assignment = self._assignment(trial)
        except TextprepError as error:  # Values that are each valid can still clash.
            self._end(slot, "failed", reason=str(error))
            return
        attempt.process = CandidateProcess(assignment)
        attempt.process.begin()
        trial.status, attempt.started = "running", time.monotonic()
        self.study.record(trial)
        self._notify("running", trial, pid=attempt.process.pid)

    def _assignment(self, trial: Trial) -> Assignment:
        title = f"{self.plan.settings.title or self.folder.path.resolve().name}, trial {trial.number}"
        settings = self.plan.candidate(
            trial.params,
            **{
                "out": self.folder.trial_folder(trial).path.absolute(),
                "title": title,
                "device": trial.device,
            },
            # An interrupted trial starts again, so it needs no checkpoints. Only the winner is tested.
            **{"save_steps": 0, "test": None, "resume": False, "overwrite": True, "quiet": True},
        )
        dataset = self.plan.dataset(trial.params)
        return Assignment(trial.number, trial.params, settings, dataset, self.hooks, len(self.devices))

    def _listen(self) -> bool:
        """Handle what the candidates have to say, and return whether any has ended."""
        processes = {slot: attempt.process for slot, attempt in self._attempts.items() if attempt.process}
        if processes:
            wait([process.pipe for process in processes.values()], timeout=1)
        for slot, process in processes.items():
            if message := process.receive():
                self._handle(slot, process, *message)
        return len(self._attempts) < len(processes)

    def _handle(self, slot: int, process: CandidateProcess, kind: str, values: dict[str, Any]) -> None:
        attempt = self._attempts[slot]
        trial = attempt.trial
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
                self._end(slot, "pruned", reason=f"Behind the median at step {trial.step}.")
        elif kind == "result":
            self._note_result(slot, process, **values)
        elif kind == "warning":
            logger.warning("Trial %d: %s", trial.number, values["message"])
        elif kind == "saved":
            self._end(slot, "complete")
        elif attempt.is_scored:
            self._end(slot, "complete", reason=_unsaved(trial, values["reason"]), trace=values["traceback"])
        else:
            self._end(slot, "failed", reason=values["reason"], trace=values["traceback"])

    def _note_evaluation(self, trial: Trial, values: dict[str, Any]) -> bool:
        """Whether the trial may go on."""
        goal = self.plan.goal
        trial.evaluations.append((trial.step, values[goal.metric]))
        if goal.follows_curve:
            best = min if goal.direction == "minimize" else max
            trial.best_step, trial.score = best(trial.evaluations, key=lambda point: point[1])
        self._notify("evaluation", trial, **values)
        is_behind = goal.follows_curve and self.study.should_prune(trial)
        may_prune = self.plan.settings.prune and _GRACE <= trial.step / trial.total_steps < 1
        return not (is_behind and may_prune)

    def _note_result(self, slot: int, process: CandidateProcess, scores: dict, best_step: int) -> None:
        attempt, goal = self._attempts[slot], self.plan.goal
        trial = attempt.trial
        trial.scores, trial.best_step, trial.score = scores, best_step, scores.get(goal.score)
        attempt.is_scored = trial.score is not None
        if not attempt.is_scored:
            self._end(slot, "failed", reason=f"It has no score {goal.score!r}, only {', '.join(scores)}.")
        elif self.folder.would_keep(trial, goal):
            process.send("save")
        else:
            self._end(slot, "complete")

    def _end(self, slot: int, status: Status, *, reason: str | None = None, trace: str | None = None) -> None:
        attempt = self._attempts.pop(slot)
        trial = attempt.trial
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
                "Trial %d: its files could not be moved, which --resume retries: %s", trial.number, error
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


def _unsaved(trial: Trial, reason: str) -> str:
    reason = f"Its model was not saved. {reason}"
    logger.warning("Trial %d keeps its score. %s", trial.number, reason)
    return reason
