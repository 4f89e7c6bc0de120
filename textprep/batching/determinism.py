"""Workers and ranks each plan the batches anew, so they must all see the same rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from textprep.base.conversion import with_plain_types
from textprep.batching.passes import OTHER_FRAMES, Ranks
from textprep.batching.streams import as_frame
from textprep.batching.windows import Batching, Step
from textprep.errors import TextprepError

SAMPLE_ROWS = 4096
_COMPARED_ROWS = 256  # Of each window, between ranks.


def first_frames(frames: Iterator[pa.RecordBatch], *, is_costly: bool = False) -> list[pa.RecordBatch]:
    """Take enough frames from the start of a stream for a random step to show, or one if they are costly."""
    taken, rows = [], 0
    for frame in map(as_frame, frames):
        taken.append(frame)
        if (rows := rows + len(frame)) >= (1 if is_costly else SAMPLE_ROWS):
            break
    return taken


def check_same_rows(first: list[pa.RecordBatch], second: list[pa.RecordBatch], batching: Batching) -> None:
    """Refuse two runs of the same stages that would be planned differently."""
    same_sizes = list(map(len, first)) == list(map(len, second))
    if not same_sizes or not all(same_rows(*pair, batching) for pair in zip(first, second, strict=True)):
        raise TextprepError(
            "The stages before batch_frames gave different rows or lengths when they were run again, so "
            "workers or ranks would lose some rows and repeat others. Put random steps in map_random."
        )


def steps_of_all_ranks(steps: Iterator[Step], ranks: Ranks) -> Iterator[Step]:
    """Yield the steps, and refuse a window that is not the same on every rank."""
    window = None
    for step in steps:
        if step.window is not window:
            window = step.window
            samples = ranks.gather(step.cursor, pa.concat_batches([window[:_COMPARED_ROWS]]))
            if not all(same_rows(samples[0], sample, step.batching) for sample in samples):
                raise TextprepError(OTHER_FRAMES)
        yield step
    ranks.gather("the end of the steps", None)


def same_rows(first: pa.RecordBatch, second: pa.RecordBatch, batching: Batching) -> bool:
    """Tell whether two frames would be planned alike. Their cells may differ, as with masked tokens."""
    keys, again = row_keys(first), row_keys(second)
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


def row_keys(frame: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return what tells the rows apart in each column: a list's length, or else the cell."""
    keys = {}
    for name, column in zip(frame.schema.names, with_plain_types(frame, decode=True).columns, strict=True):
        if hasattr(column, "value_lengths"):
            column = column.value_lengths()
        elif pa.types.is_floating(column.type):
            column = pa.array(np.nan_to_num(column))  # NaN does not equal itself.
        keys[name] = column
    return keys
