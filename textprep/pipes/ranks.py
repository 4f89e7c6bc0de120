"""How the ranks of `torch.distributed` talk to each other about a pass."""

from functools import lru_cache, partial
from typing import Any

import torch.distributed as dist
from torch.utils.data import get_worker_info

from textprep.batching.passes import OTHER_FRAMES, Ranks
from textprep.errors import TextprepError


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def all_ranks(purpose: str) -> Ranks | None:
    """Return the ranks, or None if there is only one or a DataLoader's worker cannot reach the others."""
    if world_size() == 1 or get_worker_info() is not None:
        return None
    return Ranks(dist.get_rank(), world_size(), partial(_gather, purpose))


def _gather(purpose: str, tag: Any, value: Any) -> list[Any]:
    messages: list[Any] = [None] * world_size()
    try:
        dist.all_gather_object(messages, ((purpose, tag), value), _own_group(dist.group.WORLD))
    except RuntimeError as error:
        raise TextprepError(f"Another rank has died, or has stopped reading the graph: {error}") from error
    if any(theirs != (purpose, tag) for theirs, _ in messages):
        raise TextprepError(OTHER_FRAMES)
    return [value for _, value in messages]


@lru_cache(maxsize=1)
def _own_group(world: object) -> Any:
    """Make a group for this world, which keeps frames off the GPU and apart from the model's gradients."""
    return dist.new_group(backend="gloo")
