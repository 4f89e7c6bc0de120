"""Notices on standard error, for callers who have not set up logging themselves."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from textprep.base.locks import ProcessLock

_LOGGER = logging.getLogger("textprep")


@dataclass(eq=False)
class _Call:
    callers_level: int  # The logger's level before any of the running calls began.
    is_quiet: bool = False
    warnings: dict[str, None] = field(default_factory=dict)  # In order.


class _Recorder(logging.Handler):
    """A handler that keeps a call's warnings for its report. It is the logger's first handler."""

    shown_level = logging.NOTSET
    prints = False

    def emit(self, record: logging.LogRecord) -> None:
        message, is_new = record.getMessage(), True
        if record.levelno >= logging.WARNING:
            seen = _current.get(_Call(0)).warnings
            is_new = message not in seen  # A file that is read twice has the same faults twice.
            seen[message] = None
            message = f"Warning: {message}"
        if record.levelno < self.shown_level:
            record.levelno = -1  # It was made only for us, and is now below every other handler's level.
        elif self.prints and is_new:
            print(message, file=sys.stderr)


# Calls overlap, in threads and in callbacks, and share the one logger.
_calls: list[_Call] = []
_current: ContextVar[_Call] = ContextVar("textprep_call")
_is_silent = ContextVar("textprep_is_silent", default=False)
_recorder, _lock = _Recorder(), ProcessLock()


@contextmanager
def notices() -> Iterator[None]:
    """Record the warnings of a call, and print its messages unless the caller has set up logging.

    It also works as a decorator. Under torchrun only the first rank prints.
    """
    with _lock():
        call = _Call(_calls[0].callers_level if _calls else _LOGGER.level)
        if not _calls:
            _recorder.prints = not _LOGGER.hasHandlers()
            _LOGGER.handlers = [_recorder, *_LOGGER.handlers]
        _calls.append(call)
        _set_level(call.callers_level)
    token = _current.set(call)
    try:
        yield
    finally:
        _current.reset(token)
        with _lock():
            _calls.remove(call)
            if not _calls:
                _LOGGER.removeHandler(_recorder)
            _set_level(call.callers_level)


@contextmanager
def without_notices() -> Iterator[None]:
    """Drop what this thread would log of its rows. A kept model is called too often for that."""
    token = _is_silent.set(True)
    try:
        yield
    finally:
        _is_silent.reset(token)


def row_logger(name: str) -> logging.Logger:
    """Return a logger that `without_notices` silences."""
    logger = logging.getLogger(name)
    logger.addFilter(lambda _: not _is_silent.get())
    return logger


def only_warnings(quiet: bool) -> None:
    """Hide messages below warnings if `quiet` is true, until the enclosing `notices` ends."""
    with _lock():
        _current.get().is_quiet = quiet
        _set_level(_current.get().callers_level)


def warnings_so_far() -> list[str]:
    """Return this thread's warnings since the enclosing `notices` began, whether they were shown or not."""
    return list(_current.get(_Call(0)).warnings)


def _set_level(level: int) -> None:
    if _calls:
        if not level and _recorder.prints:
            level = logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR
        if any(call.is_quiet for call in _calls):
            level = max(level or logging.root.level, logging.WARNING)
        is_hidden = (level or logging.root.level) > logging.WARNING
        _recorder.shown_level = (level or logging.root.level) if is_hidden else logging.NOTSET
        level = logging.WARNING if is_hidden else level
    _LOGGER.setLevel(level)
