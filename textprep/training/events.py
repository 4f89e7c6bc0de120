"""What callbacks are told, and how a run is asked to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["model", "start", "step", "log", "evaluation", "checkpoint", "end"]


@dataclass
class StopRequest:
    by_callback: bool = False
    signal_number: int = 0


@dataclass(frozen=True)
class Event:
    """Something that happened in a run. A callback is any function that takes one."""

    kind: Kind
    step: int
    total_steps: int
    values: dict[str, Any]
    model: Any = field(repr=False)  # An `nn.Module`, unless the method is ngrams.
    _request: StopRequest = field(repr=False)

    def stop(self) -> None:
        """End the run after this step, with a checkpoint and the best model so far."""
        self._request.by_callback = True


Callback = Callable[[Event], object]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended the run, and its checkpoint is written."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextmanager
def signals_as_requests(request: StopRequest) -> Iterator[None]:
    """Let the current step finish on Ctrl-C or SIGTERM. A second Ctrl-C does not wait."""

    def handle(number: int, _frame: object) -> None:
        if request.signal_number == number == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal_number = number

    may_handle = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM) if may_handle
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
