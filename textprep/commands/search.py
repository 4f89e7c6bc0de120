"""`search`: from a labelled file to the best of many models."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from textprep.base.notices import notices, only_warnings
from textprep.config.documented import takes_settings
from textprep.config.keywords import SearchKeywords
from textprep.config.loading import FORMAT_VERSION, Config, changed, flag
from textprep.config.run_settings import settings_for_run
from textprep.config.settings import SearchSettings
from textprep.config.values import Data
from textprep.errors import TextprepError, import_extra, require_torch
from textprep.tuning.space import read_space
from textprep.tuning.trial import Listener

if TYPE_CHECKING:
    from textprep.tuning.candidate import Hook


@takes_settings(SearchSettings)
@notices()
def search(
    train: Data | None = None,
    *,
    config: Config = None,
    listeners: Sequence[Listener] = (),
    before: "Hook | None" = None,
    after: "Hook | None" = None,
    **settings: Unpack[SearchKeywords],
) -> dict[str, Any]:
    """Train with many settings, and keep the best trial's model in the folder `out`.

    Args:
        train: The labelled rows: a file, a glob, a folder, a list of these, or a table.
        config: A YAML or JSON file of settings, or a mapping of them. The keywords override it.
        listeners: Functions that are called, in this process, with each event of each trial.
        before: A function that is called in a trial's own process, with its candidate, before training.
        after: The same, after training. Either function may return a mapping of further scores.

    Returns:
        The best trial's metrics. Their entry `search` counts the trials and names the best one.
    """
    options = settings_for_run(
        SearchSettings, train, config, settings, stored_in="search.json", read_stored=_stored
    )
    only_warnings(options.quiet)
    space = read_space(options)
    options = _with_stored_rate(options) if "learning_rate" not in space else options
    for name in space:
        if settings.get(name) is not None and name != "seed":
            raise TextprepError(
                f"The space varies {name}, but {flag(name)} fixes it. Leave out the flag, or take {name} out "
                "of the space."
            )
    if callable(listeners) or not all(map(callable, listeners)):
        raise TextprepError("`listeners` must be a list of functions, each of which takes an event.")
    if "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        raise TextprepError(
            "A search does not run under torchrun. Use --jobs, or --storage between machines."
        )
    require_torch("A search")
    for module in ("optuna", "rich"):
        import_extra(module, extra="search", purpose="A search")

    # Only now, so that a mistake in the settings is answered without waiting for torch.
    from textprep.tuning.session import run_search

    return run_search(options, space, listeners=listeners, before=before, after=after)


def _stored(path: Path) -> dict[str, Any]:
    from textprep.tuning.folder import read_search

    return {"version": FORMAT_VERSION, **read_search(path).settings}


def _with_stored_rate(options: SearchSettings) -> SearchSettings:
    """Give a resumed search the learning rate that its trials have had, unless the user gives one."""
    path = Path(options.out, "search.json").expanduser()
    if options.learning_rate or not (options.resume and path.is_file()):
        return options
    return changed(options, learning_rate=_stored(path).get("learning_rate"))
