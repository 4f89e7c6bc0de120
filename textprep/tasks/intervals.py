"""95% intervals by the jackknife: from each row's effect, which is the score less the score without that row.

Effects have closed forms, so they take one pass and no random numbers. Those of two models on the same rows
subtract, which gives the paired interval. Where rows come in groups, whole groups are left out instead.
"""

import math
from collections.abc import Mapping
from statistics import harmonic_mean
from typing import Any

import numpy as np

from textprep.tasks.metrics import Counts, Flags, Floats, count_reaching, is_minimized, ranks, standardised

_Z = 1.959963984540054
_CORRELATIONS = ("pearson", "spearman")
# A few large errors make up most of a loss. A smaller sample often has none of them, and cannot tell.
_MIN_ROWS_FOR_A_LOSS = 200


def interval(metric: str, scores: Mapping[str, Any], effects: Floats) -> list[float] | None:
    """Return a metric's 95% interval, kept within the values that the metric can take.

    `effects` are those of the rows, or of their groups. On few of them, a loss or an RMSE has no interval.
    """
    score = scores[metric]
    rows = len(effects)
    error = _standard_error(effects)
    if is_minimized(metric):
        if rows < _MIN_ROWS_FOR_A_LOSS:
            return None
        factor = math.exp(_t(rows - 1) * error / score) if score else 1.0  # Losses are skewed.
        low, high = score / factor, score * factor
    elif metric in _CORRELATIONS:
        low, high = _fisher(score, error, rows)
    else:
        floor = -1 if metric == "matthews" else 0
        share, variance = (score - floor) / (1 - floor), (error / (1 - floor)) ** 2 * (rows - 1) / rows
        size: float = rows
        if variance > 1e-24 and 0 < share < 1:
            size = share * (1 - share) / variance  # The rows that would give an accuracy this variance.
        elif metric in ("macro_f1", "matthews"):  # These rest on the rarest labels' rows.
            counts = [one["rows"] for one in scores["per_class"].values() if one["rows"]] or [rows]
            size = min(rows, len(counts) * harmonic_mean(counts))
        if rows < scores["rows"]:  # A few groups tell little of the variance (Korn and Graubard 1998).
            size = min(size * (_Z / _t(rows - 1)) ** 2, scores["rows"])
        low, high = (floor + end * (1 - floor) for end in wilson(share, size))
    return [min(low, score), max(high, score)]


def paired_interval(metric: str, difference: float, effects: Floats) -> list[float]:
    """Return the 95% interval of the difference between two models' scores on two or more rows.

    `effects` are one model's less the other's.
    """
    rows, error = len(effects), _standard_error(effects)
    most = math.inf if is_minimized(metric) else 2.0 if metric in (*_CORRELATIONS, "matthews") else 1.0
    if not (is_minimized(metric) or metric in _CORRELATIONS):
        # As if each model had won one more row, or else agreeing on a few rows would prove them equal.
        error = math.hypot(error, math.sqrt(2) / rows)
    return [max(difference - _t(rows - 1) * error, -most), min(difference + _t(rows - 1) * error, most)]


def paired_difference(metric: str, difference: float, effects: Floats) -> dict[str, Any]:
    """Describe the difference between two scores on the same rows, as results give it."""
    low, high = paired_interval(metric, difference, effects)
    return {"value": difference, "interval": [low, high], "is_noise": low <= 0 <= high}


def share_interval(flags: Flags, groups: np.ndarray | None) -> list[float] | None:
    """Return the 95% interval of the share of the rows that have a flag."""
    scores = {"share": float(flags.mean()), "rows": len(flags)}
    return interval("share", scores, by_group(mean_effects(flags), groups))


def by_group(effects: Floats, groups: np.ndarray | None) -> Floats:
    """Turn the effects of rows into those of their groups, to first order.

    Rows that are all of one group keep their own effects, since their score describes only that group.
    """
    if groups is None or (groups == groups[0]).all():
        return effects
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.bincount(codes, effects - effects.mean()) * (len(effects) - 1) / (len(effects) - sizes)


def wilson(share: float, rows: float) -> tuple[float, float]:
    middle = (share * rows + _Z**2 / 2) / (rows + _Z**2)
    half = _Z * math.sqrt(share * (1 - share) * rows + _Z**2 / 4) / (rows + _Z**2)
    return max(middle - half, 0.0), min(middle + half, 1.0)


