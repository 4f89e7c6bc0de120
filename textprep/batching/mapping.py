"""Runs a step on a stream of frames in order: in this process, in a pool, or divided among the ranks."""

import traceback
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from textprep.base.pools import ProcessPool
from textprep.batching.passes import Ranks
from textprep.batching.streams import HELD_BYTES
from textprep.batching.windows import restamped
from textprep.errors import TextprepError

# A slow step gets frames of this size. At 1 ms a row, a worker then has a result every second.
PIECE_ROWS = 1024

Position = tuple[int, ...]
Task = tuple[Any, Position]  # A frame or a batch, and where it stands in the pass.


@dataclass(frozen=True)
class Call:
    """A user's function, which with a seed also gets a generator that depends only on the position."""

    function: Callable[..., Any]
    seed: int | None

    def __call__(self, frame: Any, position: Position) -> Any:
        if self.seed is None:
            return restamped(self.function(frame), frame)
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=position))
        return restamped(self.function(frame, rng), frame)


def mapped(
    call: Call, tasks: Iterable[Task], *, workers: int, rows_ahead: int = 0, ranks: Ranks | None = None
) -> Iterator[tuple[Any, Any]]:
    """Yield each task's frame with its result, in order.

    The tasks go in rounds, with one task for each rank. A pool first works only a few rounds ahead, so that
    the first results come early. It gains a round with each result, until it is `rows_ahead` rows ahead.
    """
    rank, size = (ranks.rank, ranks.size) if ranks else (0, 1)
    tasks = iter(tasks)
    waiting = deque[tuple[list[Task], Callable[[], Any]]]()
    done, pool = 0, None
    with ExitStack() as stack:
        while round_ := list(islice(tasks, size)):
            if rank >= len(round_):
                waiting.append((round_, _nothing))
            elif workers == 1:
                waiting.append((round_, partial(call, *round_[rank])))
            else:
                pool = pool or stack.enter_context(closing(ProcessPool(call, workers)))
                waiting.append((round_, pool.submit(*round_[rank]).result))
            ahead = 0 if workers == 1 else 2 * workers + min(done, _rounds_in(rows_ahead, round_))
            if len(waiting) > ahead:
                yield from _results(*waiting.popleft(), ranks)
                done += 1
        while waiting:
            yield from _results(*waiting.popleft(), ranks)
    if ranks:
        ranks.gather("the end of the frames", None)  # Else a rank with more frames would wait for ever.


def _rounds_in(rows: int, round_: list[Task]) -> int:
    """Return how many rounds like this one hold so many rows, or fewer if those would take much memory."""
    if not rows:
        return 0
    frame, _ = round_[0]
    return min(rows // PIECE_ROWS, HELD_BYTES // max(frame.nbytes, 1)) // len(round_)


def _results(round_: list[Task], own_result: Callable[[], Any], ranks: Ranks | None) -> list[tuple[Any, Any]]:
    if not ranks:
        return [(round_[0][0], own_result())]
    tag = [(position, _sample(frame)) for frame, position in round_]
    try:
        result = own_result()
    except Exception:
        ranks.gather(tag, (None, traceback.format_exc()))
        raise
    outcomes = ranks.gather(tag, (result, None))[: len(round_)]
    for rank, (_, failure) in enumerate(outcomes):
        if failure:
            raise TextprepError(f"The step failed on rank {rank}:\n{failure}")
    return [(frame, result) for (frame, _), (result, _) in zip(round_, outcomes, strict=True)]


def _sample(frame: Any) -> tuple[int, int]:
    """Return numbers that differ where ranks have other rows in a frame, or the same in another order."""
    return len(frame), zlib.crc32(ascii([frame[:2].to_pylist(), frame[-2:].to_pylist()]).encode())


def _nothing() -> None:
    """Stand for the task of a rank that the last round does not reach."""
