"""What a run leaves once its training has ended: the model, its scores and the report."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from safetensors import SafetensorError

from textprep.errors import TextprepError
from textprep.inference.model_folder import WEIGHTS_FILE, ModelSpec
from textprep.inference.predictor import Predictor
from textprep.inference.torch_backend import TorchBackend
from textprep.model.classifier import Classifier
from textprep.runs.advice import BASELINE_NAMES, advice, comparison_metric
from textprep.runs.baselines import brief_scores, cross_validate_baselines, score_baselines
from textprep.runs.context import RunContext
from textprep.runs.folder import RunFolder
from textprep.runs.report import write_report
from textprep.runs.sample import Sample
from textprep.runs.scored import Scored
from textprep.tasks import Outcomes
from textprep.training.linear import FOLDS
from textprep.training.loop import Loop
from textprep.training.monitors import brief

logger = logging.getLogger(__name__)

METRICS_VERSION = 1
# Predicts the test file. Gives its scores, and the rows that had a label, if any.
Tester = Callable[[Predictor], tuple[dict[str, Any], Scored | None]]


class Teaching(Protocol):
    """What a student's run needs of its teacher."""

    stored: set[Path]  # Its files in the run's folder.
    has_dev_labels: bool  # Else the dev targets are its answers.

    def __call__(self, student: Predictor, folder: Path, dev: Outcomes | None) -> dict[str, Any]:
        """What the student has lost and gained."""


class SaveError(TextprepError):
    """The training went well, but its model could not be written."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause} {advice}".strip())
        self.cause = cause


@dataclass
class Trained:
    loop: Loop
    spec: ModelSpec
    sample: Sample
    frozen: Outcomes | None  # few-shot: of the head that the run started from, cross-validated.
    teacher: Teaching | None
    splits: dict[str, Scored] = field(default_factory=dict)


def training_metrics(trained: Trained, stopped: str, *, distinct_rows: int) -> dict[str, Any]:
    loop, progress = trained.loop, trained.loop.progress
    train = {"rows": progress.rows, "steps": progress.step, "seconds": progress.seconds, "stopped": stopped}
    train["distinct_rows"] = min(distinct_rows, progress.rows)
    metrics: dict[str, Any] = {"version": METRICS_VERSION, "title": loop.settings.title, "train": train}
    if stopped != "completed":
        logger.info("Stopped at step %d by %s.", progress.step, stopped.replace("_", " "))
    if dev := trained.splits.get("dev"):
        metrics["best"] = {"metric": loop.settings.metric, "step": progress.best_step}
        metrics["best"] |= {"threshold": threshold} if (threshold := trained.spec.task.threshold) else {}
        metrics["dev"] = loop.plan.task.score_with_intervals(dev.outcomes)
    return metrics | {"identity": asdict(loop.plan.identity)}


def finish(
    trained: Trained, metrics: dict[str, Any], test: Tester | None, context: RunContext
) -> dict[str, Any]:
    loop, spec, splits, folder = trained.loop, trained.spec, trained.splits, context.folder
    _save_model(loop.stepper.model, spec, folder)
    model = Predictor(spec, TorchBackend(loop.stepper.model, context.hardware), loop.settings.eval_batch_size)
    if test is not None:
        metrics["test"], scored = test(model)
        splits |= {"test": scored} if scored else {}
    metrics["baselines"] = score_baselines(trained.sample, splits, spec.preprocessor)
    if "dev" not in splits and (trained.frozen or not splits) and trained.sample.folds.any():
        metrics["baselines"]["cross_validation"] = cross_validate_baselines(trained.sample)
        if trained.frozen:
            scores = brief_scores(spec.task, trained.frozen)
            intervals = spec.task.score_with_intervals(trained.frozen)["intervals"]
            scores["intervals"] = {name: ends for name, ends in intervals.items() if name in scores}
            metrics["cross_validation"] = {"of": "frozen embeddings", "folds": FOLDS, **scores}
    _log_scores(metrics, comparison_metric(spec.task, loop.settings))
    dev = splits["dev"].outcomes if "dev" in splits else None
    if trained.teacher:
        metrics["distillation"] = trained.teacher(model, folder.model, dev)
    for warning in advice(metrics, loop.settings, trained.sample, dev, loop.progress.history):
        logger.warning(warning)
    write_report(context, spec, loop, metrics, splits)
    folder.write_json(folder.metrics, metrics)
    logger.info("The model is in %s, and the report is %s.", folder.model, folder.report)
    return metrics


def _log_scores(metrics: dict[str, Any], metric: str) -> None:
    for split in ("dev", "test"):
        if scores := brief(metrics.get(split, {})):
            logger.info("Final model on %s %s rows: %s", f"{metrics[split]['rows']:,}", split, scores)
    if scores := brief(metrics.get("cross_validation", {})):
        logger.info("A cross-validated estimate, from the frozen embeddings before training: %s", scores)
    for split, entry in metrics["baselines"].items():
        rivals = ", and ".join(f"{entry[key][metric]:.4f} for {name}" for key, name in BASELINE_NAMES.items())
        logger.info("To compare with, %s %s is %s.", split.replace("_", "-"), metric, rivals)


def _save_model(model: Classifier, spec: ModelSpec, folder: RunFolder) -> None:
    try:
        with folder.writing(folder.model) as draft:
            draft.mkdir()
            model.save(draft, spec.task.config_entries())
            spec.save(draft, mean_pooled=model.has_sentence_head)
            # safetensors makes its file private, unlike the rest of the folder.
            (draft / WEIGHTS_FILE).chmod((draft / "config.json").stat().st_mode)
    except (OSError, SafetensorError) as error:
        cause = f"Cannot write the model to {folder.model}: {error}."
        raise SaveError(cause, "Make room, then --resume.") from error
