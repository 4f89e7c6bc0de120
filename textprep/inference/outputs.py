"""The files and folders that a command's `--out` must not replace."""

import os
from collections.abc import Iterable
from pathlib import Path

from textprep.base.hub import ModelFiles, model_folder
from textprep.base.output_folder import OutputFolder
from textprep.base.ownership import RECORD_FILE, OwnedFile, is_recorded
from textprep.base.storage import StrPath, check_not_an_input
from textprep.base.urls import refuse_url
from textprep.errors import TextprepError
from textprep.frames.locations import AnyPath, local_files
from textprep.frames.sources import STANDARD_STREAM
from textprep.frames.writing import check_output_path
from textprep.inference.model_folder import ONNX_FILE, WEIGHTS_FILE

# A run of version 1 has no record of its files.
_RUN_FILES = ("metrics.json", "settings.json", "log.jsonl", "search.json", "best.json", "trials.json")


def checked_output(
    out: StrPath, command: str, inputs: Iterable[AnyPath], model: StrPath | None, *, overwrite: bool
) -> OwnedFile:
    """Return the file that a command is to write, and refuse one that it may not write.

    Even `overwrite` does not allow an input, a file of `model`, or a file of any run.
    """
    check_output_path(out)
    path = Path(out).expanduser()
    own_files = local_files(inputs)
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


def checked_folder(
    out: StrPath,
    command: str,
    inputs: Iterable[AnyPath],
    model: ModelFiles,
    names: list[str],
    *,
    overwrite: bool,
) -> OutputFolder:
    """Return the folder for a copy or an export of `model`, and refuse one that the command may not write.

    `names` lists the output's config and weights. Even `overwrite` does not allow an input, a run's folder
    or its model, or a folder with other weights that no output's record lists.
    """
    refuse_url(out)
    config = model.find("config.json")
    assert config
    folder = OutputFolder(out, command, [*local_files(inputs), config], overwrite=overwrite)
    path = folder.path
    if path.is_file():
        raise TextprepError(f"{out} exists already, and is a file. Choose another --out.")
    is_runs_model = path.name == "model" and any(path.with_name(name).is_file() for name in _RUN_FILES)
    if is_runs_model or (path / RECORD_FILE).exists() or model_folder(path) not in (path, None):
        raise TextprepError(f"{out} exists already, and belongs to a run. Choose another --out.")
    replaced = folder.replaced_files(names)
    for file in (path / name for name in (WEIGHTS_FILE, f"{WEIGHTS_FILE}.index.json", ONNX_FILE)):
        if file.exists() and file not in replaced:
            raise TextprepError(
                f"{out} holds another kind of model, whose {file.name} would be left without its other "
                "files. Choose another --out, or delete that model."
            )
    return folder
