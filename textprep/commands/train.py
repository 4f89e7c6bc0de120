"""`train`: from a labelled file to a run folder."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from textprep.base.notices import notices, only_warnings
from textprep.config.documented import takes_settings
from textprep.config.keywords import TrainKeywords
from textprep.config.loading import Config
from textprep.config.run_settings import settings_for_run
from textprep.config.settings import TrainSettings
from textprep.config.values import Data
from textprep.report.notebook import shown_as

if TYPE_CHECKING:
    from textprep.training.events import Callback


@takes_settings(TrainSettings)
@shown_as("run")
@notices()
def train(
    train: Data | None = None,
    *,
    config: Config = None,
    callbacks: Sequence["Callback"] = (),
    **settings: Unpack[TrainKeywords],
) -> dict[str, Any]:
    """Train a model on labelled rows, and write it to the run folder `out` with its metrics and report.

    Where they apply, the metrics have these entries:

    - `dev`, `test` and `cross_validation` have scores as `evaluate` gives them, and `baselines` has those of
      two simple models. `train` and `best` describe the training, and the step whose weights were kept.
    - `update` compares the model with the one that it started from. It has the number of `rows`, the `old`
      and `new` scores, their `difference`, and the `new_labels` and `dropped_labels`.
    - `label_descriptions` counts the `descriptions` and the `guessed_rows`.
    - `suspects` counts the `rows` that `drop_suspects` has left out.

    Args:
        train: The labelled rows: a file, a glob, a folder, a list of these, or a table. It can be left out
            if `config` names it, or if the run is resumed. With `label_descriptions`, rows may lack labels.
        config: A YAML or JSON file of settings, or a mapping of them. The keywords override it.
        callbacks: Functions that are called with each event of the run, such as a step or an evaluation.

    Returns:
        The run's metrics, as `metrics.json` holds them.
    """
    given = settings_for_run(TrainSettings, train, config, settings, stored_in="settings.json")
    only_warnings(given.quiet)

    # Only now, so that a mistake in the settings is answered without waiting for torch.
    from textprep.data.labelled import read_labelled
    from textprep.runs.execute import execute
    from textprep.runs.resolve import resolve, with_earlier_reading
    from textprep.runs.results.update import Update
    from textprep.runs.run import open_run
    from textprep.runs.split import hold_out

    with open_run(given) as run:
        given = with_earlier_reading(given, run)
        rows = read_labelled(given, run.rules, run.scratch)
        recipe = resolve(given, rows, run)
        split = hold_out(rows, recipe, run)
        del rows  # The split has all that is needed, and these may fill a temporary file.
        return execute(recipe, split, run, callbacks, update=Update.of(recipe, split, run, given))
