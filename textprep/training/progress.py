"""How far a run has come: all that a checkpoint must know beside tensors."""

from dataclasses import dataclass, field
from typing import Any

from textprep.batching.windows import Cursor
from textprep.config.settings import FitSettings
from textprep.training.objective import LOWER_IS_BETTER


@dataclass
class Progress:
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

    def __post_init__(self) -> None:
        self.cursor = Cursor(*self.cursor)  # JSON gives a list.

    def note_evaluation(self, scores: dict[str, Any], metric: str) -> bool:
        """Whether these are the best weights yet. Small dev sets often tie; then the lower loss wins."""
        score, loss = scores[metric], scores["loss"]
        gained = self.best_score is None or _margin(score, self.best_score, metric) > 0
        self.evaluated_step = self.step
        self.evaluations_without_gain = 0 if gained else self.evaluations_without_gain + 1
        if gained or (score == self.best_score and loss < self.best_loss):
            self.best_step, self.best_score, self.best_loss = self.step, score, loss
        return self.best_step == self.step

    def reason_to_stop(self, settings: FitSettings, metric: str) -> str | None:
        """The rule that the scores so far have met, if any."""
        if settings.patience and self.evaluations_without_gain >= settings.patience:
            return "patience"
        if settings.target_score is None or self.best_score is None:
            return None
        return "target_score" if _margin(self.best_score, settings.target_score, metric) >= 0 else None


def _margin(score: float, other: float, metric: str) -> float:
    return other - score if metric in LOWER_IS_BETTER else score - other
