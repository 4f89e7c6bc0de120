"""`search`: from a labelled file to the best of many models."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textprep.config.loading import Config, flag
from textprep.config.run_settings import settings_for_run
from textprep.config.settings import SearchSettings
from textprep.errors import TextprepError, import_extra
from textprep.notices import notices, only_warnings
from textprep.tuning.space import read_space
from textprep.tuning.trial import Listener

if TYPE_CHECKING:
    from textprep.tuning.candidate import Hook

logger = logging.getLogger(__name__)


@notices()
def search(
    train: Any = None,
    *,
    config: Config = None,
    listeners: Sequence[Listener] = (),
    before: "Hook | None" = None,
    after: "Hook | None" = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train many candidates, keep the best one's model in `out`, and return its metrics.

    The settings are the flags of `textprep search`, with underscores; `space` may also be a mapping.
    `listeners` run in this process. `before` and `after` run in each candidate's, and may return scores.
    """
    options = settings_for_run(
        SearchSettings, train, config, settings, stored_in="search.json", read_stored=_stored
    )
    only_warnings(options.quiet)
    space = read_space(options)
    for name in space:
        if settings.get(name) is not None and name != "seed":
            logger.warning("The space has %s, so %s is not used.", name, flag(name))
    if callable(listeners) or not all(map(callable, listeners)):
        raise TextprepError("`listeners` must be a list of functions, each of which takes an event.")
    if "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        raise TextprepError(
            "A search does not run under torchrun. Use --jobs, or --storage between machines."
        )
    for module in ("optuna", "rich", "cloudpickle"):
        import_extra(module, extra="search", purpose="A search")

    # Only now, so that a mistake in the settings is answered without waiting for torch.
    from textprep.tuning.session import run_search

    return run_search(options, space, listeners=listeners, before=before, after=after)


def _stored(path: Path) -> Config:
    from textprep.tuning.folder import read_search

    return read_search(path).settings
