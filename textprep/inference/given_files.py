"""The files that a model is given to answer: which they are, and whether they stay as they were."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from textprep.base.storage import checksum
from textprep.base.urls import split_url
from textprep.errors import TextprepError
from textprep.frames.archives import stamp
from textprep.frames.folders import FORMAT_OF_SUFFIX, class_folders, data_suffix, is_archive
from textprep.frames.locations import AnyPath, local_files, stored_file
from textprep.frames.remote import Url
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
    if not isinstance(value, str):
        return False
    path = Path(split_url(value).path)
    return data_suffix(path) in FORMAT_OF_SUFFIX or is_archive(path)


class WatchedFiles:
    """The input files as they were before their first row was read.

    Pipes are left out. So are URLs, whose reader notices a change itself.
    """

    def __init__(self, inputs: list[AnyPath]) -> None:
        self._paths = [file for path in inputs for file in _documents(path) or [path]]
        self._stamps = {path: stamp(path) for path in local_files(self._paths) if path.is_file()}
        self._checksums = {path: _checksum(path) for path in self._stamps}

    @cached_property
    def contents(self) -> list[list[int]] | None:
        """The size and a CRC-32 of each file, in reading order. It is None unless they are known for all."""
        stored = {file: self._content(file) for file in set(map(stored_file, self._paths))}
        contents = []
        for path in self._paths:
            if not (content := stored[stored_file(path)]):
                return None
            size, crc = content
            # The members of an archive differ only in their names.
            name = b"" if isinstance(path, Path) else os.fsencode(str(path.absolute()))
            contents.append([size, zlib.crc32(name, crc)])
        return contents or None

    def _content(self, file: AnyPath) -> tuple[int, int] | None:
        if isinstance(file, Url):  # Its version stands for its bytes, which would have to be fetched.
            size, version = file.stamp()
            return (size or 0, zlib.crc32(version.encode())) if version else None
        assert isinstance(file, Path)
        return (file.stat().st_size, self._checksums[file]) if file in self._stamps else None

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
            if not path.is_file() or stamp(path) != before:
                raise _changed(path) from None


def _documents(path: AnyPath) -> list[AnyPath]:
    return list(chain(*class_folders(path).values())) if path.is_dir() else []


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
