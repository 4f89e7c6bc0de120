"""Finds input files and opens them as bytes, whether plain, compressed or piped in."""

import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from textprep.base.storage import StrPath
from textprep.errors import TextprepError
from textprep.frames.compression import Opener, find_opener
from textprep.frames.folders import data_files, data_suffix, natural_order
from textprep.frames.options import EXPANSION_BYTES, EXPANSION_RATIO

Paths = StrPath | Sequence[StrPath]

STANDARD_STREAM = Path("-")


@dataclass(frozen=True)
class Source:
    """One input that can be read any number of times."""

    name: str
    path: Path

    @property
    def suffix(self) -> str:
        return data_suffix(Path(self.name))

    @cached_property
    def _opener(self) -> Opener | None:
        return find_opener(self.path)

    @property
    def is_compressed(self) -> bool:
        return self._opener is not None

    def open(self) -> IO[bytes]:
        return self._opener(self.path) if self._opener else self.path.open("rb")

    @property
    def max_bytes(self) -> int:
        """The most that the file may expand to."""
        return max(EXPANSION_BYTES, EXPANSION_RATIO * self.path.stat().st_size)

    def too_large(self, advice: str) -> TextprepError:
        return TextprepError(
            f"{self.name} expands past the limit, which is {EXPANSION_BYTES >> 20} MiB or "
            f"{EXPANSION_RATIO} times the file's size, whichever is more. {advice}"
        )

    def check_compression(self) -> None:
        """Refuse a compressed file that is damaged or expands too far, before any of its rows is used."""
        if not self.is_compressed:
            return
        with self.open() as stream:
            try:
                size = stream.seek(self.max_bytes + 1)
            except Exception as error:  # Each codec has error classes of its own.
                raise TextprepError(f"{self.name} is damaged or cut short ({error}).") from error
        if size > self.max_bytes:
            raise self.too_large("If that is intended, unpack it first.")


def expand_paths(path: Paths, *, finds_every_row: bool = True) -> list[Path]:
    """Return the files that a file name, glob, folder, "-" or a list of them stands for, in reading order.

    A folder of classes stands for itself, since it is one table.
    """
    is_one = (
        isinstance(path, str | bytes | Mapping) or hasattr(path, "columns") or not isinstance(path, Iterable)
    )
    entries = [path] if is_one else list(path)  # type: ignore[arg-type]
    if not entries:
        raise TextprepError("No input file was given.")
    return [file for entry in entries for file in _expand(entry, finds_every_row)]


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    """Yield a path as a source that can be read any number of times.

    Detection reads an input more than once, so a pipe is first copied to a temporary file.
    """
    if path != STANDARD_STREAM and (path.is_file() or path.is_dir()):
        yield Source(str(path), path)
        return
    with ExitStack() as stack:
        piped = path == STANDARD_STREAM
        pipe = sys.stdin.buffer if piped else stack.enter_context(path.open("rb"))
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="textprep-"))) / "input"
        with copy.open("wb") as stream:
            shutil.copyfileobj(pipe, stream)
        yield Source("standard input" if piped else str(path), copy)


def _expand(entry: object, finds_every_row: bool) -> list[Path]:
    if not isinstance(entry, str | os.PathLike):
        raise TextprepError(
            f"Expected a file, got a {type(entry).__name__}. Save it as Parquet or CSV first."
        )
    if not os.fspath(entry):
        raise TextprepError("The name of the input file is empty.")
    path = Path(os.path.expanduser(entry))  # noqa: PTH111 (pathlib's raises on "~$book.xlsx")
    if path == STANDARD_STREAM:
        return [path]
    if os.path.isdir(path):  # noqa: PTH112 (pathlib's raises on a very long name)
        return data_files(path, finds_every_row=finds_every_row)
    if os.path.exists(path):  # noqa: PTH110
        return [path]
    may_be_glob = len(str(path)) < 4096 and "\0" not in str(path)  # Not a text given in place of a path.
    matches = map(Path, glob.glob(str(path), recursive=True) if may_be_glob else [])  # noqa: PTH207
    if files := [match for match in matches if not match.is_dir()]:
        return sorted(files, key=natural_order)
    raise TextprepError(f"There is no file {path!s:.200}. Check the name and the working folder.")
