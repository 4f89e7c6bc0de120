"""Gather the evidence on each row that `evaluate` scores, from the model, the fallback and the file."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.data.inputs import RowFilter
from textprep.data.labelled import StoredInput
from textprep.data.splits.overlap import filtered, without_rows
from textprep.errors import TextprepError, listed
from textprep.frames.columns.fields import column_at, text_at
from textprep.inference.fallback import Fallback, labels_in
from textprep.inference.predictor import Predictor
from textprep.inference.unsure import UnsureRows
from textprep.tasks import Task
from textprep.tasks.cells import label_key
from textprep.tasks.evidence import Evidence
from textprep.tasks.unknown_labels import UnknownLabels

_MOST_VALUES = 1000


class ScoredRows:
    """The rows of an input that have a text and a label."""

    def __init__(self, rows: StoredInput, task: Task) -> None:
        self._task = task
        self._source = rows.source.matched_to(task)
        self._rows = rows

    def values_in(self, column: str) -> np.ndarray:
        """Return each row's value in the column of `--by`. An empty cell gives an empty string."""
        values = pc.utf8_trim_whitespace(self._column(lambda frame: text_at(frame, column))).fill_null("")
        if (count := len(values.unique())) > _MOST_VALUES:
            raise TextprepError(
                f"--by: {column!r} has {count:,} different values. Name a column with up to {_MOST_VALUES:,}."
            )
        return values.to_numpy(zero_copy_only=False)

    def judged(
        self, model: Predictor, unsure: UnsureRows, *, allows_unknown_labels: bool
    ) -> tuple[Evidence, StoredInput, dict[str, int]]:
        """Run the model. Also return the rows whose label it knows, and the count of each other label."""
        cells = self._column(self._source.labels)
        unknown = UnknownLabels(np.zeros(len(cells), bool), {})
        if allows_unknown_labels:
            unknown = UnknownLabels.of(self._task, cells)
        known = without_rows(self._rows, unknown.in_row)
        marks = []

        def mark(logits: np.ndarray) -> None:
            marks.append(unsure.columns(logits)["unsure"] if unsure.has_rule else np.zeros(len(logits), bool))

        with model.showing_progress(len(cells)) as counting:
            outcomes = counting.evaluate(known.open(), mark)
            others = filtered(self._frames(), unknown.in_row) if unknown.counts else []
            for frame in self._task.in_slices(others):
                mark(counting.logits(model.ids_of(self._source, frame)))
        is_unsure = np.empty(len(cells), bool)
        is_unsure[unknown.in_row.argsort(kind="stable")] = np.concatenate(marks)
        return Evidence(outcomes, ~unknown.in_row, is_unsure), known, unknown.counts

    def with_answers_of(self, fallback: Fallback, evidence: Evidence) -> Evidence:
        """Ask the fallback about every row. A row that it gives no label for counts as its mistake."""
        answers = self._column(lambda frame: fallback.cells(self._source.texts(frame)))
        fallback.report()
        is_logged = np.ones(len(answers), bool)
        return replace(evidence, fallback_is_right=self._are_right(answers), is_logged=is_logged)

    def with_answers_in(self, column: str, evidence: Evidence) -> Evidence:
        """Read the fallback's answers from a column. Where a cell is empty, it was never asked."""
        reading = replace(self._source.reading, has_slots=False)
        logs = (pa.record_batch({column: column_at(frame, column)}) for frame in self._frames())
        cells = pa.concat_arrays([self._source.renaming(reading.labels(log, [column])) for log in logs])
        distinct = cells.drop_null().unique().to_pylist()
        if not any(self._task.knows(label) for cell in distinct for label in labels_in(cell, self._task)):
            raise TextprepError(
                f"--fallback-column: {column!r} holds none of the model's labels, but "
                f"{listed(distinct, 5) or 'only empty cells'}. Name another column, or add --rename-labels."
            )
        is_logged = np.asarray(cells.is_valid())
        return replace(evidence, fallback_is_right=self._are_right(cells), is_logged=is_logged)

    def _are_right(self, answers: pa.Array) -> np.ndarray:
        """Compare answers with the labels by name, since a fallback may know labels that the model lacks."""

        @cache
        def meaning(cell: str | None) -> set[str] | None:
            return None if cell is None else set(map(label_key, labels_in(cell, self._task)))

        pairs = zip(answers.to_pylist(), self._column(self._source.labels).to_pylist(), strict=True)
        return np.array([meaning(answer) == meaning(label) for answer, label in pairs])

    def _frames(self) -> Iterator[pa.RecordBatch]:
        usable = RowFilter(self._source)
        return (frame.filter(usable.mark(frame)[1]) for frame in self._rows.blocks.frames())

    def _column(self, read: Callable[[pa.RecordBatch], pa.Array]) -> pa.Array:
        return pa.chunked_array(list(map(read, self._frames())), pa.large_string()).combine_chunks()
