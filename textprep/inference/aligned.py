"""Read one input for several models, so that all are scored on the same rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.data.inputs import Input, RowFilter
from textprep.data.labelled import StoredInput
from textprep.data.opening import InputOptions, as_input, open_data
from textprep.errors import TextprepError
from textprep.frames.blocks import store
from textprep.frames.columns.choosing import Columns
from textprep.frames.tally import Tally
from textprep.tasks import Task
from textprep.tasks.cells import label_key, split_labels
from textprep.tasks.label_map import with_more_labels
from textprep.tasks.multi_label import MultiLabel


def with_labels_in(rows: StoredInput, task: Task) -> Task:
    """Add the labels that these rows have, and that the task lacks."""
    source = rows.source.matched_to(task)
    cells = {cell for frame in rows.blocks.frames() for cell in source.labels(frame).unique().to_pylist()}
    is_multi_label = isinstance(task, MultiLabel)
    names = [
        x
        for cell in sorted(cells)
        for x in (split_labels(cell, task.separator) if is_multi_label else [cell])
    ]
    return with_more_labels(task, list({label_key(x): x for x in names if not task.knows(x)}.values()))


def shared_rows(data: Any, options: InputOptions, trained_on: Sequence[Columns | None]) -> list[StoredInput]:
    """Return each model's view of the rows that have a label, and a text for every one of the models."""
    like = next(filter(None, trained_on), None)
    source = open_data(data, replace(options, like=like), "required")
    sources = [_as_read_by(own, source, options) if own and own != like else source for own in trained_on]

    def usable() -> Iterator[pa.RecordBatch]:
        left_out = Tally()
        for frame in source.frames:
            is_usable = np.all([RowFilter(view).mark(frame)[1] for view in sources], axis=0)
            left_out.add(frame, ~is_usable)
            yield frame.filter(is_usable)
        left_out.report("with no text or no label left out")

    rows = store(usable())
    return [StoredInput(view, rows) for view in sources]


def _as_read_by(own: Columns, source: Input, options: InputOptions) -> Input:
    first = next(source.frames)
    source.frames = chain([first], source.frames)
    columns = as_input(source.name, iter([first]), replace(options, like=own), "required", None).columns
    if set(columns.labels) != set(source.columns.labels):
        raise TextprepError(
            f"The models were trained on different label columns of {source.name}. "
            "Name one with --label-column."
        )
    return replace(source, columns=columns)
