"""Draws rows from several streams of frames by weight.

Time is counted in rows of the mix. By the time `t`, a source with the share `s` has given `t * s` rows,
rounded. So every stretch of an epoch has the same proportions, and only the order within it is random.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import count

import numpy as np
import pyarrow as pa

from textprep.batching.streams import as_frame, joined
from textprep.errors import TextprepError, listed

# A frame of the mix waits for all its rows, which may come from a slow step.
_FRAME_ROWS = 4096

Laps = Callable[[int], Iterable[pa.RecordBatch]]  # Gives a source's frames, for the lap of that number.


def shares_of(weights: Sequence[float], rows: int | None) -> list[Fraction]:
    """Scale weights so that they sum to 1. With `rows`, each share is a whole number of those rows."""
    exact = [Fraction(float(weight)) for weight in weights]
    shares = [weight / sum(exact) for weight in exact]
    if rows is None:
        return shares
    counts = [math.floor(share * rows) for share in shares]
    by_remainder = sorted(range(len(shares)), key=lambda number: counts[number] - shares[number] * rows)
    for number in by_remainder[: rows - sum(counts)]:
        counts[number] += 1
    return [Fraction(part, rows) for part in counts]


def frames_in(rows: int) -> int:
    """Return the number of frames in an epoch of so many rows."""
    return -(-rows // _FRAME_ROWS)


def mixed(
    sources: Sequence[Laps], shares: Sequence[Fraction], rows: int | None, seed: Sequence[int]
) -> Iterator[pa.RecordBatch]:
    """Yield an epoch of `rows` rows, or else the shortest one in which each source gives all its rows."""
    readers = [_Reader(*source) for source in zip(count(), sources, shares) if source[-1]]
    end: Fraction | int | None = rows
    for number in count(1):
        time = number * _FRAME_ROWS
        if end is None:
            ends = [reader.end_before(time) for reader in readers]
            end = None if None in ends else max(filter(None, ends))
        rng = np.random.default_rng([*seed, number])
        parts, times = [], []
        for reader in readers:
            given = reader.given
            parts.append(reader.take_until(time if end is None else min(time, end)))
            times.append((np.arange(given, reader.given) + rng.random(len(parts[-1]))) / float(reader.share))
        yield _united(parts).take(np.argsort(np.concatenate(times)))
        if end is not None and end <= time:
            return


class _Reader:
    """The rows of one source, which starts again whenever it runs out."""

    def __init__(self, number: int, laps: Laps, share: Fraction) -> None:
        self.share = share
        self.given = 0
        self._number, self._laps = number, laps
        self._lap, self._frames = 0, iter(laps(0))
        self._held: list[pa.RecordBatch] = []
        self._read = self._read_before_lap = 0
        self._size: int | None = None  # The rows of the first lap, once it has ended.

    def end_before(self, time: int) -> Fraction | None:
        """Return the time at which the first lap ends, or None if it has rows left at `time`."""
        while self._size is None and self._read <= self._due(time):
            self._read_frame()
        return None if self._size is None else self._size / self.share

    def take_until(self, time: Fraction | int) -> pa.RecordBatch:
        due = self._due(time)
        while self._read < max(due, 1):  # Even a part without rows needs the source's columns.
            if not self._read_frame():
                self._lap += 1
                self._frames, self._read_before_lap = iter(self._laps(self._lap)), self._read
        held = self._held[0] if len(self._held) == 1 else joined(self._held)
        rows, self.given = due - self.given, due
        self._held = [held[rows:]]
        return held[:rows]

    def _due(self, time: Fraction | int) -> int:
        return math.floor(time * self.share + Fraction(1, 2))

    def _read_frame(self) -> bool:
        """Read the next frame of this lap, and tell whether there was one."""
        frame = next(self._frames, None)
        if frame is None:
            if self._read == self._read_before_lap:
                raise TextprepError(f"Source {self._number + 1} of mix has no rows. Leave it out.")
            self._size = self._size or self._read
        elif len(frame := as_frame(frame)):
            self._held.append(frame)
            self._read += len(frame)
        return frame is not None


def _united(parts: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Join rows whose columns may differ in their order, or in the width of their types."""
    names = parts[0].schema.names
    for part in parts:
        if set(part.schema.names) != set(names):
            raise TextprepError(
                f"The sources of mix need the same columns, but one has {listed(names)} and another has "
                f"{listed(part.schema.names)}. Select or rename the columns in a .map before mix."
            )
    try:
        return as_frame(pa.concat_tables(map(pa.table, parts), promote_options="permissive"))
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise TextprepError(
            f"The sources of mix need the same types: {error!s:.300}. Cast the column in a .map before mix."
        ) from error
