"""The errors that a user can cause and fix. The command line prints them and exits with 2."""

import importlib
from types import ModuleType


class TextprepError(ValueError):
    """Bad input or settings. The message names the cause and the fix."""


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
