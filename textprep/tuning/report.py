"""A search's `report.html`."""

from collections.abc import Callable, Sequence
from typing import Any

from markupsafe import Markup

from textprep.base.notices import warnings_so_far
from textprep.report.charts import Series, lines, scatter
from textprep.report.page import number, render
from textprep.report.paths import without_paths
from textprep.tuning.folder import SearchFolder, publishable
from textprep.tuning.plan import SearchPlan
from textprep.tuning.space import OneOf, Range
from textprep.tuning.trial import Trial, count_statuses, described, shown

_LEADERS = 6  # As many as there are colours.


def write_report(folder: SearchFolder, plan: SearchPlan, trials: list[Trial], test: dict[str, Any]) -> None:
    trials = list(map(publishable, trials))
    ranked = plan.goal.ranked(trials)
    left_out = {*plan.space, *plan.settings.without, "space", "resume", "overwrite"}
    settings = without_paths(plan.settings.model_dump(mode="json") | {"model": plan.model})
    page = render(
        "search.html",
        title=without_paths(plan.title),
        goal=plan.goal,
        trials=trials,
        counts=count_statuses(trials),
        best=plan.goal.best(trials),
        kept=folder.kept()[0],
        kept_report=folder.best_report.name,
        test=test,
        warnings=without_paths(warnings_so_far()),
        space={name: _in_words(dimension) for name, dimension in plan.space.items()},
        other_scores=_other_scores(plan, trials),
        overview=_overview(plan, trials, ranked) if ranked else [],
        by_setting=[_by_setting(plan, trials, name) for name in plan.space] if ranked else [],
        curves={trial.number: _curves(plan, trial) for trial in trials},
        settings={name: value for name, value in settings.items() if name not in left_out},
        shown=shown,
        described=described,
    )
    folder.write_text(folder.report, page)


def _overview(plan: SearchPlan, trials: Sequence[Trial], ranked: Sequence[Trial]) -> list[Markup]:
    goal = plan.goal
    charts = [scatter(_dots(trials, lambda one: one.number), title=f"{goal.score} by trial", x_label="Trial")]
    for title, kind in _curve_titles(plan).items():
        series = [_series(f"Trial {trial.number}", getattr(trial, kind)) for trial in ranked[:_LEADERS]]
        charts.append(lines(series, title=f"{title} of the best trials", x_label="Step"))
    return charts


def _by_setting(plan: SearchPlan, trials: Sequence[Trial], name: str) -> Markup:
    dimension, title = plan.space[name], f"{plan.goal.score} by {name}"
    if isinstance(dimension, Range):
        dots = _dots(trials, lambda trial: trial.params[name])
        return scatter(dots, title=title, x_label=name, x_scale="log" if dimension.log else "linear")
    choices = without_paths(dimension.choices)
    in_order = sorted(trials, key=lambda trial: choices.index(trial.params[name]))
    dots = _dots(in_order, lambda trial: shown(trial.params[name]))
    return scatter(dots, title=title, x_label=name, x_scale="categorical")


def _dots(trials: Sequence[Trial], x: Callable[[Trial], Any]) -> list[Series]:
    series = []
    for status in ("complete", "pruned"):
        group = [trial for trial in trials if trial.status == status]
        notes = [f"Trial {one.number}: {number(one.score)} with {described(one.params)}" for one in group]
        series.append(Series(status.capitalize(), list(map(x, group)), [one.score for one in group], notes))
    return series


def _curves(plan: SearchPlan, trial: Trial) -> list[Markup]:
    marks = [(trial.best_step, "best")] if trial.best_step else []
    return [
        lines([_series(title, points)], title=title, x_label="Step", marks=marks)
        for title, kind in _curve_titles(plan).items()
        if (points := getattr(trial, kind))
    ]


def _curve_titles(plan: SearchPlan) -> dict[str, str]:
    return {f"Dev {plan.goal.metric}": "evaluations", "Training loss": "losses"}


def _series(name: str, points: Sequence[tuple[int, float]]) -> Series:
    return Series(name, [step for step, _ in points], [value for _, value in points])


def _other_scores(plan: SearchPlan, trials: Sequence[Trial]) -> list[str]:
    return list(dict.fromkeys(name for trial in trials for name in trial.scores if name != plan.goal.score))


def _in_words(dimension: OneOf | Range) -> str:
    if isinstance(dimension, OneOf):
        return ", ".join(map(shown, without_paths(dimension.choices)))
    manner = ", log scale" if dimension.log else f", in steps of {dimension.step:g}" if dimension.step else ""
    return f"{dimension.low:g} to {dimension.high:g}{manner}"
