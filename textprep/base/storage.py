"""Writes that a crash cannot leave half done, and versioned JSON."""

import ctypes
import errno
import json
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from textprep.errors import TextprepError

StrPath = str | os.PathLike[str]
T = TypeVar("T")

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # From Linux's fcntl.h and fs.h.
_REPLACED = ".textprep-replaced"
# On Windows, 0o700 makes an owner-only access list, which a draft would inherit and keep after its move.
_SCRATCH_MODE = 0o777 if os.name == "nt" else 0o700


def is_table(value: Any) -> bool:
    """Tell whether a value is a table, and not a path or a single column."""
    return isinstance(value, Mapping) or hasattr(value, "columns") or hasattr(value, "column_names")


@contextmanager
def atomic_path(target: StrPath, *, replace_folder: bool = False) -> Iterator[Path]:
    """Yield a path to build a file or folder at. It becomes `target` only if the block succeeds.

    A link is followed, and permissions are kept. A folder that holds anything is replaced only on request.
    """
    target = Path(os.path.realpath(Path(target).expanduser()))
    with _naming_a_full_disk(target), scratch_beside(target) as scratch:
        draft, replaced = scratch / target.name, scratch / _REPLACED / target.name
        yield draft
        for path in [*draft.rglob("*"), draft]:
            _flush(path)
        if target.exists():
            shutil.copymode(target, draft)
        if not (replace_folder and target.is_dir()):
            if os.name == "nt" and draft.is_dir() and target.is_dir():
                target.rmdir()  # Other systems let a folder replace an empty one.
            draft.replace(target)
        elif not _exchange(draft, target):
            replaced.parent.mkdir()
            target.rename(replaced)  # If the process is killed here, `_discard` puts it back.
            draft.rename(target)
        _flush(target.parent)


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """Yield a temporary folder beside `target`.

    Those that killed writers of the same target left behind are deleted first.
    """
    from filelock import FileLock  # Slow to import.

    target.parent.mkdir(parents=True, exist_ok=True)
    # The name is short because drafts nest, and Windows limits a path to 260 characters.
    prefix = f".textprep-{zlib.crc32(os.fsencode(target.name)) >> 16:04x}"
    remove_stale_drafts(target.parent, prefix)
    scratch = target.parent / f"{prefix}{secrets.token_hex(4)}.partial"
    # Locked before it exists, or another writer could take it for a stale one.
    lock = FileLock(scratch.with_suffix(".lock"))
    try:
        with suppress(OSError, NotImplementedError):  # Some network file systems have no locks.
            lock.acquire()
        scratch.mkdir(_SCRATCH_MODE)
        yield scratch
    finally:
        _discard(scratch, lock)


def remove_stale_drafts(folder: Path, prefix: str = ".textprep-") -> None:
    """Delete the scratch folders whose writers have died.

    A writer holds its scratch folder's lock for as long as it lives.
    """
    from filelock import FileLock

    for scratch in folder.glob(f"{prefix}*.partial"):
        with suppress(OSError, NotImplementedError):  # filelock's Timeout is an OSError.
            if scratch.is_dir():
                _discard(scratch, FileLock(scratch.with_suffix(".lock"), blocking=False).acquire().lock)


def check_not_an_input(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is also one of the inputs.

    Files are compared as files, whatever names or links lead to them. `-` is standard input.
    """
    read = []
    for path in inputs:
        with suppress(OSError):
            read.append(os.fstat(0) if path == Path("-") else path.stat())
    for output in outputs:
        if output.is_file() and any(os.path.samestat(output.stat(), status) for status in read):
            raise TextprepError(f"{output} is also the input, and would be replaced. Choose another --out.")


def checksum(path: Path) -> int:
    """Return the CRC-32 of a file's content."""
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(2**22):
            value = zlib.crc32(chunk, value)
    return value


def write_json(path: StrPath, value: Any) -> None:
    with atomic_path(path) as draft:
        draft.write_text(as_json(value), encoding="utf-8")


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def read_json(path: StrPath) -> Any:
    try:
        return json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise TextprepError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise TextprepError(f"{path} is not valid JSON: {error}.") from error


def as_record(schema: type[T], value: Any, *, what: object, newest: int | None = None) -> T:
    """Convert stored JSON to a dataclass, checking its types, and its version too if `newest` is given."""
    from pydantic import TypeAdapter, ValidationError  # Slow to import.

    if newest and isinstance(value, dict):
        check_version(value.get("version"), newest=newest, what=str(what))
    try:
        return TypeAdapter(schema).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        entry = ".".join(map(str, problem["loc"])) or "its content"
        raise TextprepError(f"{what} is damaged ({entry}: {problem['msg']}). Restore it.") from None


def check_version(found: object, *, newest: int, what: str) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(found, int) or found < 1:
        raise TextprepError(f"{what} is damaged: it has no format version. Restore it.")
    if found > newest:
        raise TextprepError(
            f"{what} has format version {found}, and this textprep reads up to {newest}. Upgrade textprep."
        )


@contextmanager
def _naming_a_full_disk(target: Path) -> Iterator[None]:
    """Put `target` into the error of a full disk, which names either no file or a draft."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = str(target)
        raise


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can. Python has no call for it."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return swap is not None and not swap(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)


def _discard(scratch: Path, lock: Any) -> None:
    for replaced in scratch.glob(f"{_REPLACED}/*"):
        if not (scratch.parent / replaced.name).exists():
            replaced.rename(scratch.parent / replaced.name)
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
    shutil.rmtree(scratch, ignore_errors=True)


def _flush(path: Path) -> None:
    if path.is_symlink() or (os.name == "nt" and path.is_dir()):  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
