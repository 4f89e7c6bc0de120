"""Several models made to give the same labels, in the same order, for the same rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.data.inputs import Input, RowFilter
from textprep.data.labelled import StoredInput
from textprep.data.opening import as_input, open_data
from textprep.errors import TextprepError
from textprep.frames.blocks import store
from textprep.frames.columns.choosing import Columns
from textprep.frames.tally import Tally
from textprep.tasks import Task
from textprep.tasks.cells import UnknownLabelError, label_key, split_labels
from textprep.tasks.multi_label import MultiLabel
from textprep.tasks.relabelling import DROPPED, names_to_match, places_in, with_more_labels


def common_task(tasks: Sequence[Task]) -> Task | None:
    """Return a task with the labels of all these, or None if they differ in kind or share no label."""
    common = tasks[0]
    if any(task.kind != common.kind for task in tasks):
        return None
    for task in tasks[1:]:
        names = zip(names_to_match(task, common), label_places(common, task), strict=True)
        common = with_more_labels(common, [name for name, place in names if place == DROPPED])
    return common if shared_labels(common, tasks) else None


def shared_labels(common: Task, tasks: Sequence[Task]) -> list[int]:
    return sorted(set.intersection(*(set(label_places(common, task)) for task in tasks)))


def label_places(common: Task, own: Task) -> list[int]:
    """For each of a model's own labels, return its place in `common`."""
    order = _order(common, own)
    return places_in(common, own) if order is None else np.argsort(order).tolist()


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


def shared_rows(data: Any, options: Any, trained_on: Sequence[Columns | None]) -> list[StoredInput]:
    """Return each model's view of the rows that have a label, and a text for every one of the models."""
    like = next(filter(None, trained_on), None)
    source = open_data(data, options, want_label="required", like=like)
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


def _order(wanted: Task, own: Task) -> list[int] | None:
    if wanted.kind != own.kind or not wanted.has_classes:
        return wanted.outputs_in(own)
    if wanted.has_names and own.has_names and (order := wanted.outputs_in(own)):
        return order
    # Either way round, since one may have as its labels the numbers of the other's.
    for named, numbered in ((own, wanted), (wanted, own)):
        with suppress(UnknownLabelError):
            places = [named.index(label) for label in numbered.labels]
            if sorted(places) == list(range(len(named.labels))):
                return places if named is own else sorted(range(len(places)), key=places.__getitem__)
    return None


def _as_read_by(own: Columns, source: Input, options: Any) -> Input:
    first = next(source.frames)
    source.frames = chain([first], source.frames)
    columns = as_input(source.name, iter([first]), options, want_label="required", like=own).columns
    if set(columns.labels) != set(source.columns.labels):
        raise TextprepError(
            f"The models were trained on different label columns of {source.name}. "
            "Name one with --label-column."
        )
    return replace(source, columns=columns)
