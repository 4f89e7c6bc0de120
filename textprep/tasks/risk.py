"""Choose which rows to answer, so that the share of wrong answers stays under a limit with 95% confidence.

A threshold at which the calibration rows just meet the limit would break it on new rows half of the time. So
each threshold must pass an exact binomial test. The thresholds are tested in a fixed order, from a strict one
on, and testing stops at the first failure. This is "Learn then Test" (Angelopoulos et al. 2021). A weak model
may fail at the usual starting point, so part of the 5% goes to stricter starting points. A chain of tests
that reaches the next starting point passes its part on, as in Wiens's fallback procedure.
"""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from textprep.tasks.binomial import FAILURE_CHANCE, Links, chance_of_so_few, fewest_rows
from textprep.tasks.recall import RecallPromise

USUAL_LIMITS = (0.01, 0.02, 0.05, 0.1)

_THRESHOLDS = 200
_MAIN_START = 0.5  # This and the next are shares of the rows.
_STRICTER_STARTS = (0.25, 0.1, 0.02)
_SHARE_FOR_EACH_STRICTER_START = 0.2  # Of the chance of failure.


@dataclass(frozen=True)
class RiskTable:
    """For each threshold, from the strictest on: what was found on the calibration rows at or above it."""

    thresholds: tuple[float, ...]  # Of `Task.answer_probabilities`.
    shares: tuple[float, ...]  # Of all the rows.
    rows: tuple[float, ...]  # The number of independent rows that they are worth.
    error_rates: tuple[float, ...]
    # The next three are not in the repr, which stored jobs hash.
    recalls: tuple[RecallPromise, ...] = field(default=(), repr=False)
    # The share of the calibration rows that `recalls` mark as unsure. The columns above lack those rows.
    marked_share: float = field(default=0.0, repr=False)
    is_agreement: bool = field(default=False, repr=False)  # The rows' labels were another model's answers.

    def __post_init__(self) -> None:
        if not 0 < len(self.thresholds) == len(self.shares) == len(self.rows) == len(self.error_rates):
            raise ValueError("its columns must have one length")

    @classmethod
    def of(
        cls,
        probabilities: np.ndarray,
        is_wrong: np.ndarray,
        duplicates: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> Self:
        """Build the table from the calibration rows' answer probabilities and mistakes.

        Rows with one number in `duplicates` count once, and rows of one group may all err together.
        """
        count = len(probabilities)
        order = np.argsort(-probabilities, kind="stable")
        doubts = -probabilities[order]
        wanted = np.ceil(np.arange(1, _THRESHOLDS + 1) * count / _THRESHOLDS).astype(np.int64)
        last = np.unique(doubts.searchsorted(doubts[wanted - 1], "right")) - 1  # Rows that tie stay together.

        is_wrong = is_wrong[order]
        links = Links(np.arange(count) if duplicates is None else duplicates, groups)
        is_first, worth = links.take(order).running_worth()
        distinct = is_first.cumsum()[last]
        # Counting duplicates once may hide a mistake that is common, and counting all may hide the rare ones.
        rates = np.maximum(
            is_wrong.cumsum()[last] / (last + 1), (is_wrong & is_first).cumsum()[last] / distinct
        )
        columns = (-doubts[last], (last + 1) / count, worth[last], rates)
        thresholds, shares, rows, error_rates = (tuple(column.tolist()) for column in columns)
        return cls(thresholds, shares, rows, error_rates)

    def cut(self, max_error: float) -> int | None:
        """Return the place of the most lenient threshold that keeps the promise, if any does."""
        rows = np.array(self.rows)
        chances = chance_of_so_few(rows * self.error_rates, rows, max_error)
        found = None
        level = 0.0
        for place, (chance, added) in enumerate(zip(chances, self._levels(max_error), strict=True)):
            level += added
            if level and chance <= level:
                found = place
            else:
                level = 0.0
        return found

    def share_answered(self, max_error: float) -> float:
        place = self.cut(max_error)
        return 0.0 if place is None else self.shares[place] * (1 - self.marked_share)

    def why_none_is_answered(self, max_error: float) -> str:
        """Estimate how many rows would do, if further rows had the same error rates as these."""
        limit = f"{100 * max_error:g}%"
        is_within = np.array(self.error_rates) < max_error
        if is_within.any():
            worthwhile = min(_STRICTER_STARTS[0], np.array(self.shares)[is_within].max() / 2)
            # No mistake among a few rows does not mean that there will be none among many.
            rates = tuple(np.maximum(self.error_rates, max_error / 4).tolist())
            for factor in np.geomspace(1.1, 1000, 80):
                more = RiskTable(self.thresholds, self.shares, tuple(factor * np.array(self.rows)), rates)
                if more.share_answered(max_error) >= worthwhile:
                    needed = float(f"{factor * self.rows[-1]:.2g}")
                    return (
                        f"The {self.rows[-1]:,.0f} independent calibration rows are too few to promise "
                        f"{limit} wrong. About {needed:,.0f} independent rows are needed, so give about "
                        f"{factor:,.1f} times as many rows as now."
                    )
        fewest = math.ceil(fewest_rows(max_error, FAILURE_CHANCE))
        return (
            f"Even the model's most probable answers are too often wrong to promise {limit}. That needs a "
            f"better model, and at least {fewest:,} calibration rows."
        )

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the share of the calibration rows whose answer was less probable than each of these."""
        below = 1 - np.array(self.shares[::-1])
        return np.interp(probabilities, self.thresholds[::-1], below).astype(np.float32)

    def _levels(self, max_error: float) -> np.ndarray:
        """Deal the chance of failure out to the starting points. They follow from no row's label."""
        levels = np.zeros(len(self.shares))
        small = _SHARE_FOR_EACH_STRICTER_START * FAILURE_CHANCE
        for share in _STRICTER_STARTS:
            place = np.searchsorted(self.shares, share)
            if self.rows[place] >= fewest_rows(max_error, small):
                levels[place] += small
        rest = FAILURE_CHANCE - levels.sum()
        could_pass = (np.array(self.shares) >= _MAIN_START) & (
            np.array(self.rows) >= fewest_rows(max_error, rest)
        )
        levels[could_pass.argmax() if could_pass.any() else -1] += rest
        return levels


def clearly_over(max_error: float, wrong: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Mark the classes that have too many wrong rows for chance, if their error were at the limit.

    The classes share one 5% chance of a false alarm.
    """
    from scipy.special import bdtrc  # Slow to import.

    return bdtrc(wrong - 1, rows, max_error) < FAILURE_CHANCE / max(int(np.count_nonzero(rows)), 1)
