"""Writes that a crash cannot leave half done, and versioned JSON."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from textprep.errors import TextprepError

StrPath = str | os.PathLike[str]


@contextmanager
def atomic_path(target: StrPath) -> Iterator[Path]:
    """Yield a path to build a file or folder at. It becomes `target` only if the block succeeds."""
    target = Path(target).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.getpid()}.partial")
    remove(draft)
    try:
        yield draft
        for path in [*draft.rglob("*"), draft]:
            _flush(path)
        if draft.is_dir():
            remove(target)
        draft.replace(target)
        _flush(target.parent)
    finally:
        remove(draft)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Delete what killed writers left in a folder that no live process writes to."""
    for draft in folder.glob(".*.partial"):
        remove(draft)


def write_json(path: StrPath, value: Any) -> None:
    with atomic_path(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: StrPath) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise TextprepError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise TextprepError(f"{path} is not valid JSON: {error}.") from error


def check_version(found: object, *, newest: int, what: str) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise TextprepError(
            f"{what} has format version {found!r}, and this textprep reads up to {newest}. Upgrade textprep."
        )


def _flush(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
