"""Fit a run's recipe again on all the rows, once the newest of them have scored it."""

import logging
import math
from dataclasses import replace

from textprep.config.loading import changed
from textprep.runs.methods.base import Fitting, Learner
from textprep.training.events import Event
from textprep.training.state import PAUSES

logger = logging.getLogger(__name__)


def refitted(scored: Learner, fitting: Fitting) -> Learner | None:
    """Return a model that has learnt the dev rows too, or None if the scored model is the one to save."""
    whole = scored.split.whole
    if whole is None or fitting.stopped in PAUSES:
        return None
    logger.info(
        f"The dev scores describe a model that has not learnt the newest rows. The model to save is now "
        f"fitted in the same way to all {whole.lengths.rows:,} rows."
    )
    settings = scored.settings
    progress = fitting.progress
    if fitting.stopped != "completed" or progress.best_step < progress.step:
        # It passes over its rows as often as the scored model had done at its best step.
        steps = math.ceil(progress.best_step * whole.lengths.rows / scored.split.lengths.rows)
        settings = changed(settings, max_steps=min(steps, settings.max_steps or steps))
    run = replace(scored.run, folder=scored.run.folder.for_fold(0))
    model = type(scored)(replace(scored.recipe, settings=settings), whole, run)

    def forward(event: Event) -> None:
        """Pass on the events at which a callback may change a model."""
        for callback in scored.callbacks if event.kind in ("model", "end") else ():
            callback(event)

    model.fit([forward])
    return model
