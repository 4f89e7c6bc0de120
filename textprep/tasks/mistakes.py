"""Where a model went wrong on the dev rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MOST_MISTAKES = 30
MOST_PAIRS = 12
MOST_MATRIX_CLASSES = 80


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
