"""The command line: each command is a thin shell over the Python function of the same name."""

import argparse
import io
import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import textprep
from textprep.cli.flags import add_flags
from textprep.cli.inspect_text import render
from textprep.cli.scores_text import comparison_text, scores_table
from textprep.config.loading import flag, suggestion
from textprep.config.settings import (
    AuditSettings,
    DistillSettings,
    EvaluateSettings,
    PredictSettings,
    PrepareSettings,
    SearchSettings,
    Settings,
    TrainSettings,
)
from textprep.errors import TextprepError
from textprep.model.heap import limit_kernel_caches, reusing_freed_memory

USER_ERROR = 2
_MODEL = "A run's folder, a model's folder, or a hub name."
_FILES = "Files, globs, folders, or - for standard input."


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console that lacks a character must not end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser, schemas = _parser()
    parsed, unknown = parser.parse_known_args(arguments)
    given = vars(parsed)
    command = given.pop("command")
    try:
        if unknown:
            wrong = unknown[0].split("=")[0]
            known = map(flag, [*schemas[command].model_fields, *given])
            raise TextprepError(f"{command} does not take {wrong}.{suggestion(wrong, known)}")
        if arguments is None:  # Else the process is a caller's.
            limit_kernel_caches()
        with reusing_freed_memory() if command in ("predict", "evaluate", "compare") else nullcontext():
            _run(command, given)
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TextprepError, OSError) as error:
        print(f"textprep: error: {error}", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        return 128 + getattr(stop, "signal_number", signal.SIGINT)
    return 0


def _run(command: str, given: dict[str, Any]) -> None:
    as_json = given.pop("json", False)
    result = getattr(textprep, command)(*given.pop("models", []), **given)
    if as_json:
        print(json.dumps(result, indent=2))
    elif command == "evaluate":
        print(scores_table(result))
    elif command == "compare":
        print(comparison_text(result))
    elif command == "inspect":
        print(render(result))


def _parser() -> tuple[argparse.ArgumentParser, dict[str, type[Settings]]]:
    parser = argparse.ArgumentParser(prog="textprep", description="From labelled text to a model.")
    parser.add_argument("--version", action="version", version=textprep.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    schemas = {}

    def command(name: str, schema: type[Settings], usage: str, summary: str) -> argparse.ArgumentParser:
        schemas[name] = schema
        usage = f"textprep {name} {usage} [options]"
        sub = commands.add_parser(name, usage=usage, help=summary, description=summary, allow_abbrev=False)
        add_flags(sub, schema)
        return sub

    train = command("train", TrainSettings, "--train FILE --out RUN", "Fine-tune a model on a labelled file.")
    search = command(
        "search", SearchSettings, "--train FILE --out FOLDER", "Train many candidates, and keep the best."
    )
    distill = command(
        "distill", DistillSettings, "TEACHER --texts FILE --out RUN", "Teach a small, fast student."
    )
    for sub in (train, search, distill):
        sub.add_argument("--config", metavar="FILE", help="Settings in YAML or JSON. Flags override them.")

    evaluate = command("evaluate", EvaluateSettings, "MODEL FILE", "Score a model on a labelled file.")
    predict = command("predict", PredictSettings, "MODEL FILE", "Add a model's predictions to a file's rows.")
    for sub in (evaluate, predict):
        sub.add_argument("model", metavar="MODEL", help=_MODEL)
        sub.add_argument("data", metavar="FILE", nargs="+", type=Path, help=_FILES)
    predict.add_argument(
        "--out", metavar="FILE", default="-", help="Its suffix picks the format. Default: CSV, printed."
    )

    evaluate.add_argument("--report", metavar="FILE.html", help="Also write a report, as a run has.")

    compare = command("compare", EvaluateSettings, "MODEL MODEL... --on FILE", "Tell which model is better.")
    compare.add_argument(
        "models", metavar="MODEL", nargs="+", help=f"{_MODEL} The others are set against the first."
    )
    compare.add_argument("--on", metavar="FILE", nargs="+", type=Path, required=True, help=_FILES)

    prepare = command("prepare", PrepareSettings, "FILE --out FILE.parquet", "Tokenize a file once.")
    inspect = command("inspect", PrepareSettings, "FILE", "Show a file as training would see it.")
    for sub in (prepare, inspect):
        sub.add_argument("path", metavar="FILE", nargs="+", help=_FILES)
    prepare.add_argument("--out", metavar="FILE.parquet", required=True, help="The file to write.")
    prepare.add_argument(
        "--ray",
        nargs="?",
        const=True,
        default=False,
        metavar="ADDRESS",
        help="Work on Ray: local, or this cluster.",
    )
    for sub in (train, search, distill, evaluate, compare, inspect):
        sub.add_argument("--json", action="store_true", help="Print the result as JSON.")

    audit = command(
        "audit", AuditSettings, "FILE --out FILE", "Rank rows by how likely their label is wrong."
    )
    audit.add_argument("data", metavar="FILE", nargs="+", help=_FILES)
    audit.add_argument(
        "--out", metavar="FILE", default="-", help="Its suffix picks the format. Default: CSV, printed."
    )

    export = command("export", Settings, "MODEL --out FOLDER", "Write a trained model as ONNX.")
    export.add_argument("model", metavar="MODEL", help=_MODEL)
    export.add_argument("--out", metavar="FOLDER", required=True, help="A new folder.")
    export.add_argument("--int8", action="store_true", help="Quantize it: faster on a CPU, and less exact.")
    return parser, schemas
