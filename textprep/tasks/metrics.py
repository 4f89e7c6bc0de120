"""Scores of one or more rows, as JSON values. They equal scikit-learn's and SciPy's, or 0.0 if undefined."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from textprep.errors import TextprepError

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Flags = NDArray[np.bool_]

CALIBRATION_BINS = 15
_THRESHOLDS = np.array([0.001, 0.002, 0.005, *np.arange(1, 100) / 100])


def is_minimized(metric: str) -> bool:
    return metric in ("loss", "rmse")


def rank(score: float, loss: float, *, minimize: bool) -> tuple[float, float]:
    """Return a key to sort models by, where lower is better.

    Small dev sets often tie, and then the lower loss wins.
    """
    return score if minimize else -score, loss


def classification_metrics(truth: Counts, predicted: Counts, labels: Sequence[str]) -> dict[str, Any]:
    """Score class indices. Macro F1 averages over the classes that are true or predicted somewhere."""
    # Three counts for each class say all that is needed, where a confusion matrix grows with classes squared.
    hits, rows, guesses = (
        np.bincount(indices, minlength=len(labels))
        for indices in (truth[truth == predicted], truth, predicted)
    )
    present = rows + guesses > 0
    return {
        "accuracy": float(hits.sum() / len(truth)),
        "macro_f1": float(_f1(hits, rows, guesses)[present].mean()),
        "matthews": _matthews(hits, rows, guesses),
        "per_class": _per_class(labels, hits, rows, guesses),
    }


def multi_label_metrics(truth: Flags, predicted: Flags, labels: Sequence[str]) -> dict[str, Any]:
    """Score boolean rows x labels. Accuracy needs a whole row right; macro F1 averages over all labels."""
    hits, rows, guesses = (truth & predicted).sum(axis=0), truth.sum(axis=0), predicted.sum(axis=0)
    return {
        "accuracy": float((truth == predicted).all(axis=1).mean()),
        "macro_f1": float(_f1(hits, rows, guesses).mean()),
        "micro_f1": float(_f1(hits.sum(), rows.sum(), guesses.sum())),
        "per_class": _per_class(labels, hits, rows, guesses),
    }


def average_precision(truth: Flags, probabilities: np.ndarray) -> float:
    """Return the average precision over all labels of all rows together, as micro F1 is taken."""
    cuts, positives = np.unique(probabilities[truth], return_counts=True)
    precisions = positives[::-1].cumsum()[::-1] / count_reaching(cuts, probabilities)
    return float(_ratio(precisions @ positives, positives.sum()))


def best_threshold(truth: Flags, probabilities: np.ndarray) -> float:
    """Return the threshold with the best micro F1. Of equally good ones, take the nearest to a half."""
    cuts = np.nextafter(_THRESHOLDS.astype(probabilities.dtype), 1)
    scores = _f1(count_reaching(cuts, probabilities[truth]), truth.sum(), count_reaching(cuts, probabilities))
    return float(_THRESHOLDS[np.lexsort((np.abs(_THRESHOLDS - 0.5), -scores))[0]])


def calibration_error(probabilities: Floats, right: Flags) -> float:
    """Return the mean gap between the answers' probability and their accuracy, in bins of equal width."""
    bins = np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.int64)
    return float(np.abs(np.bincount(bins, probabilities - right)).sum() / len(right))


def regression_metrics(truth: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    truth, predicted = np.asarray(truth, np.float64), np.asarray(predicted, np.float64)
    # Reporting 0.0 here would give a model that has diverged the best possible error.
    if not np.isfinite(predicted).all():
        raise TextprepError("The model predicts NaN or infinity. Train it with a lower learning rate.")
    return {
        "pearson": _correlation(truth, predicted),
        "spearman": _correlation(ranks(truth), ranks(predicted)),
        "rmse": _root_mean_square(truth - predicted),
    }


def count_reaching(cuts: np.ndarray, values: np.ndarray) -> Counts:
    """Count the values at or above each of the sorted `cuts`. This works in parts, since sorting copies."""
    parts = np.array_split(values.ravel(), 1 + values.size // 2**22)
    return np.sum([len(part) - np.sort(part).searchsorted(cuts) for part in parts], axis=0)


def _per_class(labels: Sequence[str], hits: Counts, rows: Counts, guesses: Counts) -> dict[str, Any]:
    columns = {
        "precision": _ratio(hits, guesses),
        "recall": _ratio(hits, rows),
        "f1": _f1(hits, rows, guesses),
        "rows": rows,
    }
    return {
        label: {name: column[index].item() for name, column in columns.items()}
        for index, label in enumerate(labels)
    }


def _f1(hits: Counts, rows: Counts, guesses: Counts) -> Floats:
    return _ratio(2 * hits, rows + guesses)


def _matthews(hits: Counts, rows: Counts, guesses: Counts) -> float:
    total = int(rows.sum())
    covariance = int(hits.sum()) * total - int(rows @ guesses)
    # Python's integers, because this product passes 64 bits at about 80,000 rows.
    variances = (total**2 - int(rows @ rows)) * (total**2 - int(guesses @ guesses))
    return covariance / math.sqrt(variances) if variances else 0.0


def _correlation(first: Floats, second: Floats) -> float:
    # Compared exactly: a constant less its rounded mean need not be zero.
    if first.min() == first.max() or second.min() == second.max():
        return 0.0
    return float(np.clip(np.mean(standardised(first) * standardised(second)), -1, 1))


def standardised(values: Floats) -> Floats:
    centred = values - values.mean()
    return centred / _root_mean_square(centred)


def _root_mean_square(values: Floats) -> float:
    # Scaled first, so that the squares neither overflow nor vanish.
    scale = float(np.abs(values).max())
    return scale * math.sqrt(np.mean((values / scale) ** 2)) if scale else 0.0


def ranks(values: Floats) -> Floats:
    """Return each value's rank, from 1. Ties share the mean of their ranks."""
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (sizes.cumsum() - (sizes - 1) / 2)[groups]


def _ratio(count: ArrayLike, total: ArrayLike) -> Floats:
    """Return `count / total`, or 0.0 where both are zero."""
    return np.divide(count, np.maximum(total, 1))
