"""How a model's outcomes differ from another's, on the same rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from textprep.tasks.base import Outcomes, Task
from textprep.tasks.intervals import by_group, paired_difference


def differences(
    task: Task, first: Outcomes, other: Outcomes, groups: np.ndarray | None = None
) -> dict[str, dict[str, Any]]:
    """Return the other model's score less the first's for each metric, with its interval."""
    scores, effects = (
        [task.score(one) for one in (first, other)],
        [task.effects(one) for one in (first, other)],
    )
    found = {}
    for name in task.metrics:
        value = scores[1][name] - scores[0][name]
        found[name] = paired_difference(name, value, by_group(effects[1][name] - effects[0][name], groups))
    return found


def has_only_labels(task: Task, targets: np.ndarray, labels: Sequence[int]) -> np.ndarray:
    """Mark the rows that have no label but these."""
    rows, own = task.rows_and_labels(targets)
    return np.bincount(rows, ~np.isin(own, labels), len(targets)) == 0


def differing_rows(task: Task, first: Outcomes, other: Outcomes) -> tuple[np.ndarray, dict[str, int]]:
    """Return the rows whose answers differ, and how many got better or worse.

    The rows whose error changes most come first.
    """
    rows = np.flatnonzero((first.predicted != other.predicted).reshape(len(first.errors), -1).any(axis=1))
    before, after = first.errors[rows], other.errors[rows]
    order = np.argsort(-np.abs(after - before), kind="stable")
    before, after = (errors != 0 if task.has_classes else np.abs(errors) for errors in (before, after))
    counts = {"count": len(rows), "better": int((after < before).sum()), "worse": int((after > before).sum())}
    return rows[order], counts


def differing_labels(first: dict[str, Any], other: dict[str, Any]) -> list[dict[str, Any]]:
    """List the labels whose F1 differs between two models' scores, with the largest difference first."""
    found = [
        {"label": label, "rows": own["rows"], "first_f1": first["per_class"][label]["f1"], "f1": own["f1"]}
        for label, own in other.get("per_class", {}).items()
        if own["f1"] != first["per_class"][label]["f1"]
    ]
    return sorted(found, key=lambda entry: -abs(entry["f1"] - entry["first_f1"]))
