"""What a stage must know to give the frames of one pass. Its frames are a pure function of that."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from textprep.batching.windows import WINDOW_ROWS

OTHER_FRAMES = (
    "The ranks are not reading the same frames. Give every rank the same rows and the same epoch, put random "
    "steps in map_random, and call len() on every rank or on none. If each rank reads rows of its own, give "
    "batch_frames rank=0 and replicas=1."
)


class Ranks(NamedTuple):
    """The processes that make the same pass at the same time, and so can talk to each other."""

    rank: int
    size: int
    # Takes a tag that every rank must give alike, and this rank's value. Returns the value of each rank.
    gather: Callable[[Any, Any], list[Any]]


@dataclass(frozen=True)
class Pass:
    epoch: int = 0
    seed: tuple[int, ...] | None = None  # It decides the order of the rows. None keeps the input's order.
    first: int = 0  # The index of the first frame that is wanted.
    branch: tuple[int, ...] = ()  # For each `mix` that reads this stage: the source's index and its lap.
    window: int = WINDOW_ROWS  # The most rows that a stage should hold.
    ranks: Ranks | None = None
    is_sample: bool = False  # Whether only the first frames will be read, so that no stage should work ahead.
    is_old: bool = False  # Whether an earlier release began this pass.
