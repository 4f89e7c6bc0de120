"""The callbacks that every run has: a progress display, a JSON Lines log and TensorBoard."""

import json
import logging
import math
import sys
import time
import uuid
from pathlib import Path
from typing import Any

from tqdm import tqdm

from textprep.base.ownership import OwnedFolder
from textprep.errors import TextprepError, import_extra
from textprep.training.events import Event

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
# The time is estimated after these steps, once they have also taken these seconds or this share of the fit.
_FEWEST_TIMED_STEPS, _TIMED_SECONDS, _TIMED_SHARE = 3, 5, 0.1


def brief(scores: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items() if isinstance(value, float))


def roughly(seconds: float) -> str:
    """Put a time in words, with no more digits than an estimate bears."""
    unit, size = ("hour", 3600) if seconds >= 6000 else ("minute", 60) if seconds >= 100 else ("second", 1)
    count = max(round(float(f"{seconds / size:.2g}")), 1)
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


class ProgressDisplay:
    """An early estimate of the time, then a bar on a terminal, and elsewhere a plain line now and then.

    `further_fits` is the work that the run does after this fit, as a multiple of this fit.
    """

    def __init__(self, *, further_fits: float = 0.0, time_limit: float | None = None) -> None:
        self._further_fits = further_fits
        self._time_limit = time_limit or math.inf
        self._bar = tqdm(disable=True)
        self._last_line = time.monotonic()
        self._first_step: int | None = None  # It sets things up, so the clock starts when it has ended.
        self._clock = 0.0
        self._has_estimated = False

    def __call__(self, event: Event) -> None:
        if event.kind == "start":
            self._bar = tqdm(
                total=event.total_steps, initial=event.step, unit="step", dynamic_ncols=True, disable=None
            )
        elif event.kind == "step":
            self._bar.update()
            if self._first_step is None:
                self._first_step, self._clock = event.step, time.monotonic()
            elif not self._has_estimated:
                self._estimate(event, timed=event.step - self._first_step)
        elif event.kind == "log":
            status = f"loss {event.values['loss']:.4f}, {event.values['rows_per_second']:,.0f} rows/s"
            is_due = time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
            if not self._bar.disable:
                self._bar.set_postfix_str(status, refresh=False)
            elif is_due or event.step == event.total_steps:
                if self._has_estimated and event.step < event.total_steps:
                    status += f", about {roughly(self._seconds_left(event))} left"
                logger.info("Step %d/%d: %s", event.step, event.total_steps, status)
                self._last_line = time.monotonic()
        elif event.kind == "evaluation":
            with tqdm.external_write_mode(file=sys.stderr):
                logger.info("Step %d, dev: %s", event.step, brief(event.values))
        elif event.kind == "end":
            self.close()

    def close(self) -> None:
        self._bar.close()

    def _estimate(self, event: Event, timed: int) -> None:
        """Say how long the run will take, if enough steps have been timed."""
        seconds = time.monotonic() - self._clock
        is_enough = seconds >= _TIMED_SECONDS or timed >= _TIMED_SHARE * event.total_steps
        if timed < _FEWEST_TIMED_STEPS or not is_enough or event.step == event.total_steps:
            return
        left, whole = self._seconds_left(event), self._pace(event) * event.total_steps
        message = f"This fit will take about {roughly(left)} more."
        if self._further_fits and whole < self._time_limit:  # A run that meets its limit fits no more.
            message += f" With the fits that follow it, about {roughly(left + self._further_fits * whole)}."
        with tqdm.external_write_mode(file=sys.stderr):
            logger.info(message)
        self._has_estimated = True

    def _pace(self, event: Event) -> float:
        """Return the seconds that a step takes."""
        assert self._first_step is not None
        return (time.monotonic() - self._clock) / (event.step - self._first_step)

    def _seconds_left(self, event: Event) -> float:
        pace = self._pace(event)
        return min(pace * event.total_steps, self._time_limit) - pace * event.step


class JsonLinesLog:
    def __init__(self, path: Path) -> None:
        self._path = path

    def __call__(self, event: Event) -> None:
        # A resumed run drops the lines that were written after its checkpoint.
        if event.kind == "start":
            self._write(event.values["history"], "w")
        elif event.kind in ("log", "evaluation"):
            self._write([{"kind": event.kind, "step": event.step, **event.values}], "a")

    def _write(self, entries: list[dict[str, Any]], mode: str) -> None:
        try:
            with self._path.open(mode, encoding="utf-8") as file:
                file.writelines(f"{json.dumps(entry)}\n" for entry in entries)
        except OSError as error:
            raise TextprepError(
                f"Cannot write {self._path}: {error.strerror}. Make room on the disk, then run again with "
                "--resume."
            ) from error


class TensorBoardLog:
    def __init__(self, owner: OwnedFolder, folder: Path) -> None:
        self._module = import_extra("torch.utils.tensorboard", extra="tensorboard", purpose="--tensorboard")
        self._owner, self._folder = owner, folder
        self._writer: Any = None

    def __call__(self, event: Event) -> None:
        if event.kind == "start":
            suffix = f".{uuid.uuid4().hex[:8]}"  # TensorBoard chooses the rest of the file's name.
            self._writer = self._module.SummaryWriter(
                self._folder, purge_step=event.step + 1, filename_suffix=suffix
            )
            self._owner.adopt(self._folder.glob(f"*{suffix}"))
        elif event.kind in ("log", "evaluation"):
            split = "train" if event.kind == "log" else "dev"
            for name, value in event.values.items():
                if isinstance(value, float):
                    self._writer.add_scalar(f"{split}/{name}", value, event.step)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
