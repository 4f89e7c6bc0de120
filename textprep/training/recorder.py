"""Keep a run's progress, and tell the callbacks of each event. Every method records through this."""

import time
from collections.abc import Sequence
from typing import Any

from textprep.training.events import Callback, Event, Kind, StopRequest
from textprep.training.progress import Progress


class Recorder:
    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self.progress = Progress()
        self.request = StopRequest()
        self.total_steps = 0
        self.model: Any = None  # What the callbacks are shown.
        self._callbacks = callbacks
        self.restart_clock()

    def emit(self, kind: Kind, values: dict[str, Any]) -> None:
        event = Event(kind, self.progress.step, self.total_steps, values, self.model, self.request)
        for callback in self._callbacks:
            callback(event)

    def note_step(self, rows: int, **values: Any) -> None:
        """Count a step that has been taken on this many rows."""
        self.progress.step += 1
        self.progress.rows += rows
        self.progress.unlogged_rows += rows
        self.emit("step", {"rows": rows, **values})

    def is_due_to_log(self, every: int) -> bool:
        return self.progress.step == self.total_steps or self.progress.step % every == 0

    def log(self, **values: Any) -> None:
        """Record the mean loss of the rows since the last log, beside these values."""
        progress = self.progress
        self.update_seconds()
        values |= {
            "rows": progress.rows,
            "loss": progress.unlogged_loss / progress.unlogged_rows,
            "seconds": progress.seconds,
            "rows_per_second": progress.rows / max(progress.seconds, 1e-9),
        }
        progress.unlogged_loss = 0.0
        progress.unlogged_rows = 0
        self._record("log", values)

    def log_scores(self, scores: dict[str, Any]) -> None:
        """Record an evaluation, without the scores of each class."""
        self._record("evaluation", {name: value for name, value in scores.items() if name != "per_class"})

    def restart_clock(self) -> None:
        """Leave the time since the last update out of the run's seconds."""
        self._clock = time.monotonic()

    def update_seconds(self) -> None:
        now = time.monotonic()
        self.progress.seconds += now - self._clock
        self._clock = now

    def _record(self, kind: Kind, values: dict[str, Any]) -> None:
        self.progress.history.append({"kind": kind, "step": self.progress.step, **values})
        self.emit(kind, values)
