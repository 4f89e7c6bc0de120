"""Where a model went wrong on the rows that it was scored on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textprep.tasks.intervals import wilson

MOST_MISTAKES = 30
MOST_PAIRS = 12
MOST_MATRIX_CLASSES = 80
_BINS, _SHARES = 10, 50


class Example(NamedTuple):
    """A row, as a report shows it."""

    texts: tuple[str, ...]
    place: str | None
    highlights: Sequence[Sequence[tuple[int, int]]] = ()  # For each text, the spans of the words to mark.


class Mistake(NamedTuple):
    row: int
    truth: Sequence[str | float]
    predicted: Sequence[str | float]
    size: float  # The probability given to the wrong answer, or the error in a score.


class ConfusedPair(NamedTuple):
    truth: str
    predicted: str
    rows: int
    share: float  # Of the true class's rows.


class Confusion(NamedTuple):
    labels: list[str]  # With very many classes, those that have a part in the most mistakes.
    counts: list[list[int]]  # [true class][predicted class]
    totals: list[int]  # Each true class's rows, with those predicted as a class that is not shown.
    pairs: list[ConfusedPair]


class Bin(NamedTuple):
    probability: float  # The mean of those in it.
    share_true: float
    interval: tuple[float, float]
    size: int


class Reliability(NamedTuple):
    bins: list[Bin]
    answered: list[float]  # Shares of the rows, surest first.
    accuracies: list[float]  # Of those rows.


def confusion(labels: Sequence[str], truth: np.ndarray, predicted: np.ndarray) -> Confusion:
    # Only the pairs that occur are counted, since a full matrix grows with classes squared.
    codes, counts = np.unique(truth.astype(np.int64) * len(labels) + predicted, return_counts=True)
    true, guessed = np.divmod(codes, len(labels))
    totals = np.bincount(truth, minlength=len(labels))
    errors = np.where(true != guessed, counts, 0)
    pairs = [
        ConfusedPair(labels[true[n]], labels[guessed[n]], int(counts[n]), float(counts[n] / totals[true[n]]))
        for n in np.argsort(-errors, kind="stable")[:MOST_PAIRS]
        if errors[n]
    ]

    involvement = np.bincount(true, errors, len(labels)) + np.bincount(guessed, errors, len(labels))
    shown = np.sort(np.lexsort((-totals, -involvement))[:MOST_MATRIX_CLASSES])
    inside = np.isin(true, shown) & np.isin(guessed, shown)
    matrix = np.zeros((len(shown), len(shown)), np.int64)
    matrix[shown.searchsorted(true[inside]), shown.searchsorted(guessed[inside])] = counts[inside]
    return Confusion([labels[n] for n in shown], matrix.tolist(), totals[shown].tolist(), pairs)


def reliability(
    probabilities: np.ndarray, is_true: np.ndarray, sureness: np.ndarray, is_right: np.ndarray
) -> Reliability:
    """Measure how often probabilities come true, and how accurate the surest rows are.

    `probabilities` and `is_true` are of one shape. `sureness` and `is_right` have a value for each row.
    """
    sums, parts = np.zeros((3, _BINS)), 1 + probabilities.size // 2**20
    for some, true in zip(
        *(np.array_split(one.ravel(), parts) for one in (probabilities, is_true)), strict=True
    ):
        places = np.minimum(some * _BINS, _BINS - 1).astype(np.int64)
        sums += [np.bincount(places, weights, _BINS) for weights in (None, some, true)]
    bins = [
        Bin(total / size, true / size, wilson(true / size, size), int(size))
        for size, total, true in sums.T.tolist()
        if size
    ]
    order, rows = np.argsort(-sureness), len(sureness)
    doubts, wanted = -sureness[order], np.ceil(np.arange(1, _SHARES + 1) * rows / _SHARES).astype(np.int64)
    counts = np.unique(doubts.searchsorted(doubts[wanted - 1], "right"))  # Rows that tie stay together.
    return Reliability(
        bins, (counts / rows).tolist(), (is_right[order].cumsum()[counts - 1] / counts).tolist()
    )
