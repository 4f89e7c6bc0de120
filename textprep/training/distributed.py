"""The processes that torchrun started, which talk through torch.distributed."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from textprep.errors import TextprepError
from textprep.training.ranks import Ranks

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedRanks(Ranks):
    host_group: Any = None  # On gloo, so that agreeing never waits for a GPU.

    def sum(self, *values: float) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(totals, group=self.host_group)
        return totals.tolist()

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value, group=self.host_group)
        return values

    def on_main(self, action: Callable[[], T]) -> T:
        outcome: Any = None
        if self.is_main:
            try:
                outcome = action()
            except TextprepError as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, TextprepError):
            raise outcome
        return outcome

    def share(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        layout = self.on_main(
            lambda: {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
        )
        if not self.is_main:
            tensors = {name: torch.empty(shape, dtype=dtype) for name, (shape, dtype) in layout.items()}
        for tensor in tensors.values():
            dist.broadcast(tensor, 0, group=self.host_group)
        return tensors


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """Join the other ranks, if there are any. A process group that the caller made is not destroyed."""
    callers = dist.is_available() and dist.is_initialized()
    if not callers and (int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ):
        yield Ranks()
        return
    if not callers:
        # Windows has no NCCL. Without a device here, NCCL starts at its first use, after the check below.
        dist.init_process_group("nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo")
    # The others wait on this while rank 0 predicts a test file. A crashed rank is still noticed at once.
    host_group = dist.new_group(backend="gloo", timeout=timedelta(days=1))
    count = dist.get_world_size()
    ranks = DistributedRanks(dist.get_rank(), count, host_group) if count > 1 else Ranks()
    if not callers:
        _check_gpus_are_distinct(device, ranks)
    yield ranks
    # Not after an error: taking the group down could then wait on a rank that has died.
    if not callers:
        dist.destroy_process_group()


def _check_gpus_are_distinct(device: torch.device, ranks: Ranks) -> None:
    """Refuse ranks that share a GPU. Its number does not tell, because each rank may see other GPUs."""
    own = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
    gpus = list(filter(None, ranks.gather(own)))
    if len(set(gpus)) < len(gpus):
        raise TextprepError(
            "Several ranks would use the same GPU. Leave out --device, and each rank gets a GPU of its own. "
            "To choose which GPUs they get, set CUDA_VISIBLE_DEVICES."
        )
