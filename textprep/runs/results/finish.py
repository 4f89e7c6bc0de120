"""Turn a fitted model into a finished run folder."""

import logging
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Protocol

from safetensors import SafetensorError

from textprep.base.storage import scratch_beside
from textprep.data.splits import key_cache
from textprep.data.splits.sample import RowSample
from textprep.errors import TextprepError
from textprep.frames.writing import write_frames
from textprep.inference.answers import Answers
from textprep.inference.model_folder import WEIGHTS_FILE, ModelSpec
from textprep.runs.folder import METRICS_VERSION
from textprep.runs.methods.base import Fitting, Learner
from textprep.runs.recipe import Recipe
from textprep.runs.results.advice import advice, comparison_metric, ngrams_would_do, suspect_labels
from textprep.runs.results.baselines import (
    BASELINE_NAMES,
    brief_scores,
    cross_validate_baselines,
    score_baselines,
)
from textprep.runs.results.calibration import calibrate
from textprep.runs.results.cross_validation import with_out_of_fold_answers
from textprep.runs.results.refit import refitted
from textprep.runs.results.report import write_report
from textprep.runs.results.testing import predict_test_rows
from textprep.runs.results.update import Update
from textprep.tasks import Outcomes, Task
from textprep.training.monitors import brief
from textprep.training.state import PAUSES
from textprep.version import WRITTEN_BY

logger = logging.getLogger(__name__)


class Teaching(Protocol):
    """What a student's run needs of its teacher."""

    has_dev_labels: bool  # Else the dev targets are the teacher's answers.

    def compare(self, student: Learner, spec: ModelSpec, dev: Outcomes | None) -> dict[str, Any]:
        """Tell what the student has lost and gained."""


class SaveError(TextprepError):
    """The training went well, but its model could not be written."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause} {advice}".strip())
        self.cause = cause


def finish(
    model: Learner, fitting: Fitting, teaching: Teaching | None = None, update: Update | None = None
) -> dict[str, Any]:
    """Calibrate the model, write the run's results, and return its metrics."""
    if fitting.stopped in PAUSES and (model.recipe.folds or model.split.whole):
        undone = "is not cross-validated" if model.recipe.folds else "has not learnt the newest rows"
        logger.warning("The run was stopped early, so its model %s. --resume finishes it.", undone)
    fitting = with_out_of_fold_answers(model, fitting)
    spec, fitting, temperature = calibrate(model, fitting, has_labels=not teaching or teaching.has_dev_labels)
    metrics = _training_metrics(model, fitting, spec)
    if saved := refitted(model, fitting):
        saved.rescale(1 / temperature)
        model.rescale(model.task.spread, model.task.center)  # The report still explains its dev answers.
        metrics["refit"] = {"rows": saved.split.lengths.rows}
    saved = saved or model
    saved.end_training(metrics)
    write = partial(_write_results, model, saved, fitting, spec, metrics, teaching, update)
    return model.run.ranks.on_main(write)


def _training_metrics(model: Learner, fitting: Fitting, spec: ModelSpec) -> dict[str, Any]:
    settings = model.recipe.settings
    progress = fitting.progress
    if fitting.stopped != "completed":
        logger.info("Stopped at step %d by %s.", progress.step, fitting.stopped.replace("_", " "))
    metrics: dict[str, Any] = {"version": METRICS_VERSION, "title": settings.title, **WRITTEN_BY}
    metrics["train"] = {
        "rows": progress.rows,
        "steps": progress.step,
        "seconds": progress.seconds,
        "stopped": fitting.stopped,
        "distinct_rows": min(model.split.lengths.rows, progress.rows),
    }
    if model.split.guesses:
        metrics["label_descriptions"] = model.split.guesses.counts
    if model.split.suspects is not None:
        metrics["suspects"] = {"rows": len(model.split.suspects)}
    if fitting.dev:
        metrics["best"] = {"metric": model.recipe.metric, "step": progress.best_step}
        if spec.task.threshold:
            metrics["best"]["threshold"] = spec.task.threshold
        metrics["dev"] = model.task.score_with_intervals(fitting.dev.outcomes) | model.split.dev_entries
    if fitting.out_of_fold:
        metrics["cross_validation"] = _cross_validation_scores(model.task, fitting.out_of_fold)
    return metrics | {"identity": asdict(model.identity)}


def _cross_validation_scores(task: Task, answers: Answers) -> dict[str, Any]:
    assert answers.folding
    scores = task.score_with_intervals(answers.outcomes)
    if answers.is_of_frozen_embeddings:  # Their probabilities say nothing of the trained model's.
        for entries in (scores, scores["intervals"]):
            entries.pop("loss", None)
            entries.pop("calibration_error", None)
    return answers.folding._asdict() | scores


