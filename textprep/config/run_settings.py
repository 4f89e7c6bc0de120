"""The settings of `train` and `search`, which a folder that is resumed can supply."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from textprep.config.loading import Config, S, load_settings, read_config_file


def settings_for_run(
    schema: type[S],
    train: Any,
    config: Config,
    keywords: Mapping[str, Any],
    *,
    stored_in: str,
    read_stored: Callable[[Path], Config] = Path,
) -> S:
    """Keywords over `config`. With `--out FOLDER --resume` and no data, both over the folder's own."""
    if isinstance(train, Mapping) and config is None and not _holds_columns(train, schema):
        train, config = None, train
    given = {**read_config_file(config), **keywords, **({} if train is None else {"train": train})}
    stored = Path(str(given.get("out")), stored_in).expanduser() if given.get("resume") else None
    use_stored = stored is not None and "train" not in given and stored.is_file()
    return load_settings(schema, read_stored(stored) if stored and use_stored else None, **given)


def _holds_columns(mapping: Mapping[Any, Any], schema: type[S]) -> bool:
    """As against settings, which the first argument may also be."""
    cells = (hasattr(value, "__len__") and not isinstance(value, str | Mapping) for value in mapping.values())
    return all(cells) and not mapping.keys() <= schema.model_fields.keys()
