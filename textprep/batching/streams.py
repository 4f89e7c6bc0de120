"""Streams of frames: from tables of any kind, from a pyarrow dataset, and shuffled on the way."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.base.conversion import as_table, with_plain_types
from textprep.base.storage import is_table
from textprep.errors import TextprepError

HELD_BYTES = 2**28  # A stage that holds rows stops at this size, however few they are.
_OPEN_FILES = 8


def as_frame(table: Any) -> pa.RecordBatch:
    """Return a table of any kind as one record batch."""
    if isinstance(table, pa.RecordBatch):
        return table
    if not is_table(table):
        raise TextprepError(
            f"Expected tables or pyarrow record batches, got {type(table).__name__}. "
            "End the function that you map with: return textprep.assign(frame, ...)."
        )
    table = as_table(table)
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


def joined(frames: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    try:
        return with_plain_types(pa.concat_batches(frames))
    except pa.ArrowInvalid as error:
        raise TextprepError(
            "The frames before batch_frames need the same columns and types. "
            f"Give new columns a type, as in pa.array(values, pa.int64()). {str(error)[:400]}"
        ) from error


def cut(tables: Iterable[Any], rows: int) -> Iterator[pa.RecordBatch]:
    """Cut each table into equal frames of at most `rows` rows. An empty table gives no frame."""
    for frame in map(with_plain_types, map(as_frame, tables)):
        parts = -(-len(frame) // rows)
        for part in range(parts):
            yield frame[len(frame) * part // parts : len(frame) * (part + 1) // parts]


def shuffled(frames: Iterable[pa.RecordBatch], seed: Sequence[int], window: int) -> Iterator[pa.RecordBatch]:
    """Shuffle the rows within each run of frames that holds `window` rows. The frames keep their sizes."""
    frames = iter(frames)
    for number in count(1):
        sizes, held, memory = [0], [], 0
        for frame in frames:
            held.append(frame)
            sizes.append(sizes[-1] + len(frame))
            memory += frame.nbytes
            if sizes[-1] >= window or memory > HELD_BYTES:
                break
        if not held:
            return
        rows = joined(held)
        held.clear()
        order = np.random.default_rng([*seed, number]).permutation(len(rows))
        yield from map(rows.take, np.split(order, sizes[1:-1]))


def dataset_frames(dataset: Any, frame_rows: int, seed: Sequence[int] | None) -> Iterator[pa.RecordBatch]:
    """Stream a pyarrow dataset. With a seed, its files come in a random order, and a few take turns."""
    # With threads, Arrow reads far ahead of a slow consumer.
    options = {"batch_size": frame_rows, "batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}
    try:
        files = [] if seed is None else list(dataset.get_fragments())
    except ValueError:  # A filtered dataset does not tell its files.
        files = []
    if not files:
        yield from dataset.to_batches(**options)
        return
    order = np.random.default_rng(seed).permutation(len(files))
    unopened = (iter(files[number].to_batches(schema=dataset.schema, **options)) for number in order)
    turns = deque(islice(unopened, _OPEN_FILES))
    while turns:
        frames = turns.popleft()
        if (frame := next(frames, None)) is None:
            turns.extend(islice(unopened, 1))
        else:
            turns.append(frames)
            yield frame
