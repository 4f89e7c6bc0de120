"""The files of a model, from a local folder or the Hugging Face hub."""

import os
import re
from pathlib import Path
from typing import Any

from textprep.errors import TextprepError
from textprep.storage import StrPath, read_json

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def model_folder(source: StrPath) -> Path | None:
    """The local folder that `source` names. A run folder stands for its `model/`."""
    folder = Path(source).expanduser()
    if not folder.is_dir():
        return None
    return folder / "model" if (folder / "model" / "config.json").is_file() else folder


def find_file(source: StrPath, name: str) -> Path | None:
    """The local path of one of a model's files, or None if the model has no such file."""
    if folder := model_folder(source):
        return folder / name if (folder / name).is_file() else None
    source = os.fspath(source)
    if not _HUB_NAME.fullmatch(source) or Path(source).exists() or source.endswith((".json", ".txt")):
        raise TextprepError(f"There is no model at {source}. Give a model's folder or its name on the hub.")
    return _download(source, name)


def read_config(source: StrPath) -> dict[str, Any]:
    path = find_file(source, "config.json")
    if path is None:
        raise TextprepError(
            f"{source} is not a model: it has no config.json. Give a finished run's model folder, "
            "or a name on the hub such as FacebookAI/roberta-base."
        )
    return read_json(path)


def token_limit(config: dict[str, Any]) -> int | None:
    """The longest row that a model can take."""
    positions = config.get("max_position_embeddings")
    if positions and config.get("model_type") in ("roberta", "xlm-roberta", "camembert", "mpnet"):
        return positions - config.get("pad_token_id", 1) - 1  # Their positions start after the pad id.
    return positions


def _download(repository: str, name: str) -> Path | None:
    import huggingface_hub
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

    # A cached answer, "no such file" included, keeps a run fast, offline and on the same weights.
    cached = huggingface_hub.try_to_load_from_cache(repository, name)
    if cached is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except RemoteEntryNotFoundError:
        return None
    except (HfHubHTTPError, LocalEntryNotFoundError, ValueError) as error:
        if huggingface_hub.try_to_load_from_cache(repository, "config.json"):
            return None  # Offline, with the rest of the model at hand.
        raise TextprepError(
            f"{repository!r} is not a local folder, and the Hugging Face hub did not provide it "
            f"({type(error).__name__}). Check the name and the connection, or give a model's folder."
        ) from error
