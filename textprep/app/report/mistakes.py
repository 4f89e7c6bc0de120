"""Where a model went wrong on the dev rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textprep.app.report.page import number
from textprep.frames.labels import Task

MOST_MISTAKES = 30
MOST_PAIRS = 12
MOST_MATRIX_CLASSES = 80


class Mistake(NamedTuple):
    row: int
    truth: list[str]
    predicted: list[str]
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


def worst_mistakes(task: Task, truth: np.ndarray, scores: np.ndarray) -> tuple[list[Mistake], int]:
    """The worst rows, worst first, and the number of rows that are wrong at all."""
    if task.kind == "regression":
        predicted = scores
        sizes = scores.astype(np.float64) - truth
    elif task.kind == "multi-label":
        predicted = scores > 0.5
        sizes = np.where(predicted != truth, np.maximum(scores, 1 - scores), 0).max(axis=1)
    else:
        predicted = scores.argmax(axis=1)
        sizes = np.where(predicted != truth, scores.max(axis=1), 0)
    wrong = np.flatnonzero(sizes)
    rows = wrong[np.argsort(-np.abs(sizes[wrong]), kind="stable")[:MOST_MISTAKES]].tolist()
    return [
        Mistake(row, _answer(task, truth[row]), _answer(task, predicted[row]), float(sizes[row]))
        for row in rows
    ], len(wrong)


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


def _answer(task: Task, value: np.ndarray) -> list[str]:
    if task.kind == "regression":
        return [number(float(value))]
    return [task.labels[n] for n in (np.flatnonzero(value) if task.kind == "multi-label" else [int(value)])]
