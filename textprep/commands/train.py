"""`train`: from a labelled file to a run folder."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from textprep.config.loading import Config
from textprep.config.run_settings import settings_for_run
from textprep.config.settings import TrainSettings
from textprep.notices import notices, only_warnings

if TYPE_CHECKING:
    from textprep.training.events import Callback


@notices()
def train(
    train: Any = None, *, config: Config = None, callbacks: Sequence["Callback"] = (), **settings: Any
) -> dict[str, Any]:
    """Fine-tune a model on labelled files or a table, write its run folder, and return its metrics.

    The settings are the flags of `textprep train`, with underscores. They override `config`,
    which is a YAML or JSON file or a mapping.
    """
    given = settings_for_run(TrainSettings, train, config, settings, stored_in="settings.json")
    only_warnings(given.quiet)

    # Only now, so that a mistake in the settings is answered without waiting for torch.
    from textprep.data.labelled import read_labelled
    from textprep.methods import METHODS
    from textprep.methods.resolve import resolve
    from textprep.results.finish import finish
    from textprep.runs.run import open_run
    from textprep.splits.split import hold_out

    with open_run(given) as run:
        rows = read_labelled(given, run.rules, run.scratch)
        recipe = resolve(given, rows, run)
        split = hold_out(rows, recipe, run.scratch)
        del rows  # The split has all that is needed, and these may fill a temporary file.
        model = METHODS[recipe.method](recipe, split, run)
        return run.finished_metrics(model.identity) or finish(model, model.fit(callbacks))
