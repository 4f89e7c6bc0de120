"""How far a run has come: all that a checkpoint must know beside tensors."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from textprep.batching.windows import Cursor
from textprep.config.settings import FitSettings
from textprep.tasks.metrics import is_minimized, rank


@dataclass
class Progress:
    __pydantic_config__: ClassVar = {"extra": "forbid"}  # Else a damaged key would give a silent default.

    step: int = 0
    cursor: Cursor = field(default_factory=Cursor)
    rows: int = 0
    seconds: float = 0.0
    unlogged_loss: float = 0.0
    unlogged_rows: int = 0
    evaluated_step: int = 0
    best_step: int = 0
    best_score: float | None = None
    best_loss: float | None = None
    evaluations_without_gain: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)

    def note_evaluation(self, scores: dict[str, Any], metric: str, *, keeps: bool = False) -> bool:
        """Record an evaluation's scores, and tell whether to keep its weights: the best, unless `keeps`."""
        new, best = rank(scores[metric], scores["loss"], minimize=is_minimized(metric)), self._best(metric)
        self.evaluated_step = self.step
        self.evaluations_without_gain = 0 if new[0] < best[0] else self.evaluations_without_gain + 1
        if keeps or new < best:
            self.best_step, self.best_score, self.best_loss = self.step, scores[metric], scores["loss"]
        return self.best_step == self.step

    def reason_to_stop(self, settings: FitSettings) -> str | None:
        """Return the name of the stopping rule that the scores so far have met, or None."""
        if settings.patience and self.evaluations_without_gain >= settings.patience:
            return "patience"
        metric, target = str(settings.metric), settings.target_score
        if target is not None and self._best(metric) <= rank(target, math.inf, minimize=is_minimized(metric)):
            return "target_score"
        return None

    def _best(self, metric: str) -> tuple[float, float]:
        if self.best_score is None or self.best_loss is None:
            return math.inf, math.inf
        return rank(self.best_score, self.best_loss, minimize=is_minimized(metric))
