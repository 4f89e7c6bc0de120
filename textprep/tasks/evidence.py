"""What `evaluate` finds beyond a model's scores: whether its promises hold, and what a fallback adds."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from textprep.tasks.base import Outcomes, Task
from textprep.tasks.intervals import by_group, mean_effects, paired_difference, share_interval
from textprep.tasks.metrics import is_minimized
from textprep.tasks.recall import RecallPromise


@dataclass(frozen=True)
class Evidence:
    """What is known of each scored row. `outcomes` lacks the rows whose label the model lacks."""

    outcomes: Outcomes
    is_known: np.ndarray  # Whether the model has the row's label.
    is_unsure: np.ndarray
    groups: np.ndarray | None = None  # Rows with one number here are not independent.
    fallback_is_right: np.ndarray | None = None
    is_logged: np.ndarray | None = None  # Whether the fallback's answer is on record.

    def take(self, rows: np.ndarray) -> Self:
        of_known = (self.is_known.cumsum() - 1)[rows[self.is_known[rows]]]
        columns = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, outcomes=self.outcomes.take(of_known), **columns)

    def scores(self, task: Task, max_error: float | None) -> dict[str, Any]:
        """Return the task's scores, with the entries `max_error` and `fallback` where they apply."""
        found: dict[str, Any] = {"rows": 0, "intervals": {}}
        if self.is_known.any():
            found = task.score_with_intervals(self.outcomes, self._groups_of(self.is_known))
        if max_error:
            found["max_error"] = {"limit": max_error, **self._answered()}
        if self.is_logged is not None and self.is_logged.any():
            found["fallback"] = self._with_fallback()
        return found

    def scores_by(self, values: np.ndarray, task: Task, max_error: float | None) -> dict[str, dict[str, Any]]:
        """Score the rows of each value apart, and put the value with the worst main score first."""
        found = {
            value: self.take(np.flatnonzero(values == value)).scores(task, max_error)
            for value in np.unique(values).tolist()
        }
        for scores in found.values():
            scores.pop("per_class", None)
        metric = task.metrics[0]
        sign = -1 if is_minimized(metric) else 1
        return dict(sorted(found.items(), key=lambda entry: sign * entry[1].get(metric, -sign * np.inf)))

    def recall(self, task: Task, promise: RecallPromise) -> dict[str, Any]:
        """Measure the share of a label's rows that are predicted as that label, or marked as unsure."""
        has_label, is_predicted = np.zeros((2, len(self.is_known)), bool)
        for flags, answers in ((has_label, self.outcomes.targets), (is_predicted, self.outcomes.predicted)):
            rows, labels = task.rows_and_labels(answers)
            flags[np.flatnonzero(self.is_known)[rows[labels == promise.place]]] = True
        recall, ends = self._share(is_predicted | self.is_unsure, has_label)
        return {"limit": promise.min_recall, "rows": int(has_label.sum()), "recall": recall, "interval": ends}

    @property
    def _is_right(self) -> np.ndarray:
        is_right = np.zeros(len(self.is_known), bool)
        is_right[self.is_known] = self.outcomes.errors == 0
        return is_right

    def _groups_of(self, among: np.ndarray) -> np.ndarray | None:
        return None if self.groups is None else self.groups[among]

    def _share(self, flags: np.ndarray, among: np.ndarray) -> tuple[float | None, list[float] | None]:
        """Return the share of some rows that have a flag, and its interval."""
        if not among.any():
            return None, None
        return float(flags[among].mean()), share_interval(flags[among], self._groups_of(among))

    def _answered(self) -> dict[str, Any]:
        is_answered = ~self.is_unsure
        error, ends = self._share(~self._is_right, is_answered)
        return {
            "answered": float(is_answered.mean()),
            "answered_rows": int(is_answered.sum()),
            "error": error,
            "error_interval": ends,
        }

    def _with_fallback(self) -> dict[str, Any]:
        """Compare the model and the fallback together with the fallback alone."""
        among, alone = self.is_logged, self.fallback_is_right
        assert among is not None and alone is not None
        together = np.where(self.is_unsure, alone, self._is_right)
        flags = {"local_share": ~self.is_unsure, "accuracy": together, "fallback_accuracy": alone}
        shares = {name: self._share(column, among) for name, column in flags.items()}
        gains = together[among].astype(np.float64) - alone[among]
        effects = by_group(mean_effects(gains), self._groups_of(among))
        return {
            "rows": int(among.sum()),
            "unlogged_rows": int((~among).sum()),
            **{name: share for name, (share, _) in shares.items()},
            "intervals": {name: ends for name, (_, ends) in shares.items()},
            "difference": paired_difference("accuracy", float(gains.mean()), effects),
        }
