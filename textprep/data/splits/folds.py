"""The folds of cross-validation. They keep apart what the dev split keeps apart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from textprep.data.splits.keys import DUPLICATE_KEYS, in_marked_set, linked_sets
from textprep.tasks import Task

FOLDS = 5
NEVER_HELD_OUT = -1


@dataclass(frozen=True)
class Folds:
    numbers: np.ndarray  # Each row's fold.
    learns_only_from_earlier: bool = False

    @property
    def is_scored(self) -> np.ndarray:
        return self.numbers != NEVER_HELD_OUT

    def __len__(self) -> int:
        return len(np.unique(self.numbers[self.is_scored]))

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Mark the rows to learn from and the rows that are held out, for each fold in turn."""
        for fold in np.unique(self.numbers[self.is_scored]):
            is_held_out = self.numbers == fold
            yield self.numbers < fold if self.learns_only_from_earlier else ~is_held_out, is_held_out

    def out_of_fold(self, predict: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Collect what `predict` gives for each fold's held-out rows, in the order of the scored rows."""
        return self.in_order_of_rows([predict(*fold) for fold in self])

    def in_order_of_rows(self, by_fold: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(by_fold)[self.numbers[self.is_scored].argsort(kind="stable").argsort()]

    def with_unscored_rows(self, count: int) -> "Folds":
        """Append rows that every fold learns from."""
        numbers = np.pad(self.numbers, (0, count), constant_values=NEVER_HELD_OUT)
        return Folds(numbers, self.learns_only_from_earlier)


def deal_folds(
    task: Task, rows: pa.RecordBatch, targets: np.ndarray, *, count: int = FOLDS, scores_all: bool = False
) -> Folds:
    """Keep duplicates and groups in one fold, and never hold out a row that `is_learnt` marks.

    Each class is spread evenly. With a `time` column, the folds are spans of time instead, and each learns
    only from earlier ones. The oldest span is then not scored, unless `scores_all` lets later rows judge it.
    """
    sets = linked_sets(rows, [*DUPLICATE_KEYS, "group"])
    has_time = "time" in rows.schema.names
    if has_time:
        starts = np.full(sets.max() + 1, np.inf)
        np.minimum.at(starts, sets, rows["time"].to_numpy())
        older_rows = np.searchsorted(np.sort(starts[sets]), starts[sets])
        spans = older_rows * (count + 1) // len(rows)
        numbers = spans if scores_all else spans - 1
    else:
        first_rows = np.unique(sets, return_index=True)[1]
        turns = np.lexsort((rows["input_key"].to_numpy()[first_rows], task.fingerprints(targets)[first_rows]))
        numbers = turns.argsort()[sets] % count
    if "is_learnt" in rows.schema.names:
        numbers[in_marked_set(sets, np.asarray(rows["is_learnt"]))] = NEVER_HELD_OUT
    if len(np.unique(numbers)) == 1:  # A lone fold has nothing to learn from.
        numbers[:] = NEVER_HELD_OUT
    return Folds(numbers, has_time and not scores_all)
