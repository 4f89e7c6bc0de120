"""What a file's label cells stand for: which are empty, and what an empty one means."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import TextprepError, listed
from textprep.frames.blocks import store
from textprep.frames.origin import layout
from textprep.frames.tally import Tally
from textprep.steps.columns import assign
from textprep.tasks import Task
from textprep.tasks.base import HIDDEN_LABEL
from textprep.tasks.cells import (
    NA_LABELS,
    are_slots,
    can_say_none,
    label_cells,
    label_key,
    map_cells,
    parse_number,
    slot_cells,
    without_stray_separators,
)

Frames = Iterator[pa.RecordBatch]

# Only the spellings that programs write, since "none" or "?" may well be all that someone said.
_NA_TEXT = "|".join(map(re.escape, ["NULL", "null", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "\\N"]))
_NA_TEXTS = rf"^\s*({_NA_TEXT})(\s+({_NA_TEXT}))*\s*$"  # A text may be joined from several columns.


@dataclass
class LabelReading:
    """Reads one input's cells as they stand, for a prediction or for a run that an earlier release began."""

    falls_back_on_numbers: ClassVar[bool] = True  # Where the file names its classes unlike the model.

    has_slots: bool = False  # Whether its several label columns hold names, and not 0 and 1.

    def labels(self, frame: pa.RecordBatch, columns: Sequence[str]) -> pa.Array:
        return slot_cells(frame, columns) if self.has_slots else label_cells(frame, columns)

    def texts(self, texts: pa.Array) -> pa.Array:
        return texts

    def check(self, kind: str) -> None:
        """Refuse the rows that were read so far, if they may mean two things in a task of this kind."""