def _write_results(
    model: Learner,
    saved: Learner,
    fitting: Fitting,
    spec: ModelSpec,
    metrics: dict[str, Any],
    teaching: Teaching | None,
    update: Update | None,
) -> dict[str, Any]:
    """Write the run's files. `model` has answered the dev rows, and `saved` is that model or its refit."""
    folder = model.run.folder
    split = model.split
    old_model = update and update.load_old_model(model.run.torch_hardware)
    if update and old_model:  # The new model and its row keys may be about to replace the old ones.
        scratch = model.run.cleanup.enter_context(scratch_beside(folder.path / "keys"))
        update = replace(update, history=update.history.copied_to(scratch))
    _save_model(saved, spec)
    if split.suspects is not None:
        with folder.writing(folder.suspects) as draft:
            write_frames([split.suspects], draft)
    predictor = saved.predictor(spec)
    dev = fitting.dev
    test: Answers | None = None
    if split.test:
        metrics["test"], test = predict_test_rows(predictor, split.test, folder)

    sample = replace(split.sample, task=model.task)
    metrics["baselines"] = _baselines(model, fitting, sample, test if saved is model else None)
    if test and saved is not model:  # On the test rows, the baselines too must have had all the rows.
        metrics["baselines"] |= score_baselines(
            replace(saved.split.sample, task=model.task), [test], saved.recipe
        )
    _log_scores(metrics, model.recipe)
    if update and old_model:
        metrics["update"] = update.compare(old_model, test or dev, spec.task if test else model.task)
    if teaching:
        metrics["distillation"] = teaching.compare(saved, spec, dev.outcomes if dev else None)
    if suggestion := ngrams_would_do(metrics, model.recipe):
        logger.info(suggestion)
    for warning in advice(metrics, model.recipe, sample, dev, fitting.progress.history):
        logger.warning(warning)
    if pointer := suspect_labels(model, fitting):
        logger.warning(pointer)
    write_report(saved if test else model, fitting, spec, metrics, test or dev or fitting.out_of_fold)
    folder.write_json(folder.metrics, metrics)
    folder.remove(folder.folds)
    if fitting.stopped not in PAUSES:
        folder.remove(folder.checkpoints)
    logger.info("The model is in %s, and the report is %s.", folder.model, folder.report)
    return metrics


def _baselines(model: Learner, fitting: Fitting, sample: RowSample, test: Answers | None) -> dict[str, Any]:
    """Score the baselines as the model was scored: on the dev and test rows, or by cross-validation."""
    baselines = score_baselines(sample, list(filter(None, [fitting.dev, test])), model.recipe)
    if fitting.dev or (test and not fitting.out_of_fold):
        return baselines
    if scores := cross_validate_baselines(sample, model.recipe):
        if fitting.out_of_fold and model.recipe.method.is_baseline:
            scores["ngrams"] = brief_scores(model.task, fitting.out_of_fold.outcomes)
        baselines["cross_validation"] = scores
    return baselines


def _log_scores(metrics: dict[str, Any], recipe: Recipe) -> None:
    metric = comparison_metric(recipe)
    for name in ("dev", "test"):
        if scores := brief(metrics.get(name, {})):
            model = (
                "The model without the newest rows" if name == "dev" and "refit" in metrics else "Final model"
            )
            logger.info("%s on %s %s rows: %s", model, f"{metrics[name]['rows']:,}", name, scores)
    if scores := brief(metrics.get("cross_validation", {})):
        found = metrics["cross_validation"]
        what = " of frozen embeddings" if found["of"] == "frozen embeddings" else ""
        logger.info(
            f"An estimate from {found['folds']}-fold cross-validation{what} on {found['rows']:,} training "
            f"rows: {scores}"
        )
    for name, entry in metrics["baselines"].items():
        rivals = ", and ".join(
            f"{entry[key][metric]:.4f} for {rival}"
            for key, rival in BASELINE_NAMES.items()
            if key != recipe.method.name
        )
        logger.info("For comparison, %s %s is %s.", name.replace("_", "-"), metric, rivals)


def _save_model(model: Learner, spec: ModelSpec) -> None:
    """Write the row keys and then the model, so that a model is never found without its keys."""
    folder = model.run.folder
    try:
        with folder.writing(folder.row_keys) as draft:
            model.split.write_history(draft)
        with folder.writing(folder.model) as draft:
            draft.mkdir()
            model.save_weights(draft, spec)
            spec.save(draft)
            # safetensors makes its file private, unlike the rest of the folder.
            (draft / WEIGHTS_FILE).chmod((draft / "config.json").stat().st_mode)
    except (OSError, SafetensorError) as error:
        cause = f"Cannot write the model to {folder.model}: {error}."
        raise SaveError(cause, "Make room on the disk, then run again with --resume.") from error
    key_cache.remember(folder.row_keys, folder.model)
