"""Any number of labels for each row. A target is a 0 or 1, or a probability, for each label."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError
from textprep.tasks.base import Outcomes, Task
from textprep.tasks.cells import split_labels, targets_as_column
from textprep.tasks.intervals import average_precision_effects, f1_effects, mean_effects
from textprep.tasks.metrics import average_precision, best_threshold, multi_label_metrics
from textprep.tasks.mistakes import Reliability, reliability

_PLAIN_THRESHOLD = 0.5


class MultiLabel(Task):
    kind = "multi-label"
    problem_type = "multi_label_classification"
    metrics = ("micro_f1", "macro_f1", "average_precision", "accuracy", "loss")

    def targets(self, cells: pa.Array, where: Callable[[int], str]) -> pa.Array:
        chosen, codes = self._parse_cells(cells, where, self._indices)
        flags = np.zeros((len(chosen), len(self.labels)), bool)
        for row, labels in enumerate(chosen):
            flags[row, labels] = True
        return targets_as_column(flags[codes])

    def check_targets(self, column: pa.Array) -> None:
        if not self._holds_probabilities(column):
            raise TextprepError(f"must hold fixed-size lists of {len(self.labels)} zeros and ones")

    def totals(self, targets: np.ndarray) -> np.ndarray:
        return targets.sum(axis=0, dtype=np.float64)

    def strata(self, cells: Sequence[str], codes: np.ndarray, *, pool_rare: bool) -> np.ndarray:
        """Group the rows by their set of labels.

        A set with one row could never be held out, so with `pool_rare` its rarest label stands in.
        """
        strata = super().strata(cells, codes, pool_rare=pool_rare)
        if not pool_rare:
            return strata
        chosen = [self._indices(cell) for cell in cells]
        rows = Counter(label for code in codes.tolist() for label in chosen[code])
        rarest = np.array([min(labels, key=rows.__getitem__, default=-1) for labels in chosen])
        return np.where(np.bincount(strata)[strata] > 1, strata, len(cells) + 1 + rarest[codes])

    def fingerprints(self, targets: np.ndarray) -> np.ndarray:
        rows, labels = (targets > 0.5).nonzero()  # A sum of random numbers stands for a set of labels.
        numbers = np.random.default_rng(0).integers(2**44, size=len(self.labels))
        return np.bincount(rows, numbers[labels], len(targets))

    def rows_and_labels(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, labels = (targets > 0.5).nonzero()
        return rows, labels

    def _balanced_weights(self, totals: np.ndarray, rows: int) -> np.ndarray:
        """Weigh the rows that have a label so that together they count as much as those that lack it."""
        return np.maximum(rows - totals, 1) / np.maximum(totals, 1)

    def each_label(self) -> pa.Array:
        return targets_as_column(np.eye(len(self.labels), dtype=bool))

    def initial_bias(self, totals: np.ndarray, rows: int) -> np.ndarray:
        """Return the log-odds of each label's share of the rows, for a new head to start with.

        Otherwise the first hundreds of steps go to learning that most labels are rare.
        """
        return self.logits_for((totals + 0.5) / (rows + 1)).astype(np.float32)

    def logits_for(self, estimates: np.ndarray) -> np.ndarray:
        estimates = estimates.clip(1e-6, 1 - 1e-6)
        return np.log(estimates / (1 - estimates))

    def sureness(self, logits: np.ndarray) -> np.ndarray:
        """Return how far each row's most doubtful label is from the threshold, in logits."""
        return np.abs(logits - self.logits_for(np.array(self.threshold or _PLAIN_THRESHOLD))).min(axis=1)

    def answer_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the probability that each row's whole answer is right.

        A row is right only if every label is, and the labels are taken as independent.
        """
        return np.where(self.chosen(probabilities), probabilities, 1 - probabilities).prod(
            axis=1, dtype=np.float64
        )

    def support(self, logits: np.ndarray, answer: np.ndarray) -> np.ndarray:
        """Return each row's mean log-odds of the labels that `answer` chooses.

        With none chosen, return the log-odds against the likeliest label.
        """
        return logits[:, answer].mean(axis=1) if answer.any() else -logits.max(axis=1)

    def at_temperature(self, temperature: float) -> Self:
        if self.threshold is None or temperature == 1:
            return self
        moved = self.probabilities(self.logits_for(np.array(self.threshold)) / temperature)
        return self.with_threshold(float(moved.clip(1e-12, 1 - 1e-7)))

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, threshold=threshold)

    def tuned(self, outcomes: Outcomes) -> tuple[Self, Outcomes]:
        truth, probabilities = outcomes.targets, outcomes.probabilities
        task = self.with_threshold(self.threshold or best_threshold(truth, probabilities))
        return task, task._outcomes(probabilities, truth, outcomes.losses)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-logits))

    def chosen(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities > (self.threshold or _PLAIN_THRESHOLD)

    def _prediction(self, logits: np.ndarray) -> pa.Array:
        # In one dimension, NumPy finds the cells several times as fast.
        rows, labels = np.divmod(np.flatnonzero(self.chosen(self.probabilities(logits))), logits.shape[1])
        offsets = np.append(0, np.bincount(rows, minlength=len(logits)).cumsum())
        return pa.LargeListArray.from_arrays(offsets, self._names.take(labels))

    def outcomes(self, logits: np.ndarray, targets: np.ndarray) -> Outcomes:
        exact = logits.astype(np.float64)
        losses = (np.logaddexp(0, exact) - exact * targets).mean(axis=1)
        return self._outcomes(self.probabilities(logits), targets > 0.5, losses)

    def _outcomes(self, probabilities: np.ndarray, truth: np.ndarray, losses: np.ndarray) -> Outcomes:
        predicted = self.chosen(probabilities)
        too_high = probabilities.max(axis=1, where=predicted & ~truth, initial=0)
        too_low = probabilities.min(axis=1, where=truth & ~predicted, initial=1)
        return Outcomes(truth, predicted, np.maximum(too_high, 1 - too_low), losses, probabilities)

    def _scores(self, outcomes: Outcomes) -> dict[str, Any]:
        return multi_label_metrics(outcomes.targets, outcomes.predicted, self.labels) | {
            "average_precision": average_precision(outcomes.targets, outcomes.probabilities)
        }

    def _effects(self, outcomes: Outcomes) -> dict[str, np.ndarray]:
        truth, predicted = outcomes.targets, outcomes.predicted
        rows, labels = (truth | predicted).nonzero()
        is_hit = truth[rows, labels] & predicted[rows, labels]
        return {
            "accuracy": mean_effects(np.bincount(rows, ~is_hit, len(truth)) == 0),
            "micro_f1": f1_effects(rows, np.zeros_like(labels), is_hit, len(truth)),
            "macro_f1": f1_effects(rows, labels, is_hit, len(truth)) / len(self.labels),
            "average_precision": average_precision_effects(truth, outcomes.probabilities),
        }

    def reliability(self, outcomes: Outcomes) -> Reliability:
        probabilities = outcomes.probabilities
        return reliability(
            probabilities, outcomes.targets, self.answer_probabilities(probabilities), outcomes.errors == 0
        )

    def names(self, answer: np.ndarray) -> list[str]:
        return [self.labels[number] for number in np.flatnonzero(answer)]

    def _indices(self, cell: str) -> list[int]:
        return [self.index(label) for label in split_labels(cell, self.separator)]
