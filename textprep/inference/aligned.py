"""Several models made to give the same labels, in the same order, for the same rows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.data.inputs import Input, RowFilter, as_input, open_data
from textprep.data.labelled import StoredInput
from textprep.errors import TextprepError
from textprep.frames.blocks import store
from textprep.frames.columns.choosing import Columns
from textprep.frames.tally import Tally
from textprep.inference.backend import Backend, Outputs
from textprep.inference.predictor import Predictor
from textprep.steps.ragged import Ragged
from textprep.tasks import Task
from textprep.tasks.cells import UnknownLabelError


@dataclass
class _Reordered:
    backend: Backend
    order: list[int]
    on_cpu: bool
    wants_batches: bool

    def run(self, batches: Iterable[Ragged], *, embeddings: bool = False) -> Iterator[Outputs]:
        for outputs in self.backend.run(batches, embeddings=embeddings):
            yield outputs._replace(logits=outputs.logits[:, self.order])


def with_labels_of(task: Task, predictor: Predictor) -> Predictor | None:
    """None if its labels are others. It keeps its own threshold."""
    own, backend = predictor.spec.task, predictor.backend
    if (order := _order(task, own)) is None:
        return None
    spec = replace(predictor.spec, task=replace(task, threshold=own.threshold))
    return replace(
        predictor, spec=spec, backend=_Reordered(backend, order, backend.on_cpu, backend.wants_batches)
    )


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
