"""The keys of the rows that a model learnt from or was chosen on.

They lie in the run's folder, beside `model/`. They stay out of the model's folder, since people publish that,
and a key confirms a guess at a text. A copy or an export of the model finds them through `key_cache`.
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from textprep.base.hub import ModelFiles
from textprep.base.storage import as_record, checksum
from textprep.data.inputs import SPLIT_ROLES
from textprep.data.splits import key_cache
from textprep.data.splits.keys import DUPLICATE_KEYS, Matches
from textprep.errors import TextprepError
from textprep.tasks import task_of_config

FORMAT_VERSION = 1
FILE_NAME = "row-keys.arrow"
RECORD = "textprep.keys"  # In the schema's metadata.
_CRC_OF_INTACT_FILE = 0x2144DF1C  # Any bytes that are followed by their own CRC-32 have this one.
# What stands in a column that a run did not have.
_ABSENT = {"text_key": np.uint64(0), "input_key": np.uint64(0), "group": np.uint64(0), "time": np.nan}


@dataclass
class _Record:
    version: int
    split_by: dict[str, str]
    gaps: list[str]
    has_checksum: bool = False  # If so, the file ends in the CRC-32 of the stream.


@dataclass(frozen=True)
class History:
    """What a model has met. It is empty if neither the model's run nor the cache has its row keys."""

    paths: tuple[Path, ...] = ()
    # What is not on record for everything that was learnt: "rows" altogether, or their "group" or "time".
    gaps: tuple[str, ...] = ()
    _verified: set[Path] = field(default_factory=set, compare=False, repr=False)

    @classmethod
    def of(cls, model: ModelFiles) -> Self:
        folder = model.folder and model.folder.resolve()
        if folder and folder.name == "model" and (path := folder.with_name(FILE_NAME)).is_file():
            return cls._in_file(path)
        # Only a classifier can have been trained here, so the hub is not asked about a plain encoder.
        was_trained_here = task_of_config(model.config) and model.find("textprep.json")
        return cls.of_weights(key_cache.weights_checksum(model)) if was_trained_here else cls()

    @classmethod
    def of_weights(cls, checksum: str | None) -> Self:
        """Look in the cache for the history of the weights that have this checksum."""
        path = key_cache.recall(checksum) if checksum else None
        return cls._in_file(path) if path else cls(gaps=("rows",))

    @classmethod
    def _in_file(cls, path: Path) -> Self:
        history = cls((path,))
        return replace(history, gaps=tuple(history._first_record().gaps))

    def pass_on(self, copy: Path) -> None:
        """Let this new copy or export of the model find the same history."""
        if self:
            key_cache.remember(self.paths[0], copy)

    def copied_to(self, folder: Path) -> Self:
        """Return a history that still holds after the run's own file has been replaced."""
        copies = (shutil.copyfile(path, folder / str(number)) for number, path in enumerate(self.paths))
        return replace(self, paths=tuple(copies))

    def __bool__(self) -> bool:
        return bool(self.paths)

    def learnt(self) -> Iterator[pa.RecordBatch]:
        return (frame.filter(frame["is_learnt"]) for frame in self._frames())

    def all_keys(self) -> pa.RecordBatch:
        return pa.concat_batches(list(self._frames()))

    def has_learnt(self, rows: pa.RecordBatch) -> np.ndarray:
        """Mark the rows that a model has learnt from, or whose group it has learnt from."""
        if not self:
            return np.zeros(len(rows), bool)
        return Matches(rows).search(self.learnt()).sharing([*DUPLICATE_KEYS, "group"])

    def has_met(self, rows: pa.RecordBatch) -> np.ndarray:
        """Mark the rows that a model has learnt from, or has had as dev rows."""
        if not self:
            return np.zeros(len(rows), bool)
        return Matches(rows).search(self._frames()).sharing(DUPLICATE_KEYS)

    def split_by(self) -> dict[str, str]:
        """Name the columns of `group` and `time` that the run had."""
        return self._first_record().split_by

    def _first_record(self) -> _Record:
        for frame in self._frames():
            return _record(frame.schema, self.paths[0])
        raise TextprepError(f"{self.paths[0]} is damaged: it has no rows. Restore it, or delete it.")

    def _frames(self) -> Iterator[pa.RecordBatch]:
        for path in self.paths:
            try:
                with path.open("rb") as file, pa.ipc.open_stream(file) as stream:
                    if _record(stream.schema, path).has_checksum and path not in self._verified:
                        _verify(path)
                        self._verified.add(path)
                    yield from stream
            except (pa.ArrowException, OSError, ValueError) as error:
                raise TextprepError(
                    f"{path} is damaged ({error}). Restore it, or delete it. Without this file, textprep "
                    "cannot tell which rows the model has learnt from."
                ) from error


def write_history(
    path: Path,
    learnt: Iterable[pa.RecordBatch],
    dev: Iterable[pa.RecordBatch],
    split_by: Mapping[str, str],
    inherited_gaps: Iterable[str],
) -> None:
    gaps = sorted({*inherited_gaps, *(role for role in SPLIT_ROLES if role not in split_by)})
    record = json.dumps({"version": FORMAT_VERSION, "split_by": split_by, "gaps": gaps, "has_checksum": True})
    types = {name: pa.scalar(absent).type for name, absent in _ABSENT.items()}
    schema = pa.schema(types | {"is_learnt": pa.bool_()}, {RECORD: record})
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with path.open("wb") as file, pa.ipc.new_stream(file, schema, options=options) as stream:
        for is_learnt, frames in ((True, learnt), (False, dev)):
            for frame in frames:
                columns = [
                    frame[name] if name in frame.schema.names else np.full(len(frame), absent)
                    for name, absent in _ABSENT.items()
                ]
                stream.write(pa.record_batch([*columns, np.full(len(frame), is_learnt)], schema))
    ending = checksum(path).to_bytes(4, "little")
    with path.open("ab") as file:
        file.write(ending)


def _verify(path: Path) -> None:
    """Raise a `ValueError` unless the file ends in the CRC-32 of the rest."""
    if checksum(path) != _CRC_OF_INTACT_FILE:
        raise ValueError("it does not match its checksum")


def _record(schema: pa.Schema, path: Path) -> _Record:
    stored = json.loads((schema.metadata or {}).get(RECORD.encode(), "{}"))
    return as_record(_Record, stored, what=path, newest=FORMAT_VERSION)
