"""Promise that a share of one label's rows is predicted as that label, or else marked as unsure.

A row that is not predicted as the label is marked if the label's probability reaches a threshold. The
threshold is the highest at which the label's calibration rows pass an exact binomial test. A higher one can
only miss more rows, so trying all of them costs no confidence.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from textprep.errors import TextprepError
from textprep.tasks.base import Task
from textprep.tasks.binomial import FAILURE_CHANCE, Links, chance_of_so_few, fewest_rows
from textprep.tasks.cells import UnknownClassError

_ROUNDING = 1e-4  # A row that ties with the threshold must reach it however its logits are rounded.


@dataclass(frozen=True)
class RecallPromise:
    place: int  # Of the label, which may be renamed later.
    min_recall: float
    threshold: float  # Of the label's probability.

    @classmethod
    def of(cls, place: int, min_recall: float, leanings: np.ndarray, links: Links) -> Self:
        """Choose the threshold from the `_leanings` of the rows that truly have the label."""
        order = leanings.argsort(kind="stable")
        is_first, worth = links.take(order).running_worth()
        # With a row's own leaning as the threshold, at most the rows before it are missed.
        missed = np.maximum(
            np.arange(len(order)) / len(order), (is_first.cumsum() - is_first) / is_first.sum()
        )
        passes = chance_of_so_few(missed * worth[-1], worth[-1], 1 - min_recall) <= FAILURE_CHANCE
        return cls(place, min_recall, float(leanings[order][passes].max(initial=0)) * (1 - _ROUNDING))


def wanted_recalls(
    min_recall: Mapping[str, float], task: Task, targets: np.ndarray, links: Links
) -> dict[int, float]:
    """Return the recall that is asked for by each label's place, and refuse one that has too few rows."""
    try:
        wanted = {task.index(label): recall for label, recall in min_recall.items()}
    except UnknownClassError as error:
        raise TextprepError(f"--min-recall: {error}") from None
    rows, labels = task.rows_and_labels(targets)
    for place, recall in wanted.items():
        own = rows[labels == place]
        _check_has_enough_rows(task.labels[place], recall, len(own), links.take(own).worth)
    return wanted


def recall_promises(
    wanted: Mapping[int, float], task: Task, logits: np.ndarray, targets: np.ndarray, links: Links
) -> tuple[RecallPromise, ...]:
    """Choose a threshold for each of the `wanted_recalls`, on the calibration rows."""
    rows, labels = task.rows_and_labels(targets)
    promises = []
    for place, recall in wanted.items():
        own = rows[labels == place]
        leanings = _leanings(task, logits[own])[:, place]
        promises.append(RecallPromise.of(place, recall, leanings, links.take(own)))
    return tuple(promises)


def marked_rows(promises: Sequence[RecallPromise], task: Task, logits: np.ndarray) -> np.ndarray:
    """Mark the rows that may have a promised label, though it is not predicted for them."""
    if not promises:
        return np.zeros(len(logits), bool)
    leanings = _leanings(task, logits)[:, [promise.place for promise in promises]]
    is_marked = (leanings >= [promise.threshold for promise in promises]) & (leanings < 1)
    return np.asarray(is_marked.any(axis=1))


def _check_has_enough_rows(label: str, min_recall: float, rows: int, independent_rows: float) -> None:
    """Refuse a promise that these rows of the label could not support even if none of them were missed."""
    needed = math.ceil(fewest_rows(1 - min_recall, FAILURE_CHANCE))
    if independent_rows < needed:
        worth = f", which count as {int(independent_rows):,} because of duplicates or groups"
        raise TextprepError(
            f"--min-recall: to promise {100 * min_recall:g}% for {label!r}, at least {needed:,} independent "
            f"rows with that label are needed. There are {rows:,}{worth if independent_rows < rows else ''}. "
            "Give more such rows, or ask for a lower recall."
        )


def _leanings(task: Task, logits: np.ndarray) -> np.ndarray:
    """Return each label's probability for each row, but 1 for a label that is predicted."""
    return np.maximum(
        task.probabilities(logits.astype(np.float64)), task.as_matrix(task.answers_as_targets(logits))
    )
