"""Notices on standard error, for callers who have not set up logging themselves."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from textprep.locks import ProcessLock

_LOGGER = logging.getLogger("textprep")


@dataclass(eq=False)
class _Call:
    callers_level: int  # The logger's level before any of the running calls began.
    is_quiet: bool = False
    warnings: set[str] = field(default_factory=set)


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            seen = _current.get(_Call(0)).warnings
            if message in seen:  # A file that is read twice has the same faults twice.
                return
            seen.add(message)
            message = f"Warning: {message}"
        print(message, file=sys.stderr)


# Calls overlap, in threads and in callbacks, and share the one logger.
_calls: list[_Call] = []
_current: ContextVar[_Call] = ContextVar("textprep_call")
_is_silent = ContextVar("textprep_is_silent", default=False)
_console, _lock = _Console(), ProcessLock()


@contextmanager
def notices() -> Iterator[None]:
    """Also a decorator. Under torchrun only the first rank prints."""
    with _lock():
        call = _Call(_calls[0].callers_level if _calls else _LOGGER.level)
        _calls.append(call)
        if not _LOGGER.hasHandlers():
            _LOGGER.addHandler(_console)
        _set_level(call.callers_level)
    token = _current.set(call)
    try:
        yield
    finally:
        _current.reset(token)
        with _lock():
            _calls.remove(call)
            if not _calls:
                _LOGGER.removeHandler(_console)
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
    """A logger that `without_notices` silences."""
    logger = logging.getLogger(name)
    logger.addFilter(lambda _: not _is_silent.get())
    return logger


def only_warnings(quiet: bool) -> None:
    """Applies until the enclosing `notices` ends."""
    with _lock():
        _current.get().is_quiet = quiet
        _set_level(_current.get().callers_level)


def _set_level(level: int) -> None:
    if not level and _console in _LOGGER.handlers:
        level = logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR
    _LOGGER.setLevel(max(level, logging.WARNING) if any(call.is_quiet for call in _calls) else level)
