"""`select`: the unlabelled rows that are most worth labelling next."""

import logging
from collections.abc import Sequence
from typing import Any, Unpack

import pyarrow as pa

from textprep.base.notices import notices, only_warnings
from textprep.base.storage import StrPath
from textprep.config.documented import takes_settings
from textprep.config.keywords import SelectKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import SelectSettings
from textprep.config.values import Data, TextStep
from textprep.data.inputs import Input
from textprep.data.opening import input_files, known_row_count, open_data
from textprep.errors import TextprepError
from textprep.frames.columns.choosing import Columns
from textprep.frames.columns.names import fold
from textprep.frames.origin import line_columns, without_origin
from textprep.frames.writing import write_frames
from textprep.inference.given_files import names_as_paths
from textprep.inference.model import Model, open_model
from textprep.inference.outputs import checked_output
from textprep.inference.predictor import side_by_side
from textprep.inference.selection import Selector
from textprep.steps.columns import assign

logger = logging.getLogger(__name__)


@takes_settings(SelectSettings)
@notices()
def select(
    model: StrPath | Model,
    data: Data,
    count: int | None = None,
    out: StrPath | None = None,
    *,
    text_steps: Sequence[TextStep] | None = None,
    **settings: Unpack[SelectKeywords],
) -> Any:
    """Choose the unlabelled rows that are most worth labelling next.

    Args:
        model: A run's folder, a model's folder, an export, a hub name, or a model from `load_model`.
        data: The rows to choose from: anything that `predict` takes.
        count: The number of rows to choose.
        out: A file to write the result to. Its suffix chooses the format.
        text_steps: The list of text steps that the model was trained with. It is needed only if the list
            held a function of your own.

    Returns:
        A `pyarrow.Table` with the rows' own columns, an empty label column to fill in, `line`, `suggestion`
        and `selected_as`. With `out`, the number of rows that were written.
    """
    options = load_settings(SelectSettings, **settings, **({} if count is None else {"count": count}))
    only_warnings(options.quiet)
    data = names_as_paths(data)
    inputs = input_files(data)
    loaded = open_model(model, options, text_steps)
    spec = loaded.spec
    spec.task.check_has_probabilities("select")
    file = None
    if out is not None:
        file = checked_output(out, "select", inputs, loaded.files.folder, overwrite=options.overwrite)
    history = loaded.history
    if "rows" in history.gaps:
        logger.warning(
            f"textprep has no record of the rows that {loaded.files} has learnt from, so it may choose "
            "some of them. Remove those rows from the file, or give the run's own folder as the model."
        )

    source = open_data(data, loaded.input_options(options), "optional")
    selector = Selector(loaded, history, options.count, options.seed)
    selector.read(source, known_row_count(data))
    if selector.labelled_rows:
        logger.info(f"{selector.labelled_rows:,} rows have a label already, so they are not chosen.")
    chosen = selector.chosen()
    if chosen is None:
        raise TextprepError(
            f"{source.name} has no row to choose. Each row has a label already, has no text, or is one that "
            "the model has learnt from."
        )
    if len(chosen) < options.count:
        logger.warning(f"Only {len(chosen):,} different rows are new to the model and have no label yet.")
    rows = _to_label(chosen, source, spec.columns)
    if file is None:
        return pa.Table.from_batches([rows])
    written = write_frames([rows], file.path, drafting=file.writing())
    logger.info(f"Wrote {written:,} rows to {out}. Fill in their labels, and add that file to --train.")
    return written


def _to_label(chosen: pa.RecordBatch, source: Input, trained_on: Columns | None) -> pa.RecordBatch:
    """Lay the rows out so that they can join the model's training file once their labels are filled in."""
    rows = pa.RecordBatch.from_struct_array(chosen["original"])
    added = line_columns(rows) | {"suggestion": chosen["suggestion"], "selected_as": chosen["reason"]}
    own = without_origin(rows)
    if trained_on:
        wanted = (trained_on.text, trained_on.pair)
        found = (source.columns.text, source.columns.pair)
        for name, own_name, texts in zip(wanted, found, source.texts(rows), strict=False):
            # A text that was found under its name needs no copy, even if it is joined or nested.
            if name and own_name and fold(name) != fold(own_name) and not _has_column(own, name):
                own = assign(own, **{name: texts})
    labels = source.columns.labels or (trained_on.labels if trained_on else ()) or ("label",)
    # A label column of the file's own is emptied too, since it may hold -1 for a hidden label.
    empty = [name for name in labels if name in own.schema.names or not _has_column(own, name)]
    own = assign(own, **{name: pa.nulls(len(own), pa.string()) for name in empty})
    return side_by_side(own, pa.record_batch(added))


def _has_column(rows: pa.RecordBatch, name: str) -> bool:
    return name.casefold() in map(str.casefold, rows.schema.names)
