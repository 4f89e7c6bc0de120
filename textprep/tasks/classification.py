"""One class for each row. A target is its number, or a probability for each class."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError
from textprep.tasks.base import Outcomes, Task
from textprep.tasks.cells import targets_as_numpy
from textprep.tasks.intervals import f1_effects, matthews_effects, mean_effects
from textprep.tasks.metrics import calibration_error, classification_metrics
from textprep.tasks.mistakes import Confusion, Reliability, confusion, reliability


class Classification(Task):
    kind = "classification"
    problem_type = "single_label_classification"
    metrics = ("accuracy", "macro_f1", "matthews", "loss")
    fewest_labels = 2

    def targets(self, cells: pa.Array, where: Callable[[int], str]) -> pa.Array:
        numbers, codes = self._parse_cells(cells, where, self.index)
        return pa.array(np.array(numbers, np.int64)[codes])

    def check_targets(self, column: pa.Array) -> None:
        classes = len(self.labels)
        if self._holds_probabilities(column) and pa.types.is_floating(column.type.value_type):
            if np.allclose(targets_as_numpy(column).sum(axis=1), 1, atol=1e-3):
                return
            raise TextprepError("must hold probabilities that add up to 1")
        if not (pa.types.is_integer(column.type) and np.isin(column.to_numpy(), range(classes)).all()):
            raise TextprepError(f"must hold class numbers from 0 to {classes - 1}, as encode_labels gives")

    def totals(self, targets: np.ndarray) -> np.ndarray:
        if targets.ndim > 1:
            return targets.sum(axis=0, dtype=np.float64)
        return np.bincount(targets, minlength=len(self.labels))

    def fingerprints(self, targets: np.ndarray) -> np.ndarray:
        return targets.argmax(axis=1) if targets.ndim > 1 else targets

    def rows_and_labels(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(targets)), self.fingerprints(targets)

    def as_matrix(self, targets: np.ndarray) -> np.ndarray:
        return super().as_matrix(
            targets if targets.ndim > 1 else targets[:, None] == np.arange(len(self.labels))
        )

    def logits_for(self, estimates: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(estimates, 1e-6))

    def sureness(self, logits: np.ndarray) -> np.ndarray:
        """Return each row's highest logit. The softmax would hide that a text is far from every class."""
        return logits.max(axis=1)

    def margins(self, logits: np.ndarray) -> np.ndarray:
        """Return the gap between each row's two highest probabilities."""
        second, first = np.partition(self.probabilities(logits.astype(np.float64)), -2, axis=1)[:, -2:].T
        return first - second

    def answer_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.max(axis=1) if probabilities.ndim > 1 else probabilities

    def support(self, logits: np.ndarray, answer: np.ndarray) -> np.ndarray:
        """Return each row's log-odds of the class `answer`."""
        return logits[:, int(answer)] - np.logaddexp.reduce(np.delete(logits, int(answer), axis=1), axis=1)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        powers = logits - logits.max(axis=1, keepdims=True)
        np.exp(powers, out=powers)  # In place, since this is much of an n-gram model's time.
        powers /= powers.sum(axis=1, keepdims=True)
        return powers

    def _prediction(self, logits: np.ndarray) -> pa.Array:
        return self._names.take(logits.argmax(axis=1))

    def outcomes(self, logits: np.ndarray, targets: np.ndarray) -> Outcomes:
        logs = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
        logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
        if targets.ndim > 1:
            losses, targets = -(logs * targets).sum(axis=1), targets.argmax(axis=1)
        else:
            losses = -logs[np.arange(len(logs)), targets]
        predicted, probabilities = logits.argmax(axis=1), np.exp(logs.max(axis=1))
        return Outcomes(targets, predicted, probabilities * (predicted != targets), losses, probabilities)

    def _scores(self, outcomes: Outcomes) -> dict[str, Any]:
        error = calibration_error(outcomes.probabilities, outcomes.targets == outcomes.predicted)
        return classification_metrics(outcomes.targets, outcomes.predicted, self.labels) | {
            "calibration_error": error
        }

    def _effects(self, outcomes: Outcomes) -> dict[str, np.ndarray]:
        truth, predicted, rows = outcomes.targets, outcomes.predicted, np.arange(len(outcomes.targets))
        right = truth == predicted
        labels, is_hit = np.append(truth, predicted[~right]), np.append(right, right[~right])
        f1 = f1_effects(np.append(rows, rows[~right]), labels, is_hit, len(rows))
        return {
            "accuracy": mean_effects(right),
            "macro_f1": f1 / len(np.unique(labels)),
            "matthews": matthews_effects(truth, predicted, len(self.labels)),
        }

    def reliability(self, outcomes: Outcomes) -> Reliability:
        right = outcomes.targets == outcomes.predicted
        return reliability(outcomes.probabilities, right, outcomes.probabilities, right)

    def names(self, answer: np.ndarray) -> list[str]:
        return [self.labels[int(answer)]]

    def confusion(self, outcomes: Outcomes) -> Confusion:
        return confusion(self.labels, outcomes.targets, outcomes.predicted)

    def describe_constant(self, answer: np.ndarray) -> str:
        return f"one class only, {self.labels[int(answer)]!r},"
