"""The exact test behind each promise of `calibrate`, and the number of independent rows that it rests on."""

import math
from typing import NamedTuple

import numpy as np

FAILURE_CHANCE = 0.05


def chance_of_so_few(wrong: np.ndarray, rows: np.ndarray, limit: float) -> np.ndarray:
    """Return the chance of so few wrong rows, if the true share of wrong rows were at the limit."""
    from scipy.special import betainc  # Slow to import.

    return np.where(wrong < rows, betainc(np.maximum(rows - wrong, 1e-9), wrong + 1, 1 - limit), 1)


def fewest_rows(limit: float, level: float) -> float:
    """Return the number of rows that pass a test at this level if none of them is wrong."""
    return math.log(level) / math.log1p(-limit)


class Links(NamedTuple):
    """Each row's set of duplicates, and its group. Rows that share either are not independent."""

    duplicates: np.ndarray
    groups: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Links":
        return Links(self.duplicates[rows], None if self.groups is None else self.groups[rows])

    def running_worth(self) -> tuple[np.ndarray, np.ndarray]:
        """Mark the rows that repeat no earlier one.

        Also return, for each row, the number of independent rows that it and the earlier ones are worth.
        """
        is_first = _earlier_equals(self.duplicates) == 0
        # Kish's effective sample size: the squared sum of the groups' sizes, over the sum of their squares.
        growth = is_first.astype(np.int64)
        if self.groups is not None:
            growth[is_first] += 2 * _earlier_equals(self.groups[is_first])
        return is_first, is_first.cumsum() ** 2 / growth.cumsum()

    @property
    def worth(self) -> float:
        """The number of independent rows that all the rows are worth."""
        return float(self.running_worth()[1][-1]) if len(self.duplicates) else 0.0


def _earlier_equals(values: np.ndarray) -> np.ndarray:
    """Count the equal values that come before each value."""
    order = values.argsort(kind="stable")
    counts = np.empty(len(values), np.int64)
    counts[order] = np.arange(len(values)) - values[order].searchsorted(values[order])
    return counts
