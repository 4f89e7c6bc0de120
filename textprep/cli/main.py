"""The command line: each command is a thin shell over the Python function of the same name."""

import io
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import textprep
from textprep.base.urls import masked
from textprep.cli.commands import COMMANDS
from textprep.cli.flags import main_parser
from textprep.cli.inspect_text import render
from textprep.cli.scores_text import calibration_text, comparison_text, scores_table
from textprep.config.loading import flag, suggestion
from textprep.errors import TextprepError
from textprep.model.heap import limit_kernel_caches, reusing_freed_memory
from textprep.training.events import Interrupted

USER_ERROR = 2
_TRAINING_COMMANDS = ("train", "search", "distill")  # These handle signals themselves.


def main(arguments: Sequence[str] | None = None) -> int:
    _prepare_output()
    parsed, unknown = main_parser().parse_known_args(arguments)
    given = vars(parsed)
    command = given.pop("command")
    try:
        if unknown:
            wrong = masked(unknown[0]).split("=")[0]
            known = map(flag, [*COMMANDS[command].schema.names(), *given])
            advice = suggestion(wrong, known) or f" textprep {command} --help-all lists its flags."
            raise TextprepError(f"{command} does not take {wrong}.{advice}")
        if arguments is None:  # Otherwise the process belongs to a caller, and this cannot be undone.
            limit_kernel_caches()
        with (
            nullcontext() if command in _TRAINING_COMMANDS else _sigterm_as_interrupt(),
            reusing_freed_memory() if command in ("predict", "evaluate", "compare") else nullcontext(),
        ):
            _run(command, given)
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        _discard_output()
    except (TextprepError, OSError) as error:
        print(f"textprep: error: {error}", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        return USER_ERROR
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        return 128 + getattr(stop, "signal_number", signal.SIGINT)
    return 0


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Let SIGTERM stop a command as Ctrl-C does, so that it removes its drafts and says what it has kept."""

    def stop(number: int, _frame: object) -> None:
        raise Interrupted("", number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _discard_output() -> None:
    """Drop what standard output could not take, or Python would try to write it again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _prepare_output() -> None:
    """Set how standard output and standard error are encoded.

    Files and pipes get UTF-8, also on Windows, unless PYTHONIOENCODING is set. A console that lacks a
    character shows its code.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_chosen = stream.isatty() or "PYTHONIOENCODING" in os.environ
            stream.reconfigure(encoding=None if is_chosen else "utf-8", errors="backslashreplace")


def _run(command: str, given: dict[str, Any]) -> None:
    as_json = given.pop("json", False)
    result = getattr(textprep, command)(*given.pop("models", []), **given)
    if as_json:
        print(json.dumps(result, indent=2))
    elif command == "evaluate":
        print(scores_table(result))
    elif command == "compare":
        print(comparison_text(result))
    elif command == "calibrate":
        print(calibration_text(result))
    elif command == "inspect":
        print(render(result))
