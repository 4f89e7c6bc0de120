"""Notices on standard error, for callers who have not set up logging themselves."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_LOGGER = logging.getLogger("textprep")


class _Console(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            if message in self._warnings:  # A file that is read twice has the same faults twice.
                return
            self._warnings.add(message)
            message = f"Warning: {message}"
        print(message, file=sys.stderr)


@contextmanager
def notices() -> Iterator[None]:
    """Also a decorator. Under torchrun only the first rank speaks."""
    handler, level = _Console(), _LOGGER.level
    if not _LOGGER.hasHandlers():
        _LOGGER.addHandler(handler)
        _LOGGER.setLevel(level or (logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR))
    try:
        yield
    finally:
        _LOGGER.removeHandler(handler)
        _LOGGER.setLevel(level)


def only_warnings(quiet: bool) -> None:
    """Applies until the enclosing `notices` ends."""
    if quiet:
        _LOGGER.setLevel(max(_LOGGER.level, logging.WARNING))
