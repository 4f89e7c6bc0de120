"""A search's `report.html`."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from markupsafe import Markup

from textprep.report.charts import Scale, Series, lines, scatter
from textprep.report.page import number, render
from textprep.tuning.folder import SearchFolder
from textprep.tuning.plan import SearchPlan
from textprep.tuning.space import Choices, Range
from textprep.tuning.trial import Trial, described, shown

_LEADERS = 6  # As many as there are colours.


def write_report(
    folder: SearchFolder, plan: SearchPlan, trials: Sequence[Trial], metrics: dict[str, Any]
) -> None:
    ranked, kept = plan.goal.ranked(trials), folder.kept()
    settings = plan.settings.model_dump(mode="json", exclude={*plan.space, "space", "resume", "overwrite"})
    page = render(
        "search.html",
        title=plan.settings.title or folder.path.resolve().name,
        goal=plan.goal,
        trials=trials,
        counts=Counter(trial.status for trial in trials),
        best=ranked[0] if ranked else None,
        kept=kept[0] if kept else None,
        kept_report=folder.best_report.name,
        test=metrics.get("test", {}),
        space={name: _in_words(dimension) for name, dimension in plan.space.items()},
        other_scores=_other_scores(plan, trials),
        overview=_overview(plan, trials, ranked) if ranked else [],
        by_setting=[_by_setting(plan, trials, name) for name in plan.space] if ranked else [],
        curves={trial.number: _curves(plan, trial) for trial in trials},
        settings=settings,
        shown=shown,
        described=described,
    )
    folder.write_text(folder.report, page)


def _overview(plan: SearchPlan, trials: Sequence[Trial], ranked: Sequence[Trial]) -> list[Markup]:
    leaders = ranked[:_LEADERS]
    return [
        scatter(
            _dots(trials, lambda trial: trial.number), title=f"{plan.goal.score} by trial", x_label="Trial"
        ),
        lines(
            [_series(f"Trial {trial.number}", trial.evaluations) for trial in leaders],
            title=f"Dev {plan.goal.metric} of the best trials",
            x_label="Step",
        ),
        lines(
            [_series(f"Trial {trial.number}", trial.losses) for trial in leaders],
            title="Training loss of the best trials",
            x_label="Step",
        ),
    ]


def _by_setting(plan: SearchPlan, trials: Sequence[Trial], name: str) -> Markup:
    dimension, title = plan.space[name], f"{plan.goal.score} by {name}"
    if isinstance(dimension, Range):
        scale: Scale = "log" if dimension.log else "linear"
        return scatter(
            _dots(trials, lambda trial: trial.params[name]), title=title, x_label=name, x_scale=scale
        )
    in_order = sorted(trials, key=lambda trial: dimension.choices.index(trial.params[name]))
    dots = _dots(in_order, lambda trial: shown(trial.params[name]))
    return scatter(dots, title=title, x_label=name, x_scale="categorical")


def _dots(trials: Sequence[Trial], x: Callable[[Trial], Any]) -> list[Series]:
    groups = {status: [one for one in trials if one.status == status] for status in ("complete", "pruned")}
    return [
        Series(
            status.capitalize(),
            [x(trial) for trial in group],
            [trial.score for trial in group],
            [
                f"Trial {trial.number}: {number(trial.score)} with {described(trial.params)}"
                for trial in group
            ],
        )
        for status, group in groups.items()
    ]


def _curves(plan: SearchPlan, trial: Trial) -> list[Markup]:
    mark = (trial.best_step, "best") if trial.best_step else None
    curves = {f"Dev {plan.goal.metric}": trial.evaluations, "Training loss": trial.losses}
    return [
        lines([_series(title, points)], title=title, x_label="Step", mark=mark)
        for title, points in curves.items()
        if points
    ]


def _series(name: str, points: Sequence[tuple[int, float]]) -> Series:
    return Series(name, [step for step, _ in points], [value for _, value in points])


def _other_scores(plan: SearchPlan, trials: Sequence[Trial]) -> list[str]:
    return list(dict.fromkeys(name for trial in trials for name in trial.scores if name != plan.goal.score))


def _in_words(dimension: Choices | Range) -> str:
    if isinstance(dimension, Choices):
        return ", ".join(map(shown, dimension.choices))
    manner = ", log" if dimension.log else f", by {dimension.step:g}" if dimension.step else ""
    return f"{dimension.low:g} to {dimension.high:g}{manner}"
