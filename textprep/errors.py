"""The errors that a user can cause and fix. The command line prints them and exits with 2."""

import importlib
import importlib.util
import os
import re
import shlex
from collections.abc import Sequence
from types import ModuleType


class TextprepError(ValueError):
    """The error for bad input or settings.

    It is a `ValueError`, and its message names the cause and the fix.
    """


class ColumnTypeError(TextprepError, TypeError):
    """The error for a step that was given a column of the wrong type."""


class TorchMissingError(TextprepError, ImportError):
    """The error for something that needs torch, in an install without it."""


def require_torch(purpose: str, *, alternative: str = "") -> None:
    if not _is_installed("torch"):
        problem = f"{purpose} needs torch, which is not installed. {alternative}".rstrip()
        fix = 'To get torch, run "pip uninstall textprep-lite" and then "pip install ." in your clone.'
        raise TorchMissingError(f"{problem} {fix}")


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = "." if _is_installed("torch") else "./packaging/lite"
        raise TextprepError(
            f"{purpose} needs the '{extra}' extra ({error}). "
            f'In your clone of textprep, run: pip install "{package}[{extra}]"'
        ) from error


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def listed(names: Sequence[str], most: int = 30) -> str:
    """List the first `most` of a user's names for a message, each cut short, and count the rest."""
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def for_shell(word: str) -> str:
    """Quote a word of a command that a message suggests. Windows' cmd knows only double quotes."""
    if os.name != "nt":
        return shlex.quote(word)
    if re.fullmatch(r"[\w@+=:,./\\-]+", word):
        return word
    # Quotes are doubled, since cmd would end the quoting at \". Backslashes before a quote are doubled too.
    escaped = re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""')
    return f'"{escaped}"'
