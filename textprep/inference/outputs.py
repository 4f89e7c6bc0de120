"""The files that a command's `--out` must not replace."""

import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from textprep.base.hub import model_folder
from textprep.base.ownership import is_recorded
from textprep.base.storage import StrPath, check_not_an_input, checksum
from textprep.errors import TextprepError
from textprep.frames.writing import check_output_path, write_frames

# A run of version 1 has no record of its files.
_RUN_FILES = ("metrics.json", "settings.json", "log.jsonl", "search.json", "best.json", "trials.json")


def check_output(out: StrPath, inputs: Iterable[Path], model: StrPath | None) -> None:
    """Refuse an unusable path, and one that names an input, a file of `model`, or a file of any run."""
    check_output_path(out)
    path = Path(out).expanduser()
    own_files = list(inputs)
    if model and (folder := model_folder(model)):
        own_files += [*folder.glob("*.json"), *folder.glob("*/config.json"), *folder.glob("model.*")]
        own_files += [
            folder.resolve().with_name(name) for name in _RUN_FILES if folder.resolve().name == "model"
        ]
    check_not_an_input([path], own_files)
    if is_recorded(Path(os.path.realpath(path))):
        raise TextprepError(
            f"{path} is one of a run's own files, and would be replaced. Choose another --out."
        )


def new_folder(out: StrPath) -> Path:
    """Return the path for a model's copy or export, which must not replace anything."""
    folder = Path(out).expanduser().absolute()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise TextprepError(f"{out} exists already. Choose another --out, or delete it.")
    return folder


def check_is_unedited(out: StrPath, command: str) -> None:
    """Refuse an output file that the command did not write, or that has changed since.

    People write labels into the files of `audit` and `select`, so an edited one is never replaced.
    """
    path = Path(out).expanduser()
    if os.fspath(out) != "-" and path.is_file() and path.stat().st_size:
        stored = _checksum_file(path)
        if not stored.is_file() or stored.read_bytes() != str(checksum(path)).encode():
            raise TextprepError(
                f"{path} was not written by {command} or has changed since, so it may hold your corrections. "
                "Choose another --out, or move it away."
            )


def write_for_editing(rows: pa.RecordBatch, out: StrPath, command: str) -> int:
    check_is_unedited(out, command)  # Again, since the work has taken a while.
    count = write_frames([rows], out)
    if os.fspath(out) != "-":
        path = Path(out).expanduser()
        _checksum_file(path).write_text(str(checksum(path)), encoding="utf-8")
    return count


def _checksum_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.textprep-crc32")
