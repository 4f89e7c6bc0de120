"""The files that a model is given to answer: which they are, and whether they stay as they were."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from textprep.base.storage import checksum
from textprep.errors import TextprepError
from textprep.frames.folders import FORMAT_OF_SUFFIX, class_documents, data_suffix
from textprep.frames.sources import expand_paths


def names_as_paths(data: Any) -> Any:
    """Return a list of data files' names as paths, and any other data as it is.

    Strings that end as such names do are still texts if one has a space, and none is a file that exists.
    """
    if not (isinstance(data, list | tuple) and data and all(map(_has_data_suffix, data))):
        return data
    try:
        return expand_paths(data)
    except TextprepError as error:
        if any(" " in name for name in data) and not any(map(os.path.exists, data)):
            return data
        raise TextprepError(f'{error} To classify such names as texts, pass {{"text": names}}.') from None


def _has_data_suffix(value: object) -> bool:
    return isinstance(value, str) and data_suffix(Path(value)) in FORMAT_OF_SUFFIX


class WatchedFiles:
    """The input files as they were before their first row was read. Pipes are left out."""

    def __init__(self, inputs: list[Path]) -> None:
        paths = [file for path in inputs for file in (class_documents(path) if path.is_dir() else [path])]
        self._stamps = {path: _stamp(path) for path in paths if path.is_file()}
        self._checksums = {path: _checksum(path) for path in self._stamps}
        self.has_only_files = 0 < len(self._stamps) == len(set(paths))
        self._paths = paths

    @property
    def contents(self) -> list[list[int]]:
        """The size and the CRC-32 of each file, in reading order."""
        return [[self._stamps[path][0], self._checksums[path]] for path in self._paths]

    def checked(self, frames: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Give the frames, and refuse to go on or to finish once a file has changed."""
        for frame in frames:
            self._check_stamps()
            yield frame
        self._check_stamps()
        # A rewrite may keep a file's size and time, but only the end is worth reading every file again.
        for path, before in self._checksums.items():
            if _checksum(path) != before:
                raise _changed(path)

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Name a changed file as the cause of an error, since a reader takes it for a damaged one."""
        try:
            yield
        except TextprepError:
            self._check_stamps()
            raise

    def _check_stamps(self) -> None:
        for path, before in self._stamps.items():
            if not path.is_file() or _stamp(path) != before:
                raise _changed(path) from None


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _checksum(path: Path) -> int:
    try:
        return checksum(path)
    except OSError as error:
        raise TextprepError(f"Cannot read {path}: {error.strerror}.") from error


def _changed(path: Path) -> TextprepError:
    return TextprepError(
        f"{path} changed while predict was reading it, so the answers may not match its rows. Run the "
        "command again once nothing writes to that file."
    )
