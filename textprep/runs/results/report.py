"""Gather what a run's report and its model's card show."""

from typing import Any

from textprep.base.notices import warnings_so_far
from textprep.data.preprocessor import WHOLE_TEXT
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
    preprocessor = spec.preprocessor
    metric = comparison_metric(model.recipe)
    if folder.may_write_card():
        card = render_card(
            title=settings.title,
            base_model=None if recipe.start.folder else recipe.start.name.partition("@")[0],
            task=spec.task,
            metrics=metrics,
            metric=metric,
            text_steps=preprocessor.text_steps,
            has_encoder=recipe.method.has_encoder,
            sentence_pooling=model.recipe.sentence_pooling,
            max_length=None if preprocessor.max_length == WHOLE_TEXT else preprocessor.max_length,
            keep=preprocessor.keep,
            has_pairs=bool(model.recipe.columns.pair),
            needs_preprocess=spec.needs_preprocess,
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
