"""The files that a command's `--out` must not replace."""

import os
from collections.abc import Iterable
from pathlib import Path

from textprep.errors import TextprepError
from textprep.frames.writing import check_output_path
from textprep.hub import model_folder
from textprep.ownership import is_recorded
from textprep.storage import StrPath, check_not_an_input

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
