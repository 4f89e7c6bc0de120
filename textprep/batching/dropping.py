"""Refuses a step that drops rows of a shuffled stream by their position.

Shuffling gives a step other frames in each epoch. So the rows that such a step holds out, as for a dev set,
would come back. The check runs the step once more, on one frame in another order.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.base.storage import is_table
from textprep.batching.determinism import row_keys
from textprep.batching.streams import as_frame
from textprep.errors import TextprepError


class DropCheck:
    """Checks a step on the first frame of which it drops some rows, and never again once it has passed."""

    def __init__(self, step: Callable[[Any], Any]) -> None:
        self._step, self._has_passed = step, False

    def results(self, pairs: Iterable[tuple[Any, Any]]) -> Iterator[Any]:
        """Yield the result of each pair of a frame and the step's result for it."""
        for frame, result in pairs:
            if not self._has_passed and isinstance(frame, pa.RecordBatch) and is_table(result):
                kept = as_frame(result)
                if 0 < len(kept) < len(frame):
                    _check(self._step, frame, kept)
                    self._has_passed = True
            yield result


def _check(step: Callable[[Any], Any], frame: pa.RecordBatch, kept: pa.RecordBatch) -> None:
    # The rows move along one cycle, so no choice of positions holds the same rows as before.
    cycle = np.random.default_rng(0).permutation(len(frame))
    again = as_frame(step(frame.take(np.roll(cycle, 1)[np.argsort(cycle)])))
    if not _same_in_any_order(kept, again):
        raise TextprepError(
            "A step drops rows by their position or by chance, and shuffling or mixing gives it other "
            "frames in each epoch, so the dropped rows would come back. Hold rows out with split_rows. Put "
            "random steps in map_random, and a step that depends on the order of the rows before "
            ".cache_frames()."
        )


def _same_in_any_order(first: pa.RecordBatch, second: pa.RecordBatch) -> bool:
    """Tell whether two frames seem to hold the same rows.

    One of the columns that best tell the rows apart must agree. The others may not, as when a step keeps the
    first of two rows with the same text.
    """
    keys, again = row_keys(first), row_keys(second)
    if all(hasattr(column, "value_lengths") for column in first.columns):
        # The step may have packed the rows instead of dropping any.
        return all(pc.sum(keys[name]) == pc.sum(again[name]) for name in keys)
    if len(first) != len(second):
        return False
    flat = [name for name, key in keys.items() if key.type.num_fields == 0 and key.null_count < len(key)]
    distinct = {name: pc.count_distinct(keys[name]).as_py() for name in flat}
    telling = [name for name in flat if 2 * distinct[name] >= max(distinct.values())]
    return not telling or any(keys[name].sort().equals(again[name].sort()) for name in telling)
