"""The columns of a Hive-partitioned folder, which are in the names of its folders, as in `lang=en`."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Self
from urllib.parse import unquote

import pyarrow as pa

from textprep.base.urls import UrlParts
from textprep.errors import TextprepError, listed
from textprep.frames.columns.names import fold
from textprep.frames.folders import PARTITION
from textprep.frames.locations import AnyPath, Location

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # "007" would not come back as it was written.


@dataclass(frozen=True, repr=False)
class Partitioned(Location):
    """A file, with the values that the names of its folders give to all of its rows."""

    file: AnyPath
    values: dict[str, pa.Scalar] = field(compare=False)

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def holder(self) -> AnyPath:
        return self.file

    def __str__(self) -> str:
        return str(self.file)

    def is_file(self) -> bool:
        return True

    def is_dir(self) -> bool:
        return False

    def iterdir(self) -> Iterator[Self]:
        return iter(())

    def absolute(self) -> Self:
        return replace(self, file=self.file.absolute())

    def with_columns(self, frame: pa.RecordBatch) -> pa.RecordBatch:
        """Add the values before the frame's two origin columns. A column that the file has itself is kept."""
        own = set(map(fold, frame.schema.names))
        for name, value in self.values.items():
            if fold(name) not in own:
                frame = frame.add_column(frame.num_columns - 2, name, pa.repeat(value, len(frame)))
        return frame


def with_partitions(files: Sequence[tuple[AnyPath, Sequence[str]]]) -> list[AnyPath]:
    """Give files the values of their partitions. Each comes with the names of the folders that it is in.

    A column holds integers if all of its values are written as such, and else strings.
    """
    rows = [dict(map(_key_and_value, folders)) for _, folders in files]
    for (file, _), row in zip(files, rows, strict=True):
        if row.keys() != rows[0].keys():
            raise TextprepError(
                f"{file} is partitioned by {listed(list(row))}, but {files[0][0]} by "
                f"{listed(list(rows[0]))}. Files that are read together need the same partition columns."
            )
    columns = {name: _column([row[name] for row in rows]) for name in rows[0]}
    return [
        Partitioned(file, {name: column[index] for name, column in columns.items()})
        for index, (file, _) in enumerate(files)
    ]


def with_matched_partitions(files: list[AnyPath], pattern: UrlParts) -> list[AnyPath]:
    """Give the files that a glob matched the partitions from its first wildcard on, if all have the same."""
    fixed = re.split(r"[*?[]", pattern.scheme + pattern.path)[0].replace(os.sep, "/").rpartition("/")[0]
    depth = len(PurePath(os.path.expanduser(fixed)).parts)  # noqa: PTH111 (pathlib's may raise)
    paths = (PurePath(unquote(str(file)) if pattern.is_web else str(file)) for file in files)
    names = [list(filter(PARTITION.fullmatch, path.parts[depth:-1])) for path in paths]
    keys = {tuple(name.partition("=")[0] for name in folders) for folders in names}
    if len(keys) > 1 or keys == {()} or any(isinstance(file, Partitioned) or file.is_dir() for file in files):
        return files
    return with_partitions(list(zip(files, names, strict=True)))


def _key_and_value(folder: str) -> tuple[str, str]:
    key, _, value = folder.partition("=")
    return unquote(key), unquote(value)


def _column(texts: list[str]) -> pa.Array:
    column = pa.array([None if text == _NULL else text for text in texts], pa.string())
    are_integers = all(text == _NULL or _INTEGER.fullmatch(text) for text in texts)
    return column.cast(pa.int64()) if are_integers else column
