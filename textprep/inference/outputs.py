"""The files that a command's `--out` must not replace."""

import os
from collections.abc import Iterable
from pathlib import Path

from textprep.base.hub import model_folder
from textprep.base.ownership import OwnedFile, is_recorded
from textprep.base.storage import StrPath, check_not_an_input
from textprep.errors import TextprepError
from textprep.frames.sources import STANDARD_STREAM
from textprep.frames.writing import check_output_path

# A run of version 1 has no record of its files.
_RUN_FILES = ("metrics.json", "settings.json", "log.jsonl", "search.json", "best.json", "trials.json")


def checked_output(
    out: StrPath, command: str, inputs: Iterable[Path], model: StrPath | None, *, overwrite: bool
) -> OwnedFile:
    """Return the file that a command is to write, and refuse one that it may not write.

    Even `overwrite` does not allow an input, a file of `model`, or a file of any run.
    """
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
    file = OwnedFile(path, command, overwrite=overwrite)
    if path != STANDARD_STREAM:
        file.check_free()
    return file


def new_folder(out: StrPath) -> Path:
    """Return the path for a model's copy or export, which must not replace anything."""
    folder = Path(out).expanduser().absolute()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise TextprepError(f"{out} exists already. Choose another --out, or delete it.")
    return folder
