"""Rows kept in small blocks that can be read in any order: the way to shuffle more than memory holds."""

import itertools
import os
import tempfile
import weakref
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa

from textprep.base.conversion import with_plain_types
from textprep.base.storage import StrPath
from textprep.errors import TextprepError
from textprep.frames.formats.columnar import check_rows, naming_damage, open_parquet
from textprep.frames.locations import AnyPath
from textprep.frames.options import FRAME_ROWS

# A frame is drawn from this many blocks, so it is well mixed even if the file is sorted by label.
BLOCKS_PER_FRAME = 64
# Parquet with row groups up to this size is shuffled in place.
SMALL_ROW_GROUP = 2048
_FRAME_BYTES = 256 * 2**20
_MEMORY_BYTES = 32 * 2**20
_END_OF_STREAM_BYTES = 8


class Blocks(ABC):
    count: int
    size: int  # In bytes.

    @abstractmethod
    def read(self, blocks: Sequence[int]) -> pa.Table: ...

    def frames(self, *, seed: Sequence[int] | None = None, start: int = 0) -> Iterator[pa.RecordBatch]:
        """Yield the frames of one pass, from frame `start`.

        A seed shuffles the blocks, and then the rows of each frame.
        """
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
        self.count, self.size = -(-len(table) // block_rows), self._table.nbytes

    def read(self, blocks: Sequence[int]) -> pa.Table:
        return pa.concat_tables(self._table.slice(n * self._block_rows, self._block_rows) for n in blocks)


class SpilledBlocks(Blocks):
    """Blocks in a temporary file, which lasts as long as this object does in the process that made it.

    The file holds Arrow IPC messages. A block is one message for each frame that it has rows of. Each needs
    a header (the schema and the dictionaries), which is written only when it differs from the one before.
    """

    def __init__(self, frames: Iterable[pa.RecordBatch], block_rows: int, folder: StrPath | None) -> None:
        parent = Path(folder or tempfile.gettempdir()).expanduser().absolute()
        self._parts = array("q")  # For each message: its header's offset and size, then its own.
        self._first_parts = array("q")  # For each block.
        try:
            descriptor, self._path = tempfile.mkstemp(prefix=".textprep-rows-", suffix=".partial", dir=parent)
            weakref.finalize(self, _delete, self._path, os.getpid())
            with os.fdopen(descriptor, "wb") as file:
                self._write(map(with_plain_types, frames), block_rows, file)
        except OSError as error:
            raise TextprepError(
                f"Cannot keep the rows in {parent}: {error.strerror}. "
                f"Make room there{'' if folder else ', or set TMPDIR to a larger disk'}."
            ) from error
        self.count = len(self._first_parts)
        self._first_parts.append(len(self._parts))

    def _write(self, frames: Iterable[pa.RecordBatch], block_rows: int, file: IO[bytes]) -> None:
        last_header, header_span, rows, self.size = b"", (0, 0), 0, 0
        for frame in filter(len, frames):
            sink, empty = pa.BufferOutputStream(), frame.take(pa.array([], pa.int64()))
            with pa.ipc.new_stream(sink, frame.schema) as writer:
                writer.write_batch(empty)
            header = sink.getvalue().to_pybytes()[:-_END_OF_STREAM_BYTES]
            # `size` counts each block as a stream of its own. The order of a shuffled pass depends on it.
            overhead = len(header) + _END_OF_STREAM_BYTES - empty.serialize().size
            if header != last_header:
                last_header, header_span = header, (file.tell(), file.write(header))
                self.size += overhead if rows % block_rows else 0
            while len(frame):
                if rows % block_rows == 0:
                    self._first_parts.append(len(self._parts))
                    self.size += overhead
                part = frame.slice(0, block_rows - rows % block_rows)
                self._parts.extend([*header_span, file.tell(), file.write(part.serialize())])
                self.size += self._parts[-1]
                frame, rows = frame.slice(len(part)), rows + len(part)

    def read(self, blocks: Sequence[int]) -> pa.Table:
        starts = (range(self._first_parts[n], self._first_parts[n + 1], 4) for n in blocks)
        parts = [self._parts[start : start + 4] for start in itertools.chain(*starts)]
        if not Path(self._path).exists():
            raise TextprepError(
                f"The graph's temporary file {self._path} is gone. The file lasts only as long as the graph "
                "that wrote it. Keep the original graph alive while a pickled copy runs, or build the "
                "graph again."
            )
        batches = []
        # Read, not mapped: mapped pages would pile up in the process's memory.
        with pa.OSFile(os.fsencode(self._path)) as file:
            for header, group in itertools.groupby(parts, key=lambda part: part[:2]):
                spans = [header, *(part[2:] for part in group)]
                stream = b"".join(file.read_at(size, offset) for offset, size in spans)
                batches += [batch for batch in pa.ipc.open_stream(stream) if len(batch)]
        return pa.Table.from_batches(batches)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # It never changes, and a copy must keep the file alive.


class ParquetBlocks(Blocks):
    """The row groups of Parquet files."""

    def __init__(self, paths: Sequence[AnyPath]) -> None:
        self._files, self._groups, self.size = {}, [], 0
        schemas = []
        for path in paths:
            if not isinstance(path, Path):  # It would be fetched in small pieces, or lack its partition.
                raise TextprepError(f"{path} is not a plain local file, so it cannot be shuffled in place.")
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
        size += with_plain_types(frame).nbytes  # Older pyarrow cannot measure views.
        if spill and size > _MEMORY_BYTES:
            return SpilledBlocks(itertools.chain(held, remaining), block_rows_for(frame_rows), folder)
    return MemoryBlocks(pa.Table.from_batches(held) if held else pa.table({}), block_rows_for(frame_rows))


def in_blocks(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Yield the same rows in tables of `rows` each. Only the last may have fewer."""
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
