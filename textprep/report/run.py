"""The report on a training run, or on an evaluation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from textprep.report.charts import MOST_DOTS, Series, lines, reliability_diagram, scatter
from textprep.report.page import render
from textprep.report.paths import without_paths
from textprep.report.verdict import SCORE_NAMES, scored_splits, verdict
from textprep.tasks import Outcomes, Task
from textprep.tasks.mistakes import Example
from textprep.tasks.risk import USUAL_LIMITS, RiskTable

_OWN_SCALE = ("rmse", "loss", "calibration_error")


def render_run(
    *,
    title: str,
    task: Task,
    settings: Mapping[str, Any],
    metrics: Mapping[str, Any],
    metric: str,
    warnings: Sequence[str],
    outcomes: Outcomes | None,
    examples: Callable[[Sequence[int]], list[Example]],
    history: Sequence[dict[str, Any]] = (),
    epochs: float = 0,
    suggestion: str | None = None,
    risk: RiskTable | None = None,
    has_encoder: bool = True,
) -> str:
    """Render the page. `outcomes` and `examples` are of the first of the `scored_splits`."""
    opening = verdict(metrics, metric, has_encoder=has_encoder)
    return render(
        "run.html",
        title=without_paths(title),
        task=task,
        settings=without_paths(settings),
        metrics=metrics,
        epochs=epochs,
        verdict=opening,
        warnings=without_paths(warnings),
        suggestion=without_paths(suggestion),
        splits=scored_splits(metrics),
        score_names=SCORE_NAMES,
        curves=_curves(history, metrics.get("best", {}).get("step")),
        classes=_weakest_first(opening.scores.get("per_class", {})),
        details=None if outcomes is None else _details(task, outcomes, examples, risk),
        has_encoder=has_encoder,
        is_calibrated=risk is not None,
    )


def _curves(history: Sequence[dict[str, Any]], best_step: int | None) -> list[Markup]:
    logs = [entry for entry in history if entry["kind"] == "log"]
    evaluations = [entry for entry in history if entry["kind"] == "evaluation"]

    def series(name: str, entries: list[dict[str, Any]], key: str) -> Series:
        return Series(name, [entry["step"] for entry in entries], [entry.get(key) for entry in entries])

    scored = [key for key in SCORE_NAMES if evaluations and key in evaluations[0]]
    charts = {
        "Loss": [series("Train", logs, "loss"), series("Dev", evaluations, "loss")],
        "Dev scores": [series(SCORE_NAMES[key], evaluations, key) for key in scored if key not in _OWN_SCALE],
        "Dev RMSE": [series("RMSE", evaluations, "rmse")] if "rmse" in scored else [],
        "Learning rate": [series("Learning rate", logs, "learning_rate")]
        if len(logs) > 1 and "learning_rate" in logs[0]
        else [],
    }
    marks = [] if best_step is None else [(best_step, "best")]
    return [
        lines(curves, title=title, x_label="Step", marks=marks)
        for title, curves in charts.items()
        if any(curve.x for curve in curves)
    ]


def _weakest_first(per_class: Mapping[str, Mapping[str, float]]) -> list[tuple[str, Mapping[str, float]]]:
    """Sort the classes by F1, lowest first. A class with no rows has not been tried, so it goes last."""
    return sorted(per_class.items(), key=lambda entry: (not entry[1]["rows"], entry[1]["f1"]))


def _details(
    task: Task, outcomes: Outcomes, examples: Callable[[Sequence[int]], list[Example]], risk: RiskTable | None
) -> dict[str, Any]:
    mistakes = task.worst_mistakes(outcomes)
    shown = examples([mistake.row for mistake in mistakes]) if mistakes else []
    shown = [example._replace(place=without_paths(example.place)) for example in shown]
    sections: dict[str, Any] = {
        "rows": len(outcomes.targets),
        "wrong_rows": int((outcomes.errors != 0).sum()),
        "mistakes": list(zip(mistakes, shown, strict=True)),
        "confusion": task.confusion(outcomes),
        "reliability": [],
    }
    if found := task.reliability(outcomes):
        curve = Series("Accuracy", [100 * share for share in found.answered], found.accuracies)
        sections["reliability"] = [
            reliability_diagram(found.bins),
            lines(
                [curve],
                title="Accuracy on the rows answered",
                x_label="Rows answered, highest probability first (%)",
                marks=_promises(task, outcomes, risk),
            ),
        ]
    if not task.has_classes:
        dots = Series("Rows", outcomes.targets.tolist(), outcomes.predicted.tolist())
        sections["fit"] = scatter([dots], title="Predicted value", x_label="True value", diagonal=True)
        sections["sampled"] = len(outcomes.targets) > MOST_DOTS
    return sections


def _promises(task: Task, outcomes: Outcomes, risk: RiskTable | None) -> list[tuple[float, str]]:
    """Place each limit on the error at the percentage of these rows that its threshold answers."""
    probabilities = task.answer_probabilities(outcomes.probabilities)
    risk = risk or RiskTable.of(probabilities, outcomes.errors != 0)
    marks: dict[float, str] = {}
    for limit in USUAL_LIMITS:
        if (cut := risk.cut(limit)) is not None:
            marks.setdefault(100 * float((probabilities >= risk.thresholds[cut]).mean()), f"{limit:.0%}")
    return list(marks.items())
