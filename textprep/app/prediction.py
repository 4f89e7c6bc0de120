"""`predict` and `evaluate`."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from textprep.app.console import notices, only_warnings
from textprep.app.inputs import Input, WantLabel, as_input, open_input
from textprep.app.predictor import Predictor
from textprep.app.run_folder import MODEL_FILES
from textprep.app.saved_model import SavedModel
from textprep.config.loading import load_settings
from textprep.config.settings import PredictSettings
from textprep.errors import TextprepError
from textprep.frames.blocks import FRAME_ROWS, as_table
from textprep.frames.columns import Columns
from textprep.frames.sources import expand_paths
from textprep.frames.writing import check_output_path, write_frames
from textprep.hub import model_folder
from textprep.steps.columns import as_strings
from textprep.storage import StrPath, check_not_an_input
from textprep.training.devices import Hardware

logger = logging.getLogger(__name__)


@notices()
def predict(model: StrPath, data: Any, out: StrPath | None = None, **settings: Any) -> Any:
    """The input's columns, then `prediction` and the probabilities: one row for each row, in order.

    `data` is a path, a list of texts or of (text, pair) tuples, or a table. The result is a pyarrow Table;
    with `out` it is streamed to that file instead, and the number of rows is returned.
    """
    inputs = _input_files(data)
    if out is not None:
        check_output_path(out)
        folder = model_folder(model)
        model_files = [folder / name for name in MODEL_FILES] if folder else []
        check_not_an_input([Path(out).expanduser()], [*inputs, *model_files])
    with _at_work(model, data, settings, "no") as (predictor, source):
        frames = predictor.predict(source)
        if out is None:
            return pa.Table.from_batches(list(frames))
        rows = write_frames(frames, out)
    if os.fspath(out) != "-":
        logger.info("Wrote %s rows to %s.", f"{rows:,}", out)
    return rows


@notices()
def evaluate(model: StrPath, data: Any, **settings: Any) -> dict[str, Any]:
    """A model's scores on a labelled file or table."""
    with _at_work(model, data, settings, "required") as (predictor, source):
        return predictor.evaluate(source)


@contextmanager
def _at_work(
    model: StrPath, data: Any, given: dict[str, Any], want_label: WantLabel
) -> Iterator[tuple[Predictor, Input]]:
    settings = load_settings(PredictSettings, **given)
    only_warnings(settings.quiet)
    hardware = Hardware.choose(settings)
    with hardware.in_use(advice="Lower --eval-batch-size."):
        saved = SavedModel.load(model)
        if settings.task not in (None, saved.task.kind):
            raise TextprepError(f"This model was trained for {saved.task.kind}. Leave out --task.")
        separator = settings.label_separator or saved.task.separator
        saved = replace(saved, task=replace(saved.task, separator=separator, decimal=settings.decimal))
        source = _open(data, settings, want_label, saved.columns)
        saved.model.to(hardware.device)
        yield Predictor(saved, hardware, settings), source


def _open(data: Any, settings: PredictSettings, want_label: WantLabel, like: Columns | None) -> Input:
    if _names_files(data, want_label):
        return open_input(data, settings, want_label=want_label, like=like)
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        table = as_table(data)
        return as_input("The table", _frames(table), settings, want_label=want_label, like=like)
    if want_label != "no":
        raise TextprepError(f"evaluate expects a labelled file or table, got {type(data).__name__}.")

    has_pairs = isinstance(_first(data), list | tuple)
    if has_pairs and not all(isinstance(row, list | tuple) and len(row) == 2 for row in data):
        raise TextprepError("Expected every row to be a pair of two texts.")
    if like is not None and has_pairs != (like.pair is not None) and len(data):
        wanted = "(text, pair) tuples" if like.pair else "single texts, not pairs"
        raise TextprepError(f"This model takes {wanted}.")
    columns = [list(column) for column in zip(*data, strict=True)] if has_pairs else [data]
    table = pa.table({n: as_strings(c, "predict") for n, c in zip(("text", "pair"), columns, strict=False)})
    return Input("The list", Columns(*table.column_names), table.schema, _frames(table))


def _input_files(data: Any) -> list[Path]:
    try:
        files = expand_paths(data) if _names_files(data, "no") else []
    except TextprepError as error:
        hint = " To classify one text, pass [text]." if isinstance(data, str) else ""
        raise TextprepError(f"{error}{hint}") from None
    return files


def _names_files(data: Any, want_label: WantLabel) -> bool:
    # In a list, strings are texts to classify; evaluate has no use for those, so there they are paths.
    lists_paths = isinstance(_first(data), os.PathLike if want_label == "no" else str | os.PathLike)
    return lists_paths or isinstance(data, str | os.PathLike)


def _first(data: Any) -> Any:
    return data[0] if isinstance(data, list | tuple) and data else None


def _frames(table: pa.Table) -> Iterator[pa.RecordBatch]:
    filled = [frame for frame in table.to_batches(FRAME_ROWS) if len(frame)]
    return iter(filled or [pa.RecordBatch.from_pylist([], schema=table.schema)])
