"""The errors that a user can cause and fix. The command line prints them and exits with 2."""

import importlib
from collections.abc import Sequence
from types import ModuleType


class TextprepError(ValueError):
    """The error for bad input or settings.

    It is a `ValueError`, and its message names the cause and the fix.
    """


class ColumnTypeError(TextprepError, TypeError):
    """A step was given a column of the wrong type."""


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TextprepError(
            f"{purpose} needs the '{extra}' extra ({error}). "
            f'In your clone of textprep, run: pip install ".[{extra}]"'
        ) from error


def listed(names: Sequence[str], most: int = 30) -> str:
    """Some of a user's names, each cut short, for a message."""
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
