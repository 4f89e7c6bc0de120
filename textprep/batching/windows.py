"""Batches from a stream of frames, planned one bounded window of rows at a time.

The order is a pure function of (seed, epoch, window). So every rank and worker works out the same plan
without communicating, and a small cursor is enough to continue from any step.
"""

import json
import logging
import operator
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from textprep.base.conversion import is_from
from textprep.base.storage import is_table
from textprep.batching.lengths import too_long
from textprep.batching.options import Options
from textprep.batching.plan import BatchPlan, plan_batches
from textprep.batching.streams import as_frame, joined
from textprep.errors import TextprepError

logger = logging.getLogger(__name__)

WINDOW_ROWS = 131072
# Long documents end a window early, well before a column outgrows 32-bit offsets.
_WINDOW_BYTES = 2**29
# After a costly stage, windows start at this size and double, so that the first batch comes early.
_FIRST_WINDOW_ROWS = 4096
_METADATA_KEY = b"textprep.batch"
_OTHER_GRAPH = (
    "This cursor belongs to other batches, so going on from it would lose some rows and repeat others. Use "
    "the same rows, seeds, batch size and number of ranks as before, and put random steps in map_random. Or "
    "begin the next epoch with set_epoch."
)


class Cursor(NamedTuple):
    """A position in a pass over a graph, to which `seek` can return.

    Each batch carries the position after it as `batch.cursor`. A cursor is seven integers, so it can be
    stored as JSON. A step is one batch for each rank, and a window is the rows that `batch_frames` plans at
    once.

    Args:
        epoch: The epoch, counted from 0.
        step: The number of steps done in this epoch.
        window: The index of the current window in this epoch.
        frame: The index of the frame in which the window starts.
        row: The index of the row in that frame at which the window starts.
        window_step: The number of steps done in this window.
        check: A checksum of the window's plan and the graph's seeds, by which another graph refuses the
            cursor. It is 0 at the start of an epoch, and in the cursors of earlier releases.
    """

    epoch: int = 0
    step: int = 0
    window: int = 0
    frame: int = 0
    row: int = 0
    window_step: int = 0
    check: int = 0

    @classmethod
    def checked(cls, numbers: Any) -> Self:
        """Make a cursor from stored numbers, and refuse numbers that cannot be a position.

        Args:
            numbers: The cursor's fields in order, each a whole number of at least 0.
        """
        try:
            cursor = cls(*map(operator.index, numbers))
            if min(cursor) >= 0:
                return cursor
        except TypeError:
            pass
        raise TextprepError(
            "An epoch must be a whole number of at least 0, and a batch's cursor must be seven such numbers. "
            f"Got {numbers!r:.80}."
        )

    @property
    def is_old(self) -> bool:
        """Whether an earlier release began the pass that this cursor is in."""
        return self.step > 0 and not self.check


class Stamp(NamedTuple):
    """A batch's position and shape. It travels in the schema's metadata, through maps and workers."""

    cursor: Cursor  # The position after this batch.
    step_rows: int  # Rows in this step, over all ranks.
    pad_rows: int | None
    widths: dict[str, int]

    @classmethod
    def of(cls, frame: pa.RecordBatch) -> Self | None:
        stored = (frame.schema.metadata or {}).get(_METADATA_KEY)
        if stored is None:
            return None
        cursor, *rest = json.loads(stored)
        return cls(Cursor(*cursor), *rest)

    def on(self, frame: pa.RecordBatch) -> pa.RecordBatch:
        metadata = frame.schema.metadata or {}
        return frame.replace_schema_metadata({**metadata, _METADATA_KEY: json.dumps(self)})


def restamped(result: Any, batch: Any) -> Any:
    """Give a step's result the stamp of the batch that it was made from, if the step built a new table."""
    if not (isinstance(batch, pa.RecordBatch) and _is_stamped(batch) and is_table(result)):
        return result
    if isinstance(result, Mapping) and any(is_from("torch", "Tensor", value) for value in result.values()):
        return result
    result = as_frame(result) if len(batch) else _typed_like(as_frame(result), batch)
    if _is_stamped(result) or not (stamp := Stamp.of(batch)):
        return result
    is_whole_step = stamp.step_rows == len(batch)
    return stamp._replace(step_rows=len(result) if is_whole_step else stamp.step_rows).on(result)


def _typed_like(result: pa.RecordBatch, batch: pa.RecordBatch) -> pa.RecordBatch:
    """Give an empty batch's columns their types again, which Arrow cannot infer from empty lists."""
    for position, field in enumerate(result.schema):
        if pa.types.is_null(field.type) and field.name in batch.schema.names and not len(result):
            result = result.set_column(position, field.name, batch[field.name])
    return result


def _is_stamped(frame: pa.RecordBatch) -> bool:
    return _METADATA_KEY in (frame.schema.metadata or {})