@dataclass(kw_only=True)
class SettledReading(LabelReading):
    """Reads label cells as they are meant, and notes those whose meaning only the user can settle.

    The frames must pass through `watched`, which learns the file's habits from the first that has labels.
    """

    falls_back_on_numbers: ClassVar[bool] = False

    na_is_missing: bool | None  # These two are the flags, and None where they were not given.
    empty_means_none: bool | None
    trained: Task | None  # A model's task. It remembers the flags, and its labels are never doubted.
    renamed: frozenset[str]  # The keys of the labels in --rename-labels, which are not doubted either.
    names_its_classes: bool
    is_pool: bool  # Whether rows are expected to lack labels, so that an empty cell is no answer.

    _na_keys: frozenset[str] = frozenset()
    _hides_labels: bool = False
    _has_labels: bool = False
    _na_labels: Tally = field(default_factory=Tally)
    _na_spellings: dict[str, None] = field(default_factory=dict)
    _na_texts: Tally = field(default_factory=Tally)
    _first_na_text: str = ""
    _empty: Tally = field(default_factory=Tally)

    def labels(self, frame: pa.RecordBatch, columns: Sequence[str]) -> pa.Array:
        if self.na_is_missing:
            frame = assign(frame, **{name: self._without_na(label_cells(frame, [name])) for name in columns})
        cells = super().labels(frame, columns)
        return map_cells(cells.fill_null("[]") if self.empty_means_none else cells, self._as_meant)

    def texts(self, texts: pa.Array) -> pa.Array:
        return pc.if_else(_match(texts, _NA_TEXTS), None, texts) if self.na_is_missing else texts

    def watched(
        self, frames: Frames, columns: Sequence[str], texts: Callable[[pa.RecordBatch], list[pa.Array]]
    ) -> Frames:
        """Give the same rows. If the task is known, refuse a doubtful row as soon as it comes."""
        first = next(frames)
        frames = chain([first], frames)
        if not (self.is_pool or _labels_in(first, columns)) and len(first):  # The file may be sorted.
            stored = store(frames)
            first = next((frame for frame in stored.frames() if _labels_in(frame, columns)), first)
            frames = stored.frames()
        self._learn_habits(first, columns)
        for frame in frames:
            self._note_doubts(frame, columns, texts)
            if self.trained:
                self.check(self.trained.kind)
            yield frame

    def check(self, kind: str) -> None:
        doubts = []
        if self._na_labels.rows:
            doubts.append(f"the label {listed(list(self._na_spellings))} {_rows(self._na_labels)}")
        if self._na_texts.rows > 1:  # A model learns next to nothing from one row.
            doubts.append(f"the text {listed([self._first_na_text])} {_rows(self._na_texts)}")
        if doubts:
            raise TextprepError(
                f"An empty cell may have been written as {' and as '.join(doubts)}. Pass --na-is-missing "
                "to read such cells as empty, or --no-na-is-missing to take them as they are written."
            )
        if kind == "multi-label" and self._empty.rows and self._has_labels:
            raise TextprepError(
                f"The labels are empty {_rows(self._empty)}. Pass --empty-means-none if none of the labels "
                "applies to such rows, or --no-empty-means-none to leave them out as not labelled yet."
            )

    def _learn_habits(self, frame: pa.RecordBatch, columns: Sequence[str]) -> None:
        trained, seen = self.trained, _labels_in(frame, columns)
        if len(columns) > 1 and (seen or not trained):
            self.has_slots = are_slots(frame, columns)
        elif len(columns) > 1 and trained:
            self.has_slots = not any(map(trained.knows, columns))
        labels = (seen or set(trained.labels if trained else ())) - NA_LABELS
        are_names = bool(labels) and all(parse_number(label, None) is None for label in labels)
        self._hides_labels = (are_names or self.names_its_classes) and not self._is_meant(HIDDEN_LABEL)

        na_keys = NA_LABELS - self.renamed
        if not all(any(map(str.isalnum, label)) for label in labels):  # Beside "+", "-" is a class.
            na_keys -= {"-", "?"}
        if self.na_is_missing is None and trained:
            self.na_is_missing = trained.na_is_missing
            na_keys -= {key for key in na_keys if trained.knows(key)}
        self._na_keys = na_keys

        # fastText's lines are read as lists, but cannot hold an empty one.
        says_none = can_say_none(frame, columns) and layout(frame.schema).get("format") != "fasttext"
        if self.empty_means_none is None and (self.is_pool or says_none):
            self.empty_means_none = False
        elif self.empty_means_none is None and trained:
            self.empty_means_none = trained.empty_means_none

    def _note_doubts(
        self, frame: pa.RecordBatch, columns: Sequence[str], texts: Callable[[pa.RecordBatch], list[pa.Array]]
    ) -> None:
        if not columns or None not in (self.na_is_missing, self.empty_means_none):
            return
        own_texts = texts(frame)
        # A row with no text is left out, whatever its label means.
        has_text = np.all([_match(column, r"\S") for column in own_texts], axis=0)
        written = [label_cells(frame, [name]) for name in columns]
        cells = written if self.na_is_missing is False else list(map(self._without_na, written))
        has_label = np.any([np.asarray(column.is_valid()) for column in cells], axis=0)
        self._has_labels |= bool(has_label.any())
        if self.empty_means_none is None:
            self._empty.add(frame, has_text & ~has_label)
        if self.na_is_missing is not None:
            return
        is_na = np.zeros(len(frame), bool)
        for before, after in zip(written, cells, strict=True):
            is_lost = has_text & np.asarray(before.is_valid()) & np.asarray(after.is_null())
            self._na_spellings |= dict.fromkeys(before.filter(is_lost).unique().to_pylist())
            is_na |= is_lost
        self._na_labels.add(frame, is_na)
        for column in own_texts:
            is_na = has_label & _match(column, _NA_TEXTS)
            self._na_texts.add(frame, is_na)
            if is_na.any() and not self._first_na_text:
                self._first_na_text = column[int(is_na.argmax())].as_py()

    def _without_na(self, cells: pa.Array) -> pa.Array:
        return map_cells(cells, lambda cell: None if label_key(cell) in self._na_keys else cell)

    def _as_meant(self, cell: str) -> str | None:
        if self._hides_labels and label_key(cell) == HIDDEN_LABEL:
            return None
        return without_stray_separators(cell, keeps=self._is_meant)

    def _is_meant(self, label: str) -> bool:
        return label_key(label) in self.renamed or bool(self.trained and self.trained.knows(label))


def _labels_in(frame: pa.RecordBatch, columns: Sequence[str]) -> set[str]:
    """Return the keys of the different cells in the label columns, apart from -1."""
    cells = (cell for name in columns for cell in label_cells(frame, [name]).drop_null().unique().to_pylist())
    return set(map(label_key, cells)) - {HIDDEN_LABEL}


def _match(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def _rows(tally: Tally) -> str:
    more = f" and {tally.rows - 1:,} more" if tally.rows > 1 else ""
    return f"({tally.places[0]}{more})"
