"""What the report and the model card say first."""

from collections.abc import Mapping
from typing import Any, NamedTuple

SCORE_NAMES = {
    "accuracy": "Accuracy",
    "micro_f1": "Micro F1",
    "macro_f1": "Macro F1",
    "average_precision": "Average precision",
    "matthews": "Matthews",
    "spearman": "Spearman",
    "pearson": "Pearson",
    "rmse": "RMSE",
    "loss": "Loss",
    "calibration_error": "Calibration error",
}
# By how far their scores can be trusted. `evaluate` has the first.
_SPLITS = ("evaluation", "test", "dev", "cross_validation")
_BASELINES = {"ngrams": "N-grams", "trivial": "The trivial answer"}


class Verdict(NamedTuple):
    split: str | None  # None if nothing was scored.
    metric: str
    scores: Mapping[str, Any]
    baselines: Mapping[str, Any]  # As in metrics.json, for this split.
    rivals: dict[str, float]
    is_agreement: bool  # The scores are against a teacher's answers.
    chose_the_model: bool  # The scored rows also served to choose the weights or the threshold.
    estimate: Mapping[str, Any]  # Cross-validated scores, where they are of more rows than the dev rows.
    guessed_rows: int | None  # None unless the model learnt from descriptions of its labels.

    @property
    def is_frozen(self) -> bool:
        """Tell whether the scores are those of a linear head on frozen embeddings."""
        return self.scores.get("of") == "frozen embeddings"


def scored_splits(metrics: Mapping[str, Any]) -> list[str]:
    return [split for split in _SPLITS if "intervals" in metrics.get(split, {})]


def verdict(metrics: Mapping[str, Any], metric: str, *, has_encoder: bool) -> Verdict:
    split = next(iter(scored_splits(metrics)), None)
    baselines = metrics.get("baselines", {}).get(split or "cross_validation", {})
    shown = _BASELINES if has_encoder else ["trivial"]  # Without one, the model is its own n-gram baseline.
    rivals = {_BASELINES[key]: baselines[key][metric] for key in shown if key in baselines}
    is_agreement = metrics.get("distillation", {}).get("dev_targets") == "teacher"
    scores = metrics[split] if split else {}
    chose_the_model = split == "dev" and (has_encoder or "threshold" in metrics.get("best", {}))
    estimate = metrics.get("cross_validation", {})
    if split != "dev" or estimate.get("rows", 0) <= scores["rows"]:
        estimate = {}
    guessed = metrics.get("label_descriptions", {}).get("guessed_rows")
    return Verdict(split, metric, scores, baselines, rivals, is_agreement, chose_the_model, estimate, guessed)
