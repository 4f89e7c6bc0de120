"""Carry out a recipe. `train`, `fit`, `distill` and a search's trials all end here."""

from collections.abc import Sequence
from typing import Any

from textprep.runs.recipe import Recipe
from textprep.runs.results.cross_validation import further_fits
from textprep.runs.results.finish import Teaching, finish
from textprep.runs.results.update import Update
from textprep.runs.run import Run
from textprep.runs.split import Split
from textprep.training.events import Callback


def execute(
    recipe: Recipe,
    split: Split,
    run: Run,
    callbacks: Sequence[Callback],
    *,
    teaching: Teaching | None = None,
    update: Update | None = None,
) -> dict[str, Any]:
    """Fit the model, write the run's results, and return its metrics. A finished run only returns them."""
    learner = recipe.method.learner_class()(recipe, split, run)
    if metrics := run.finished_metrics(learner.identity):
        return metrics
    if update:
        update.check_forgetting()
    fitting = learner.fit(callbacks, further_fits=further_fits(learner))
    return finish(learner, fitting, teaching, update)
