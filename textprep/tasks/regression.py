"""A score for each row. Scores are standardised for training, so one learning rate suits any unit."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError, listed
from textprep.tasks.base import Outcomes, Task
from textprep.tasks.cells import UnknownLabelError, decimal_mark, na_advice, parse_number
from textprep.tasks.intervals import correlation_effects, mean_effects
from textprep.tasks.metrics import regression_metrics

_STRATA = 10
_MIN_RELATIVE_SPREAD = 4e-6  # About 30 steps of a 32-bit number.


def check_scores_differ_enough(mean: float, spread: float) -> None:
    if spread < _MIN_RELATIVE_SPREAD * abs(mean):
        raise TextprepError(
            f"The numeric labels lie near {mean:.6g} and differ by only about {spread:.2g}. A model's "
            "32-bit numbers would round such differences away. Convert the labels by subtracting "
            f"{mean:.6g} from each."
        )


class Regression(Task):
    kind = "regression"
    problem_type = "regression"
    metrics = ("spearman", "pearson", "rmse", "loss")
    has_classes = False

    def describe(self) -> str:
        return self.kind

    def check_labels(self) -> None:
        if len(self.labels) != 1:
            raise TextprepError(
                "Regression predicts one number for each row, so it takes one label name, not "
                f"{len(self.labels)}."
            )

    def targets(self, cells: pa.Array, where: Callable[[int], str]) -> pa.Array:
        decimal = self.decimal or decimal_mark(cells.unique().to_pylist())

        def parse(cell: str) -> float:
            if (score := parse_number(cell, decimal)) is None:
                raise UnknownLabelError(
                    f"the label {listed([cell])} is not a number. Correct the label, or leave its cell "
                    f"empty.{na_advice(cell)} If the labels are classes, train with --task classification."
                )
            if abs(score) > np.finfo(np.float32).max.item():
                raise UnknownLabelError(
                    "the numeric label is too large to train on. Scale the labels to below 1e38."
                )
            return score

        scores, codes = self._parse_cells(cells, where, parse)
        return pa.array(np.array(scores, np.float32)[codes])

    def check_targets(self, column: pa.Array) -> None:
        is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
        if not (is_number and np.isfinite(column.to_numpy()).all()):
            raise TextprepError("must hold finite numbers")

    def totals(self, targets: np.ndarray) -> np.ndarray:
        """Return the sum of the scores, and that of their squares."""
        scores = targets.astype(np.float64)
        return np.array([scores.sum(), (scores**2).sum()])

    def strata(self, cells: Sequence[str], codes: np.ndarray, *, pool_rare: bool) -> np.ndarray:
        scores = np.array([parse_number(cell, self.decimal) or 0.0 for cell in cells])[codes]
        return np.digitize(scores, np.quantile(scores, np.arange(1, _STRATA) / _STRATA))

    def summarise(self, parts: Iterable[np.ndarray]) -> dict[str, Any]:
        low, high, total, rows = math.inf, -math.inf, 0.0, 0
        for scores in parts:
            low, high = min(low, scores.min()), max(high, scores.max())
            total, rows = total + scores.sum(dtype=np.float64), rows + len(scores)
        summary = {"min": low, "mean": total / rows, "max": high}
        # Scores are trained on as float32, so further digits would be noise.
        return {"scores": {name: float(f"{value:.7g}") for name, value in summary.items()}}

    def standardised(self, totals: np.ndarray, rows: int) -> Self:
        mean, mean_square = (totals / rows).tolist()
        variance = mean_square - mean**2
        if variance > 1e-14 * mean_square:
            check_scores_differ_enough(mean, variance**0.5)
        return replace(self, center=mean, spread=variance**0.5 if variance > 1e-14 * mean_square else 1.0)

    def class_weights(self, wanted: str | Mapping[str, float], totals: np.ndarray, rows: int) -> np.ndarray:
        raise TextprepError("--class-weights needs classes, but the task is regression.")

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        raise TextprepError(
            "Regression models predict numbers, and have no probabilities. Use predict, without top_k."
        )

    def as_matrix(self, targets: np.ndarray) -> np.ndarray:
        return super().as_matrix((targets[:, None].astype(np.float64) - self.center) / self.spread)

    def logits_for(self, estimates: np.ndarray) -> np.ndarray:
        return estimates

    def support(self, logits: np.ndarray, answer: np.ndarray) -> np.ndarray:
        return self._prediction(logits)

    def soft_targets(self, logits: np.ndarray) -> np.ndarray:
        return self._prediction(logits)

    def _prediction(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0] * self.spread + self.center

    def outcomes(self, logits: np.ndarray, targets: np.ndarray) -> Outcomes:
        predicted = self._prediction(logits)
        losses = (logits[:, 0] - (targets.astype(np.float64) - self.center) / self.spread) ** 2
        return Outcomes(targets, predicted, predicted.astype(np.float64) - targets, losses, logits[:, :0])

    def _scores(self, outcomes: Outcomes) -> dict[str, Any]:
        return regression_metrics(outcomes.targets, outcomes.predicted)

    def _effects(self, outcomes: Outcomes) -> dict[str, np.ndarray]:
        truth, predicted = outcomes.targets.astype(np.float64), outcomes.predicted.astype(np.float64)
        squares = outcomes.errors**2
        return {
            "pearson": correlation_effects(truth, predicted, of_ranks=False),
            "spearman": correlation_effects(truth, predicted, of_ranks=True),
            "rmse": mean_effects(squares) / (2 * math.sqrt(squares.mean()) or 1),
        }

    def names(self, answer: np.ndarray) -> list[float]:
        return [float(answer)]
