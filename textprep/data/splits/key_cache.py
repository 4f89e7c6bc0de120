"""Copies of runs' row keys in the user's cache folder, where a model that has left its run finds them.

A model is known by the checksum of its weights, which its copies share. The file of that name holds the name
of the keys' file, so that the trials of a search, which have the same rows, need only one copy of the keys.
"""

import hashlib
import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path

from textprep.base.download import cache_folder
from textprep.base.hub import ModelFiles
from textprep.base.storage import atomic_path, remove_stale_drafts
from textprep.base.weights_file import CHECKSUM, read_metadata

logger = logging.getLogger(__name__)

_MOST_BYTES = 2**30
_LEAST_FILE_BYTES = 2**18  # A smaller file counts as this large, which bounds the number of files too.


def weights_checksum(model: ModelFiles) -> str | None:
    """Return the checksum that textprep stored with a model's weights. Other tools' weights have none."""
    if weights := model.find("model.safetensors"):
        return read_metadata(weights).get(CHECKSUM)
    return str(model.config.get("textprep_checksums", "")) or None


def remember(keys: Path, model: Path) -> None:
    """Keep these row keys for the model in this folder. A cache that cannot be written fails no command."""
    checksum = weights_checksum(ModelFiles.resolve(model))
    assert checksum
    try:
        with keys.open("rb") as file:
            name = f"{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}.arrow"
        pointer = _pointer(checksum)
        with atomic_path(pointer.with_name(name)) as draft:
            shutil.copyfile(keys, draft)
        with atomic_path(pointer) as draft:
            draft.write_text(name, encoding="utf-8")
        _drop_the_least_used(pointer.parent, besides={name, pointer.name})
    except (OSError, RuntimeError) as error:  # The second is for a user with no home folder.
        logger.info(
            "A copy of the model will not know which rows it has learnt from, because the cache cannot be "
            "written (%s). TEXTPREP_CACHE names another folder.",
            error,
        )


def recall(checksum: str) -> Path | None:
    """Return the row keys of the weights that have this checksum, if the cache holds them."""
    try:
        pointer = _pointer(checksum)
        keys = pointer.with_name(pointer.read_text(encoding="utf-8"))
    except (OSError, RuntimeError, ValueError):
        return None
    with suppress(OSError):
        os.utime(pointer)
        os.utime(keys)
    return keys if keys.is_file() else None


def _pointer(checksum: str) -> Path:
    # The checksum is hashed because it comes from a model's files, which must not choose a path.
    return cache_folder() / "row-keys" / f"{hashlib.sha256(checksum.encode()).hexdigest()[:32]}.txt"


def _drop_the_least_used(folder: Path, *, besides: set[str]) -> None:
    remove_stale_drafts(folder)
    files = []
    for path in [*folder.glob("*.arrow"), *folder.glob("*.txt")]:
        with suppress(FileNotFoundError):  # Another process has just dropped it.
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += max(size, _LEAST_FILE_BYTES)
        if total > _MOST_BYTES and path.name not in besides:
            path.unlink(missing_ok=True)
