"""`train`: from a labelled file to a run folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textprep.app.console import notices, only_warnings
from textprep.config.loading import Config, load_settings, read_config_file
from textprep.config.settings import TrainSettings

if TYPE_CHECKING:
    from textprep.training.events import Callback


@notices()
def train(
    train: Any = None, *, config: Config = None, callbacks: Sequence["Callback"] = (), **settings: Any
) -> dict[str, Any]:
    """Fine-tune a model on labelled files, write its run folder, and return its metrics.

    The settings are the flags of `textprep train`, with underscores. They override `config`,
    which is a YAML or JSON file or a mapping.
    """
    if isinstance(train, Mapping) and config is None:
        train, config = None, train
    given = {**read_config_file(config), **settings, **({} if train is None else {"train": train})}
    saved = Path(str(given.get("out")), "settings.json").expanduser()
    # `--out RUN --resume` is enough: the run knows its own settings.
    stored = saved if given.get("resume") and "train" not in given and saved.is_file() else None
    options = load_settings(TrainSettings, stored, **given)
    only_warnings(options.quiet)

    # Only now, so that a mistake in the settings is answered without waiting for torch.
    from textprep.app.dataset import load_dataset
    from textprep.app.jobs import train_on
    from textprep.app.run import open_site

    with open_site(options) as site:
        dataset = load_dataset(options, scratch=site.scratch)
        return train_on(dataset, options, site, callbacks)
