"""Gather what a run's report and its model's card show."""

from typing import Any

from textprep.base.notices import warnings_so_far
from textprep.inference.answers import Answers
from textprep.inference.model_folder import ModelSpec
from textprep.report.card import render_card
from textprep.report.run import render_run
from textprep.runs.methods.base import Fitting, Learner
from textprep.runs.results.advice import comparison_metric, ngrams_would_do


def write_report(
    model: Learner, fitting: Fitting, spec: ModelSpec, metrics: dict[str, Any], answers: Answers | None
) -> None:
    """Write the model's card and the run's report, which shows the mistakes among `answers`."""
    folder = model.run.folder
    recipe = model.recipe
    settings = recipe.settings
    metric = comparison_metric(model.recipe)
    if folder.may_write_card():
        card = render_card(
            spec,
            title=settings.title,
            base_model=None if recipe.start.folder else recipe.start.name.partition("@")[0],
            metrics=metrics,
            metric=metric,
            has_encoder=recipe.method.has_encoder,
            sentence_pooling=model.recipe.sentence_pooling,
        )
        folder.write_text(folder.card, card)
    page = render_run(
        title=settings.title or folder.path.resolve().name,
        task=spec.task,
        settings=settings.model_dump(mode="json", exclude=set(recipe.method.unused(settings))),
        has_encoder=recipe.method.has_encoder,
        metrics=metrics,
        metric=metric,
        warnings=warnings_so_far(),
        outcomes=answers.outcomes if answers else None,
        examples=lambda rows: answers.explained_examples(rows, model.predictor(spec)) if answers else [],
        suggestion=ngrams_would_do(metrics, model.recipe),
        history=fitting.progress.history,
        epochs=fitting.epochs,
    )
    folder.write_text(folder.report, page)