def mean_effects(values: np.ndarray) -> Floats:
    return (values - values.mean(dtype=np.float64)) / max(len(values) - 1, 1)


def f1_effects(rows: Counts, labels: Counts, is_hit: Flags, row_count: int) -> Floats:
    """Return each row's effect on the sum of the labels' F1.

    The arrays hold an entry for each true label and for each wrong guess.
    """
    sizes = 1 + is_hit  # A hit counts both as a true label and as a guess.
    totals = np.bincount(labels, sizes)
    f1 = 2 * np.bincount(labels, is_hit) / np.maximum(totals, 1)
    effects = (2 * is_hit - f1[labels] * sizes) / np.maximum(totals[labels] - sizes, 1)
    return np.bincount(rows, effects, row_count).astype(np.float64)


def matthews_effects(truth: Counts, predicted: Counts, classes: int) -> Floats:
    rows, guesses = (np.bincount(one, minlength=classes).astype(np.float64) for one in (truth, predicted))
    right, rest = truth == predicted, len(truth) - 1.0
    chance = rows @ guesses - guesses[truth] - rows[predicted] + right
    of_truth = rest**2 - (rows @ rows - 2 * rows[truth] + 1)
    of_guesses = rest**2 - (guesses @ guesses - 2 * guesses[predicted] + 1)
    return -((right.sum() - right) * rest - chance) / np.sqrt(np.maximum(of_truth * of_guesses, 1))


def average_precision_effects(truth: Flags, probabilities: np.ndarray) -> Floats:
    """Return each row's effect on the average precision, to first order.

    A label's probability bears on the precision at every cut that it reaches.
    """
    rows, found = truth.nonzero()[0], probabilities[truth]
    cuts, places, positives = np.unique(found, return_inverse=True, return_counts=True)
    reaching = count_reaching(cuts, probabilities)
    precisions, weights = positives[::-1].cumsum()[::-1] / reaching, positives / reaching
    total = max(len(found), 1)
    gains = weights.cumsum() + precisions - precisions @ positives / total
    costs = np.append(0, (weights * precisions).cumsum())
    parts = map(np.sort, np.array_split(probabilities, 1 + probabilities.size // 2**22))  # For speed.
    row_costs = np.concatenate([costs[cuts.searchsorted(part, "right")].sum(axis=1) for part in parts])
    return (np.bincount(rows, gains[places], len(truth)) - row_costs) / total


def correlation_effects(first: Floats, second: Floats, *, of_ranks: bool) -> Floats:
    """Return each row's effect on the correlation, to first order."""
    if first.min() == first.max() or second.min() == second.max():
        return np.zeros(len(first))
    columns = [ranks(first), ranks(second)] if of_ranks else [first, second]
    x, y = map(standardised, columns)
    correlation = np.mean(x * y)
    effects = x * y - correlation * (x**2 + y**2) / 2
    if of_ranks:  # A row also raises the rank of every row above it.
        for column, slopes in zip(columns, (y - correlation * x, x - correlation * y), strict=True):
            groups = np.unique(column, return_inverse=True)[1]
            sums = np.bincount(groups, slopes)
            effects += (sums / 2 - sums.cumsum())[groups] / column.std()
    return effects / max(len(x) - 3, 1)


def _standard_error(effects: Floats) -> float:
    return math.sqrt((len(effects) - 1) * effects.var())


def _fisher(correlation: float, error: float, rows: int) -> tuple[float, float]:
    """Return a correlation's interval by Fisher's transformation, no narrower than for normal scores."""
    if rows < 4:
        return -1.0, 1.0
    if abs(correlation) > 1 - 1e-12:
        correlation *= 1 - 1 / rows**2
    half = _Z * max(error / (1 - correlation**2), 1 / math.sqrt(rows - 3))
    return math.tanh(math.atanh(correlation) - half), math.tanh(math.atanh(correlation) + half)


def _t(degrees: int) -> float:
    """Return Student's 97.5% quantile."""
    from scipy.special import stdtrit  # Slow to import.

    return float(stdtrit(max(degrees, 1), 0.975))
