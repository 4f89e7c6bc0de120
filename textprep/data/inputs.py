"""A user's file as every command sees it: its texts, its labels, and which of its rows are usable."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.data.label_reading import LabelReading
from textprep.data.weights import WEIGHT_COLUMN
from textprep.errors import TextprepError, for_shell, listed
from textprep.frames.columns.choosing import Columns
from textprep.frames.columns.fields import text_at
from textprep.frames.origin import FILE_COLUMN, LINE_COLUMN, place
from textprep.frames.tally import Tally
from textprep.steps.columns import assign
from textprep.tasks import Task
from textprep.tasks.cells import label_key
from textprep.tasks.renaming import Renaming

SPLIT_ROLES = ("group", "time")


@dataclass
class Input:
    """A stream that can be read once."""

    name: str
    columns: Columns
    schema: pa.Schema
    frames: Iterator[pa.RecordBatch]
    tool: str | None = None  # The annotation tool that exported it.
    split_by: dict[str, str] = field(default_factory=dict)  # The columns of `group` and `time`, where given.
    renaming: Renaming = field(default_factory=Renaming)
    reading: LabelReading = field(default_factory=LabelReading)
    # The names that the file gives its class numbers, if any, after --rename-labels.
    class_names: tuple[str, ...] = ()
    weight_column: str | None = None  # Only training files have one.

    def labels(self, frame: pa.RecordBatch) -> pa.Array:
        """Return each row's label as one cell, which is null where the row has none."""
        if not self.columns.labels:
            return pa.nulls(len(frame), pa.large_string())
        return self.renaming(self.reading.labels(frame, self.columns.labels))

    def matched_to(self, task: Task) -> "Input":
        """Return this input with its labels matched to the task's.

        Where both this file and the task name their classes, they are matched by name and not by number.
        """
        new_names = {**self.renaming.new_names, **self._labels_of_numbers(task)}
        renaming = replace(self.renaming, new_names=new_names, kind=task.kind, separator=task.separator)
        return replace(self, renaming=renaming)

    def _labels_of_numbers(self, task: Task) -> dict[str, str]:
        """Return the task's label for each class number that the file names."""
        names, own = self.class_names, task.class_names or task.labels
        numbers = list(map(str, range(len(names))))
        if not (names and task.has_classes and task.has_names):
            return dict(zip(numbers, numbers, strict=True))
        labels = dict(zip(map(label_key, own), task.labels, strict=True))
        shared = labels.keys() & map(label_key, names)
        if self.reading.falls_back_on_numbers and len(shared) < min(len(names), len(own)):
            return dict(zip(numbers, numbers, strict=True))
        if not shared:
            raise TextprepError(
                f"{self.name} names its classes {listed(names, 8)}, but the model's classes are "
                f"{listed(own, 8)}. If they are the same classes, say which is which, as in "
                f"--rename-labels {for_shell(f'{names[0]}={own[0]}')}"
            )
        return {str(number): labels.get(label_key(name), name) for number, name in enumerate(names)}

    def texts(self, frame: pa.RecordBatch) -> list[pa.Array]:
        """Return a frame's text column, and its pair if it has one."""
        names = (name for name in (self.columns.text, self.columns.pair) if name is not None)
        return [self.reading.texts(text_at(frame, name)) for name in names]

    def rows(self, *, needs_label: bool = True, keep_ids: bool = False) -> Iterator[pa.RecordBatch]:
        """Give the usable rows, as `RowFilter` does, and then warn of those that were left out."""
        usable = RowFilter(self, needs_label=needs_label, keep_ids=keep_ids)
        yield from map(usable, self.frames)
        usable.report()


@dataclass
class RowFilter:
    """Decides which rows are usable: those with a text, and with a label where one is needed."""

    source: Input
    needs_label: bool = True
    keep_ids: bool = False
    no_text: Tally = field(default_factory=Tally)
    no_label: Tally = field(default_factory=Tally)

    def __call__(self, frame: pa.RecordBatch) -> pa.RecordBatch:
        rows, is_usable = self.mark(frame)
        return rows.filter(is_usable)

    def mark(self, frame: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray]:
        """Return every row under the names that later steps use, and mark the usable ones.

        The columns are the origin, `text`, `label` (a cell, or null), and `pair`, `group`, `time` and the
        weight's cell if any.
        """
        texts = self.source.texts(frame)
        cells = self.source.labels(frame)
        is_blank = blank_rows(texts)
        is_unlabelled = np.asarray(cells.is_null()) & bool(self.source.columns.labels)
        self.no_text.add(frame, is_blank)
        self.no_label.add(frame, is_unlabelled & ~is_blank)
        named = dict(zip(("text", "pair"), texts, strict=False))
        named |= {role: text_at(frame, column) for role, column in self.source.split_by.items()}
        if self.source.weight_column:
            named[WEIGHT_COLUMN] = text_at(frame, self.source.weight_column)
        kept = [FILE_COLUMN, LINE_COLUMN, *(["input_ids"] if self.keep_ids else [])]
        rows = assign(frame.select(kept), **named, label=cells)
        return rows, ~(is_blank | (is_unlabelled & self.needs_label))

    def report(self) -> None:
        self.no_text.report("with no text left out")
        if self.needs_label:
            self.no_label.report("with no label left out")


def with_targets(frames: Iterable[pa.RecordBatch], task: Task) -> Iterator[pa.RecordBatch]:
    """Replace the label cells of frames from `Input.rows` by the task's targets."""
    return (assign(frame, label=task.targets(frame["label"], partial(place, frame))) for frame in frames)


def text_columns(rows: pa.RecordBatch) -> list[pa.Array]:
    """Return the text column of a frame from `Input.rows`, and its pair if it has one."""
    return [rows[name] for name in ("text", "pair") if name in rows.schema.names]


def blank_rows(texts: list[pa.Array]) -> np.ndarray:
    if len(texts[0]) == 1:  # Arrow's kernels would take a tenth of a small model's time.
        return np.array([any(not text or text.isspace() for column in texts for text in column.to_pylist())])
    blank = (pc.or_(pc.utf8_is_space(text), pc.equal(text, "")).fill_null(True) for text in texts)
    return np.logical_or.reduce([column.to_numpy(zero_copy_only=False) for column in blank])
