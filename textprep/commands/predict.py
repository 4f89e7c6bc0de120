"""`predict`: a model's answers for each row."""

import logging
import os
from pathlib import Path
from typing import Any

import pyarrow as pa

from textprep.config.loading import load_settings
from textprep.config.settings import PredictSettings
from textprep.data.inputs import input_files, open_data
from textprep.frames.writing import check_output_path, write_frames
from textprep.hub import ModelFiles
from textprep.inference import model_folder
from textprep.inference.loaded_model import LoadedModel
from textprep.notices import notices, only_warnings
from textprep.storage import StrPath, check_not_an_input

logger = logging.getLogger(__name__)


@notices()
def predict(model: StrPath, data: Any, out: StrPath | None = None, **settings: Any) -> Any:
    """The input's columns, then `prediction` and the probabilities: one row for each row, in order.

    `data` is a path, a list of texts or of (text, pair) tuples, or a table. The result is a pyarrow Table;
    with `out` it is streamed to that file instead, and the number of rows is returned.
    """
    options, inputs = load_settings(PredictSettings, **settings), input_files(data)
    only_warnings(options.quiet)
    files = ModelFiles.resolve(model)
    if out is not None:
        check_output_path(out)
        inputs += [files.folder / name for name in model_folder.FILES] if files.folder else []
        check_not_an_input([Path(out).expanduser()], inputs)
    loaded = LoadedModel.load(files, options)
    frames = loaded.predict(open_data(data, options, want_label="no", like=loaded.spec.columns))
    if out is None:
        return pa.Table.from_batches(list(frames))
    rows = write_frames(frames, out)
    if os.fspath(out) != "-":
        logger.info("Wrote %s rows to %s.", f"{rows:,}", out)
    return rows
