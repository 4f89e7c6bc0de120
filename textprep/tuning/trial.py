"""What is known of a trial, what listeners are told, and which trial is the best."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from textprep.tasks.metrics import rank

Status = Literal["created", "running", "complete", "pruned", "failed", "interrupted"]
Direction = Literal["maximize", "minimize"]
FINISHED = ("complete", "pruned", "failed")


@dataclass
class Trial:
    number: int
    params: dict[str, Any]
    status: Status = "created"
    score: float | None = None
    scores: dict[str, float] = field(default_factory=dict)  # All of its best evaluation's, and the hooks'.
    step: int = 0
    total_steps: int = 0
    best_step: int = 0
    seconds: float = 0.0
    reason: str | None = None  # Why it failed or was pruned, or why its model was not saved.
    traceback: str | None = None
    evaluations: list[tuple[int, float]] = field(default_factory=list)  # Steps, and the metric there.
    losses: list[tuple[int, float]] = field(default_factory=list)
    device: str = ""
    place: str = ""  # The host and folder of the worker that ran it.


@dataclass(frozen=True)
class TrialEvent:
    """A trial's new status, or its `progress` or an `evaluation`. A listener is any function of one.

    `values` has the `pid` for `running`, the loss and the learning rate for `progress`, and the dev scores
    for `evaluation`. It is empty for the other kinds. A listener's errors are only logged.
    """

    kind: Status | Literal["progress", "evaluation"]
    trial: Trial
    values: dict[str, Any]


Listener = Callable[[TrialEvent], object]


@dataclass(frozen=True)
class Goal:
    score: str
    direction: Direction
    metric: str  # What a trial's curve shows.
    follows_curve: bool  # Whether a trial's score is the best point of that curve.

    def rank(self, trial: Trial) -> tuple[float, float, int]:
        """Lower is better, by the same rule as within a run."""
        assert trial.score is not None
        return *rank(trial.score, trial.scores["loss"], minimize=self.direction == "minimize"), trial.number

    def best(self, trials: Iterable[Trial]) -> Trial | None:
        return next(iter(self.ranked(trials)), None)

    def ranked(self, trials: Iterable[Trial]) -> list[Trial]:
        """Return the complete trials, best first."""
        return sorted((trial for trial in trials if trial.status == "complete"), key=self.rank)


def count_statuses(trials: Iterable[Trial]) -> dict[Status, int]:
    return dict(Counter(trial.status for trial in trials))


def shown(value: Any) -> str:
    """Format a setting's value for a table."""
    if isinstance(value, float):
        return f"{value:.3g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def described(params: dict[str, Any]) -> str:
    return ", ".join(f"{name} {shown(value)}" for name, value in params.items())
