"""The settings of `train`, `distill` and `search`, which a folder that is resumed can supply."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from textprep.base.urls import refuse_url
from textprep.config.loading import Config, S, load_settings, read_config_file
from textprep.config.topics import DATA_SETTINGS


def settings_for_run(
    schema: type[S],
    data: Any,
    config: Config,
    keywords: Mapping[str, Any],
    *,
    stored_in: str,
    read_stored: Callable[[Path], Config] = Path,
) -> S:
    """Validate a run's settings. With `--out FOLDER --resume` and no data, the folder supplies the rest."""
    name = next(name for name in DATA_SETTINGS if name in schema.model_fields)
    given = {**read_config_file(config, schema), **keywords, **({} if data is None else {name: data})}
    refuse_url(given.get("out"))
    stored = Path(str(given.get("out")), stored_in).expanduser() if given.get("resume") else None
    use_stored = stored is not None and name not in given and stored.is_file()
    return load_settings(schema, read_stored(stored) if stored and use_stored else None, **given)
