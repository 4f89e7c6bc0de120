"""A training run's `report.html`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from textprep.app.report.charts import MOST_DOTS, Series, lines, scatter
from textprep.app.report.mistakes import confusion, worst_mistakes
from textprep.app.report.page import write_page
from textprep.frames.labels import Task
from textprep.storage import StrPath

SCORE_NAMES = {
    "accuracy": "Accuracy",
    "micro_f1": "Micro F1",
    "macro_f1": "Macro F1",
    "matthews": "Matthews",
    "spearman": "Spearman",
    "pearson": "Pearson",
    "rmse": "RMSE",
    "loss": "Loss",
}
_OWN_SCALE = ("rmse", "loss")


class Example(NamedTuple):
    texts: tuple[str, ...]
    place: str | None


def write_report(
    path: StrPath,
    *,
    title: str,
    task: Task,
    settings: Mapping[str, Any],
    metrics: Mapping[str, Any],
    history: Sequence[dict[str, Any]],
    truth: np.ndarray | None,
    scores: np.ndarray | None,
    examples: Callable[[Sequence[int]], list[Example]],
) -> None:
    """`truth` and `scores` are the dev rows' targets and probabilities, or true and predicted scores."""
    has_dev = truth is not None and scores is not None and len(truth) > 0
    write_page(
        path,
        "run.html",
        title=title,
        task=task,
        settings=settings,
        metrics=metrics,
        score_names=SCORE_NAMES,
        curves=_curves(history, metrics.get("best", {}).get("step")),
        classes=_weakest_first(metrics.get("dev", {}).get("per_class", {})),
        dev=_dev_sections(task, truth, scores, examples) if has_dev else None,  # type: ignore[arg-type]
    )


def _curves(history: Sequence[dict[str, Any]], best_step: int | None) -> list[Markup]:
    logs, evaluations = (
        [entry for entry in history if entry["kind"] == kind] for kind in ("log", "evaluation")
    )

    def series(name: str, entries: list[dict[str, Any]], key: str) -> Series:
        return Series(name, [entry["step"] for entry in entries], [entry.get(key) for entry in entries])

    scored = [key for key in SCORE_NAMES if evaluations and key in evaluations[0]]
    charts = {
        "Loss": [series("Train", logs, "loss"), series("Dev", evaluations, "loss")],
        "Dev scores": [series(SCORE_NAMES[key], evaluations, key) for key in scored if key not in _OWN_SCALE],
        "Dev RMSE": [series("RMSE", evaluations, "rmse")] if "rmse" in scored else [],
        "Learning rate": [series("Learning rate", logs, "learning_rate")] if len(logs) > 1 else [],
    }
    mark = None if best_step is None else (best_step, "best")
    return [
        lines(curves, title=title, x_label="Step", mark=mark)
        for title, curves in charts.items()
        if any(curve.x for curve in curves)
    ]


def _weakest_first(per_class: Mapping[str, Mapping[str, float]]) -> list[tuple[str, Mapping[str, float]]]:
    """A class with no dev rows has not been tried, so it goes last."""
    return sorted(per_class.items(), key=lambda entry: (not entry[1]["rows"], entry[1]["f1"]))


def _dev_sections(
    task: Task, truth: np.ndarray, scores: np.ndarray, examples: Callable[[Sequence[int]], list[Example]]
) -> dict[str, Any]:
    mistakes, wrong_rows = worst_mistakes(task, truth, scores)
    shown = examples([mistake.row for mistake in mistakes]) if mistakes else []
    sections = {
        "rows": len(truth),
        "wrong_rows": wrong_rows,
        "mistakes": list(zip(mistakes, shown, strict=True)),
    }
    if task.kind == "classification":
        sections["confusion"] = confusion(task.labels, truth, scores.argmax(axis=1))
    if task.kind == "regression":
        dots = Series("Dev rows", truth.tolist(), scores.tolist())
        sections["fit"] = scatter([dots], title="Predicted score", x_label="True score", diagonal=True)
        sections["sampled"] = len(truth) > MOST_DOTS
    return sections
