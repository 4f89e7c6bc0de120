"""Workers, ranks and resumed passes each plan the batches anew, so they must all see the same rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from textprep.base.conversion import with_plain_types
from textprep.batching.windows import Batching, checked_frames
from textprep.errors import TextprepError

SAMPLE_ROWS = 4096


class RandomRowsError(TextprepError):
    """The error for two runs of the same stages that would be planned differently."""


def first_frames(frames: Iterator[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Take enough frames from the start of a stream for a random step to show."""
    taken, rows = [], 0
    for frame in checked_frames(frames):
        taken.append(frame)
        if (rows := rows + len(frame)) >= SAMPLE_ROWS:
            break
    return taken


def check_same_rows(first: list[pa.RecordBatch], second: list[pa.RecordBatch], batching: Batching) -> None:
    """Refuse two runs of the same stages that would be planned differently.

    They may differ in their cells, as with masked tokens, but not in their plan.
    """
    same_sizes = list(map(len, first)) == list(map(len, second))
    if not same_sizes or not all(_same_rows(*pair, batching) for pair in zip(first, second, strict=True)):
        raise RandomRowsError(
            "The stages before batch_frames gave different rows or lengths when they were run again, so "
            "workers, ranks or a resumed pass would lose some rows and repeat others. Put random steps "
            "after batch_frames, or seed them from each row's content."
        )


def _same_rows(first: pa.RecordBatch, second: pa.RecordBatch, batching: Batching) -> bool:
    keys, again = _keys(first), _keys(second)
    changed = {name for name, key in keys.items() if name not in again or not key.equals(again[name])}
    if not changed:
        return True
    # A cache may lie before the step that makes the lengths, and then any column may decide them.
    deciding = batching.columns if keys.keys() >= set(batching.columns) else keys
    if batching.options.plans_by_length and changed.intersection(deciding):
        return False
    # Rows that moved would have changed every column that is not constant.
    unchanged = (key for name, key in keys.items() if name not in changed)
    return len(first) == 1 or any(not key[1:].equals(key[:-1]) for key in unchanged)


def _keys(frame: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return what tells the rows apart in each column: a list's length, or else the cell."""
    keys = {}
    for name, column in zip(frame.schema.names, with_plain_types(frame, decode=True).columns, strict=True):
        if hasattr(column, "value_lengths"):
            column = column.value_lengths()
        elif pa.types.is_floating(column.type):
            column = pa.array(np.nan_to_num(column))  # NaN does not equal itself.
        keys[name] = column
    return keys
