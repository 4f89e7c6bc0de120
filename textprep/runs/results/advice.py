"""Warnings about a finished run's result, each with what to try."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from textprep.config.settings import TrainSettings
from textprep.data.splits.sample import RowSample
from textprep.inference.answers import Answers
from textprep.runs.defaults import FEW_DEV_ROWS
from textprep.runs.methods.base import Fitting, Learner
from textprep.runs.recipe import Recipe
from textprep.runs.results.baselines import BASELINE_NAMES
from textprep.runs.suspects import are_suspect, why_not_to_drop
from textprep.tasks.metrics import is_minimized

_MANY_UNKNOWN = 0.1
_TRAINING_GAIN = 0.05  # What few-shot training may add to the score of frozen embeddings.
_UNDERFITTED = 0.75  # Of the loss of the trivial answer.
# With right labels, a twentieth of Banking77's rows are suspect. With few rows for each label, far more are.
_MANY_SUSPECTS = 0.09
_FEWEST_SUSPECTS = 10
_ROWS_A_LABEL_TO_JUDGE = 20

Log = Sequence[dict[str, Any]]


def advice(
    metrics: Mapping[str, Any], recipe: Recipe, train: RowSample, dev: Answers | None, history: Log
) -> Iterator[str]:
    """Give a warning for each sign that the model is poor."""
    longer = recipe.method.how_to_improve(recipe)
    if dev:
        predicted = dev.outcomes.predicted
        targets = dev.outcomes.targets
        if (predicted == predicted[0]).all() and (targets != targets[0]).any():
            yield (
                f"The model predicts {recipe.task.describe_constant(predicted[0])} for every dev row. "
                f"{longer} If some labels are rare, use --class-weights balanced."
            )
    yield from _against_baselines(metrics, recipe, longer)
    if not metrics["baselines"] and not np.asarray(train.rows["is_learnt"]).any():
        yield "Nothing was scored, since the model is shown the same text in every row. Check --text-column."
    if (unknown := train.unknown_share()) > _MANY_UNKNOWN:
        yield (
            f"{unknown:.0%} of the tokens are unknown to {recipe.start}, so it cannot read the text "
            "well. Give a multilingual --model."
        )
    # Class weights put the training loss on another scale, and an n-gram model cannot train for longer.
    is_comparable = not recipe.settings.class_weights and recipe.method.has_encoder
    if is_comparable and (share := _share_of_trivial_loss(train, history)) > _UNDERFITTED:
        yield (
            f"The model is underfitted: its training loss is {share:.0%} of the loss of the trivial answer, "
            f"which ignores the text. {longer}"
        )


def suspect_labels(model: Learner, fitting: Fitting) -> str | None:
    """Point to --drop-suspects if held-out answers contradict many of the training file's labels."""
    settings = model.settings
    rows = model.split.lengths.rows
    if not isinstance(settings, TrainSettings) or settings.drop_suspects or settings.label_descriptions:
        return None
    # The labels of --dev may come from elsewhere, so they say nothing of the training labels.
    answers = fitting.probed or fitting.out_of_fold or (None if settings.dev else fitting.dev)
    has_few_rows = rows < _ROWS_A_LABEL_TO_JUDGE * len(model.task.labels)
    if not answers or has_few_rows or why_not_to_drop(model.task, model.recipe.columns, rows):
        return None
    is_suspect = are_suspect(model.task, answers.outcomes)
    if is_suspect.sum() < _FEWEST_SUSPECTS or is_suspect.mean() < _MANY_SUSPECTS:
        return None
    return (
        f"About {is_suspect.mean():.0%} of the rows that the model was fitted to have a label that the other "
        "rows speak against. Either those rows are too hard for this method, or their labels are wrong, as "
        "another model's often are. textprep audit lists such rows. If they are wrong, train with "
        "--drop-suspects."
    )


