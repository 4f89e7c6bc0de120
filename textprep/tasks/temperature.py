"""From held-out logits, find the temperature that corrects a model's probabilities, and how sure it is."""

import math

import numpy as np

from textprep.tasks.base import Task

_MAX_QUANTILES = 199
_COLDEST = 0.1
_HOTTEST = 10.0


def sureness_quantiles(task: Task, logits: np.ndarray) -> tuple[float, ...]:
    count = min(len(logits), _MAX_QUANTILES)
    shares = np.arange(1, count + 1) / (count + 1)
    return tuple(np.quantile(task.sureness(logits), shares, method="weibull").round(5).tolist())


def fit_temperature(task: Task, logits: np.ndarray, targets: np.ndarray) -> float:
    """Find the temperature with the least loss, after adding one row's worth of doubt to the targets.

    Without that doubt, rows that are all right would drive every probability to 0 or 1.
    """
    doubt = task.trivial_logits(targets)[None]
    soft = (len(targets) * task.as_matrix(targets) + task.probabilities(doubt)) / (len(targets) + 1)
    low = _COLDEST
    high = _HOTTEST
    for _ in range(16):  # The loss is convex in 1 / temperature, and this sum is its slope.
        middle = math.sqrt(low * high)
        slope = ((task.probabilities(logits / middle) - soft) * logits).sum(dtype=np.float64)
        if slope > 0:
            low = middle
        else:
            high = middle
    return math.sqrt(low * high)
