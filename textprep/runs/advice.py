"""Warnings about a finished run's result, each with what to try."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from textprep.config.settings import FitSettings
from textprep.runs.sample import Sample
from textprep.tasks import Outcomes, Task
from textprep.tasks.metrics import is_minimized

BASELINE_NAMES = {"trivial": "the trivial answer", "ngrams": "a baseline on character n-grams"}
_FEW_DEV_ROWS = 100
_MANY_UNKNOWN = 0.1
_TRAINING_GAIN = 0.05  # What few-shot training may add to the score of frozen embeddings.
_UNDERFITTED = 0.75  # Of the loss of the trivial answer.


def advice(
    metrics: Mapping[str, Any],
    settings: FitSettings,
    train: Sample,
    dev: Outcomes | None,
    history: Sequence[dict[str, Any]],
) -> Iterator[str]:
    task, longer = train.task, "Raise --num-epochs, or change --learning-rate"
    longer += ", or try --method auto." if settings.method == "fine-tune" else "."
    if dev and (dev.predicted == dev.predicted[0]).all() and (dev.targets != dev.targets[0]).any():
        yield (
            f"The model predicts {task.describe_constant(dev.predicted[0])} for every dev row. Train for "
            "longer, change --learning-rate, or for rare labels use --class-weights balanced."
        )
    metric = comparison_metric(task, settings)
    for split, scores in metrics["baselines"].items():
        if "model" in scores and (rival := _better_baseline(scores, metric)):
            yield (
                f"The model loses to {BASELINE_NAMES[rival]} on the {split} rows: {metric} "
                f"{scores['model'][metric]:.3f} against {scores[rival][metric]:.3f}. {longer}"
            )
            break
    frozen, rivals = metrics.get("cross_validation"), metrics["baselines"].get("cross_validation", {})
    if frozen and "test" not in metrics["baselines"]:
        ours, theirs = frozen[metric], rivals["ngrams"][metric]
        if (ours - theirs if is_minimized(metric) else theirs - ours) > _TRAINING_GAIN * abs(theirs):
            yield (
                f"The frozen embeddings lose to {BASELINE_NAMES['ngrams']} in cross-validation: {metric} "
                f"{ours:.3f} against {theirs:.3f}. Check the model with --test, or try another --model."
            )
    if not metrics["baselines"]:
        yield "Nothing was scored, since the model is shown the same text in every row. Check --text-column."
    if (unknown := train.unknown_share()) > _MANY_UNKNOWN:
        yield (
            f"{unknown:.0%} of the tokens are unknown to {settings.model}, so it cannot read the text well. "
            "Use --method auto, or a multilingual --model."
        )
    # Above 0 where the targets are probabilities.
    least = task.outcomes(task.logits_for(task.as_matrix(train.targets)), train.targets).losses.mean()
    trivial = train.trivial_outcomes().losses.mean()
    share = (_last_loss(history) - least) / (trivial - least) if trivial > least + 1e-4 else 0
    if share > _UNDERFITTED and not settings.class_weights:  # Those put the training loss on another scale.
        yield f"The model is underfitted: its training loss is {share:.0%} of the trivial answer's. {longer}"
    evaluations = sum(entry["kind"] == "evaluation" for entry in history)
    if dev and len(dev.targets) < _FEW_DEV_ROWS and evaluations > 1:
        yield (
            f"The best of {evaluations} evaluations was chosen on only {len(dev.targets)} dev rows, so its "
            "score is rough and may flatter. Give more with --dev, or try --method few-shot, which needs "
            "none."
        )


def comparison_metric(task: Task, settings: FitSettings) -> str:
    """The baselines have no loss."""
    return task.metrics[0] if settings.metric in (None, "loss") else str(settings.metric)


def _better_baseline(scores: Mapping[str, Any], metric: str) -> str | None:
    best = min if is_minimized(metric) else max
    winner = best(("model", *BASELINE_NAMES), key=lambda name: scores[name][metric])
    return None if winner == "model" else winner


def _last_loss(history: Sequence[dict[str, Any]]) -> float:
    """Over the last fifth of the logs, since one log covers few rows."""
    losses = [entry["loss"] for entry in history if entry["kind"] == "log"]
    return float(np.mean(losses[len(losses) * 4 // 5 :])) if losses else 0.0