def ngrams_would_do(metrics: Mapping[str, Any], recipe: Recipe) -> str | None:
    """Return a suggestion, if the n-gram baseline comes within the model's interval or passes it."""
    metric = comparison_metric(recipe)
    source = next((name for name in ("test", "dev", "cross_validation") if name in metrics["baselines"]), "")
    interval = metrics.get(source, {}).get("intervals", {}).get(metric)
    if recipe.method.is_baseline or not interval:
        return None
    baselines = metrics["baselines"][source]
    ngrams = baselines["ngrams"][metric]
    trivial = baselines["trivial"][metric]
    # The baselines may have been scored on only a sample, on which the model's score differs a little.
    shift = baselines.get("model", metrics[source])[metric] - metrics[source][metric]
    if is_minimized(metric):
        would_do = ngrams <= interval[1] + shift and ngrams < trivial
    else:
        would_do = ngrams >= interval[0] + shift and ngrams > trivial
    if not would_do:
        return None
    rows = metrics[source]["rows"]
    caveat = f" But {rows} rows can show only a large gap." if rows < FEW_DEV_ROWS else ""
    return (
        f"The n-gram baseline's {metric} of {ngrams:.3f} reaches this model's 95% interval, so as far as "
        f"these rows can tell, --method ngrams would do. It trains in seconds, and predicts far "
        f"faster.{caveat}"
    )


def comparison_metric(recipe: Recipe) -> str:
    """Return the metric to compare with the baselines by. They have no loss, so another stands in for it."""
    return recipe.task.metrics[0] if recipe.metric == "loss" else recipe.metric


def _against_baselines(metrics: Mapping[str, Any], recipe: Recipe, longer: str) -> Iterator[str]:
    metric = comparison_metric(recipe)
    baselines = metrics["baselines"]
    best = min if is_minimized(metric) else max
    with_model = {source: scores for source, scores in baselines.items() if "model" in scores}
    for source, scores in with_model.items():
        winner = best(("model", *BASELINE_NAMES), key=lambda name: scores[name][metric])
        if winner != "model":
            yield (
                f"The model loses to {BASELINE_NAMES[winner]} on the {source} rows: {metric} "
                f"{scores['model'][metric]:.3f} against {scores[winner][metric]:.3f}. {longer}"
            )
            break
    # A correlation rewards the right order, even where the values themselves are far off.
    for source, scores in with_model.items() if metric in ("spearman", "pearson") else ():
        if scores["model"]["rmse"] >= scores["trivial"]["rmse"]:
            by_rmse = "Choose the best model with --metric rmse, or train for longer."
            yield (
                f"The model has not learnt the scale of the numeric labels: its RMSE on the {source} rows "
                f"is {scores['model']['rmse']:.4g}, against {scores['trivial']['rmse']:.4g} for the trivial "
                f"answer, which always predicts the mean. {by_rmse if recipe.method.has_encoder else longer}"
            )
            break
    is_only_cross_validated = (
        "cross_validation" in metrics.keys() & baselines.keys() and "test" not in baselines
    )
    if is_only_cross_validated and not recipe.method.is_baseline:
        ours = metrics["cross_validation"][metric]
        is_frozen = metrics["cross_validation"]["of"] == "frozen embeddings"
        subject = "the frozen embeddings lose" if is_frozen else "the model loses"
        theirs = baselines["cross_validation"]["ngrams"][metric]
        if (ours - theirs if is_minimized(metric) else theirs - ours) > _TRAINING_GAIN * abs(theirs):
            yield (
                f"In cross-validation, {subject} to {BASELINE_NAMES['ngrams']}: {metric} "
                f"{ours:.3f} against {theirs:.3f}. Check the model with --test, or try another --model."
            )


def _share_of_trivial_loss(train: RowSample, history: Log) -> float:
    """Place the last training loss between the least possible, at 0, and the trivial answer's, at 1."""
    task = train.task
    # The least loss is above 0 where the targets are probabilities.
    least = task.outcomes(task.logits_for(task.as_matrix(train.targets)), train.targets).losses.mean()
    trivial = train.trivial_outcomes().losses.mean()
    losses = [entry["loss"] for entry in history if entry["kind"] == "log"]
    if not losses or trivial <= least + 1e-4:
        return 0.0
    # One log covers few rows, so the last fifth of them is averaged.
    return float((np.mean(losses[len(losses) * 4 // 5 :]) - least) / (trivial - least))
