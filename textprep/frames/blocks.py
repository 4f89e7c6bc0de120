"""Rows kept in small blocks that can be read in any order: the way to shuffle more than memory holds."""

import itertools
import os
import tempfile
import weakref
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from textprep.conversion import as_table as as_table
from textprep.conversion import with_plain_types
from textprep.errors import TextprepError
from textprep.frames.columnar import check_rows, naming_damage, open_parquet
from textprep.storage import StrPath

FRAME_ROWS = 16384
# A frame is drawn from this many places, so it is well mixed even if the file is sorted by label.
BLOCKS_PER_FRAME = 64
# Parquet with row groups up to this size is shuffled where it lies.
SMALL_ROW_GROUP = 2048
_FRAME_BYTES = 256 * 2**20
_MEMORY_BYTES = 32 * 2**20


class Blocks(ABC):
    count: int
    size: int  # In bytes.

    @abstractmethod
    def read(self, blocks: Sequence[int]) -> pa.Table: ...

    def frames(self, *, seed: Sequence[int] | None = None, start: int = 0) -> Iterator[pa.RecordBatch]:
        """One pass, from frame `start`. A seed shuffles the blocks, and then the rows of each frame."""
        order = np.arange(self.count) if seed is None else np.random.default_rng(seed).permutation(self.count)
        per_frame = int(np.clip(_FRAME_BYTES * self.count // max(self.size, 1), 1, BLOCKS_PER_FRAME))
        for first in range(start * per_frame, self.count, per_frame):
            frame = pa.concat_batches(self.read(order[first : first + per_frame].tolist()).to_batches())
            if seed is not None:
                frame = frame.take(np.random.default_rng([*seed, 1 + first]).permutation(len(frame)))
            yield frame


class MemoryBlocks(Blocks):
    def __init__(self, table: pa.Table, block_rows: int) -> None:
        self._table, self._block_rows = with_plain_types(table), block_rows
        self.count, self.size = -(-len(table) // block_rows), table.nbytes

    def read(self, blocks: Sequence[int]) -> pa.Table:
        return pa.concat_tables(self._table.slice(n * self._block_rows, self._block_rows) for n in blocks)


class SpilledBlocks(Blocks):
    """Blocks in a temporary file, which lasts as long as this object does in the process that made it."""

    def __init__(self, frames: Iterable[pa.RecordBatch], block_rows: int, folder: StrPath | None) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix=".textprep-rows-", suffix=".partial", dir=folder)
        weakref.finalize(self, _delete, self._path, os.getpid())
        self._offsets = array("q", [0])
        tables = (with_plain_types(pa.Table.from_batches([frame])) for frame in frames)
        try:
            with os.fdopen(descriptor, "wb") as file:
                for block in in_blocks(tables, block_rows):
                    sink = pa.BufferOutputStream()
                    with pa.ipc.new_stream(sink, block.schema) as writer:
                        writer.write_table(block)
                    self._offsets.append(self._offsets[-1] + file.write(sink.getvalue()))
        except OSError as error:
            raise TextprepError(
                f"Cannot keep the rows in {Path(self._path).parent}: {error.strerror}. "
                "Make room there, or set TMPDIR to a larger disk."
            ) from error
        self.count, self.size = len(self._offsets) - 1, self._offsets[-1]

    def read(self, blocks: Sequence[int]) -> pa.Table:
        # Read, not mapped: mapped pages would pile up in the process's memory.
        with pa.OSFile(self._path) as file:
            parts = [file.read_at(self._offsets[n + 1] - self._offsets[n], self._offsets[n]) for n in blocks]
        return pa.concat_tables(pa.ipc.open_stream(part).read_all() for part in parts)


class ParquetBlocks(Blocks):
    """The row groups of Parquet files."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._files, self._groups, self.size = {}, [], 0
        schemas = []
        for path in paths:
            with naming_damage(path), open_parquet(path) as file:
                groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
                check_rows(sum(group.num_rows for group in groups), file.metadata.num_rows)
                self._files[path] = file.metadata
                schemas.append(file.schema_arrow)
            self._groups += [(path, n, group.num_rows) for n, group in enumerate(groups) if group.num_rows]
            self.size += sum(group.total_byte_size for group in groups)
        self.count = len(self._groups)
        self.mixes_well = all(schema.equals(schemas[0]) for schema in schemas) and all(
            rows <= SMALL_ROW_GROUP for *_, rows in self._groups
        )

    def read(self, blocks: Sequence[int]) -> pa.Table:
        parts = []
        for path, number, rows in (self._groups[block] for block in blocks):
            with naming_damage(path), open_parquet(path, metadata=self._files[path]) as file:
                parts.append(file.read_row_group(number, use_threads=False))
                parts[-1].validate(full=True)
                check_rows(len(parts[-1]), rows)
        return with_plain_types(pa.concat_tables(parts))


def block_rows_for(frame_rows: int) -> int:
    return max(1, frame_rows // BLOCKS_PER_FRAME)


def store(
    frames: Iterable[pa.RecordBatch],
    *,
    frame_rows: int = FRAME_ROWS,
    spill: bool = True,
    folder: StrPath | None = None,
) -> Blocks:
    """Keep a stream of frames: in memory while it is small, else in a temporary file in `folder`."""
    remaining, held, size = iter(frames), [], 0
    for frame in remaining:
        if not isinstance(frame, pa.RecordBatch):
            raise TextprepError(f"Expected pyarrow record batches, got {type(frame).__name__}.")
        held.append(frame)
        size += frame.nbytes
        if spill and size > _MEMORY_BYTES:
            return SpilledBlocks(itertools.chain(held, remaining), block_rows_for(frame_rows), folder)
    return MemoryBlocks(pa.Table.from_batches(held) if held else pa.table({}), block_rows_for(frame_rows))


def in_blocks(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """The same rows, in tables of `rows` each. Only the last may have fewer."""
    rest = None
    for table in tables:
        table = table if rest is None else pa.concat_tables([rest, table])
        whole = len(table) - len(table) % rows
        yield from (table.slice(start, rows) for start in range(0, whole, rows))
        rest = table.slice(whole) if whole < len(table) else None
    if rest is not None:
        yield rest


def _delete(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker must leave the file to its parent.
        Path(path).unlink(missing_ok=True)