class Step(NamedTuple):
    """One step's batches, not yet copied out of their window."""

    window: pa.RecordBatch
    plan: BatchPlan
    batches: range
    cursor: Cursor
    batching: "Batching"

    def rows(self, rank: int) -> np.ndarray:
        return self.plan[self.batches[rank]]

    def all_rows(self) -> np.ndarray:
        return np.concatenate([self.plan[number] for number in self.batches])

    def stamp(self, rank: int) -> Stamp:
        pad_rows, widths = self.plan.shapes[self.batches[rank]]
        step_rows = sum(map(len, self.plan[self.batches.start : self.batches.stop]))
        named_widths = dict(zip(self.batching.columns, widths, strict=True))
        return Stamp(self.cursor, step_rows, pad_rows if self.batching.options.static else None, named_widths)

    def batch(self, rank: int) -> pa.RecordBatch:
        return self.stamp(rank).on(self.window.take(self.rows(rank)))


@dataclass(frozen=True)
class Batching:
    options: Options
    columns: Sequence[str]  # The list columns whose lengths count.
    seed: int | None
    window_rows: int
    starts_small: bool = False  # Whether the first windows are smaller than `window_rows`.
    earlier_settings: str = ""  # Those of the stages that decide the order of the frames.
    counted_length: int | None = None  # A longer row is planned as if it had this length.

    def steps(self, frames: Iterable[pa.RecordBatch], start: Cursor, *, report: bool) -> Iterator[Step]:
        """Yield the steps after `start`, given the frames from `start.frame` on."""
        done, skip = start.step, start.window_step
        windows = self._windows(self._within_limits(frames, report), start)
        for number, (window, frame, row) in enumerate(windows, start.window):
            seed = None if self.seed is None else (self.seed, start.epoch, number)
            plan = plan_batches(self._lengths(window), **{**asdict(self.options), "seed": seed})
            replicas = self.options.replicas
            check = 0 if start.is_old else self._checksum(plan)
            if skip and (check != start.check or skip > len(plan) // replicas):
                raise TextprepError(_OTHER_GRAPH)
            for step in range(skip, len(plan) // replicas):
                done += 1
                cursor = Cursor(start.epoch, done, number, frame, row, step + 1, check)
                yield Step(window, plan, range(step * replicas, (step + 1) * replicas), cursor, self)
            skip = 0
        if skip:
            raise TextprepError(_OTHER_GRAPH)

    def _checksum(self, plan: BatchPlan) -> int:
        """Sum up which rows each step has. How the ranks divide a step does not matter to a cursor."""
        step_rows = np.reshape([len(batch) for batch in plan], (-1, self.options.replicas)).sum(axis=1)
        check = zlib.crc32(f"{self.seed} {self.earlier_settings}".encode())
        return zlib.crc32(np.concatenate([step_rows, *plan]).astype("<i8").data, check) or 1

    def _windows(
        self, frames: Iterable[pa.RecordBatch], start: Cursor
    ) -> Iterator[tuple[pa.RecordBatch, int, int]]:
        """Yield each window, with the frame and row at which it starts."""
        sizes = map(self._window_size, count(start.window))
        size = next(sizes)
        held: list[pa.RecordBatch] = []
        origin, row, rows, memory = (start.frame, start.row), start.row, 0, 0
        for number, frame in enumerate(frames, start.frame):
            while row < len(frame):
                origin = origin if held else (number, row)
                held.append(frame.slice(row, size - rows))
                rows, row, memory = rows + len(held[-1]), row + len(held[-1]), memory + held[-1].nbytes
                if rows == size or memory > _WINDOW_BYTES:
                    window, held, rows, memory, size = joined(held), [], 0, 0, next(sizes)
                    yield window, *origin
            row = 0
        if held:
            yield joined(held), *origin

    def _window_size(self, number: int) -> int:
        """Return the most rows in this window of an epoch.

        Without `max_tokens` this is a whole number of steps, so that only an epoch's last step is short.
        """
        step_rows = self.options.capacity(1) if self.options.max_tokens is None else 1
        shares = self.options.replicas if self.options.budget == "device" else 1
        step_rows *= shares
        rows = self.window_rows
        if self.starts_small:
            # Under a large budget, even the first window has a few full steps of rows with 16 tokens.
            first = max(_FIRST_WINDOW_ROWS, (self.options.max_tokens or 0) * shares // 4)
            rows = min(rows, first << min(number, 32))
        return max(step_rows, rows - rows % step_rows)

    def _within_limits(self, frames: Iterable[pa.RecordBatch], report: bool) -> Iterator[pa.RecordBatch]:
        dropped = 0
        for frame in map(as_frame, frames):
            if self.options.max_length is not None:
                over = too_long(self._lengths(frame), self.options.max_length)
                frame, dropped = frame.filter(~over), dropped + int(over.sum())
            yield frame
        if dropped and report:
            logger.warning("Dropped %d rows longer than max_length=%s.", dropped, self.options.max_length)

    def _lengths(self, frame: pa.RecordBatch) -> dict[str, np.ndarray]:
        lengths = {}
        for name in self.columns:
            if name in frame.schema.names and hasattr(frame[name], "value_lengths"):
                lengths[name] = (
                    frame[name].value_lengths().fill_null(0).to_numpy().clip(0, self.counted_length)
                )
            elif self.options.plans_by_length or self.options.static:
                raise TextprepError(
                    f"Batching by length needs a list column {name!r}, but the columns are "
                    f"{frame.schema.names}. Add that column before batching, or name another column with "
                    "`by`."
                )
            else:  # Plain batches of rows need no lengths.
                lengths[name] = np.zeros(len(frame), np.int64)
        return lengths
