"""Finds a graph's stages, and refuses the graphs and loaders that would lose or repeat rows."""

import sys
import traceback
from collections import deque
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch.utils.data import IterDataPipe, MapDataPipe, get_worker_info

from textprep.errors import TextprepError

# Classes go by name here, as on the call stack.
SHARDING_FILTER = "ShardingFilterIterDataPipe"
SHUFFLER = "ShufflerIterDataPipe"
_ACCELERATE = {"DataLoaderDispatcher", "IterableDatasetShard"}
_NEVER_SHARDING = {
    "FrameSource",
    "CacheFrames",
    "MapperIterDataPipe",
    "MapFrames",
    "MapRandom",
    "Mix",
    "SplitSide",
    "ToTensors",
    "_IterDataPipeSerializationWrapper",
}


def stages(pipe: Any, *, stop_at: type | tuple[type, ...] = ()) -> Iterator[Any]:
    """Yield `pipe` and the stages before it, as far as the first `stop_at` on each path.

    torch's `traverse_dps` sets hooks on every DataPipe and changes dill, which disturbs other threads.
    """
    waiting, seen = [pipe], set()
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        if isinstance(value, IterDataPipe | MapDataPipe):
            seen.add(id(value))
            yield value
            waiting += [] if isinstance(value, stop_at) else vars(value).values()
        elif isinstance(value, list | tuple | dict | deque):
            seen.add(id(value))
            waiting += value.values() if isinstance(value, dict) else value


def nearest(pipe: Any, kind: type) -> list[Any]:
    return [stage for stage in stages(pipe, stop_at=kind) if isinstance(stage, kind)]


def consumers() -> set[str]:
    """Return the names of the classes whose methods are running.

    A stage has no other way to learn what reads from it.
    """
    return {frame.f_code.co_qualname.partition(".")[0] for frame in running_frames()}


def workers_are_coming() -> bool:
    """Tell whether a DataLoader is about to copy the graph to its workers."""
    return any(name.endswith("MultiProcessingDataLoaderIter") for name in consumers())


def worker_share() -> tuple[int, int]:
    """Return this DataLoader worker's number and how many workers there are, or (0, 1) outside a worker."""
    info = get_worker_info()
    return (info.id, info.num_workers) if info else (0, 1)


def refuse_accelerate() -> None:
    if consumers() & _ACCELERATE:
        raise TextprepError(
            "batch_frames has already divided the batches among the ranks. accelerate would divide them "
            "again, and rows would be lost. Leave the DataLoader out of accelerator.prepare, as "
            "docs/guides/use-other-libraries.md shows."
        )


def refuse_repeats_in_workers() -> None:
    info = get_worker_info()
    kinds = {type(stage).__name__ for stage in stages(info.dataset)} if info and info.num_workers > 1 else ()
    if kinds and _NEVER_SHARDING.issuperset(kinds):
        raise TextprepError(
            "Each worker would deliver every row. Add batch_frames to the graph, or use num_workers=0."
        )


def running_frames() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
