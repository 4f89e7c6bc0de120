"""Set torch up for a run, and leave the process as it was afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from textprep.base.locks import torch_state
from textprep.config.settings import FitSettings
from textprep.model.devices import Hardware
from textprep.model.heap import reusing_freed_memory
from textprep.training.distributed import joined, local_rank
from textprep.training.ranks import Ranks

_MEMORY_ADVICE = (
    "Halve --batch-size (or --max-tokens) and double --accumulation-steps. That trains the same model in "
    "less memory, and you can --resume from the last checkpoint. A lower --max-length also saves memory, "
    "as do --freeze-layers and half precision."
)


@contextmanager
def using_torch(settings: FitSettings) -> Iterator[tuple[Hardware, Ranks]]:
    """Set torch up for a run inside the block, and yield the run's hardware and ranks.

    Runs in other threads wait, since dropout and a new head draw from torch's global generator.
    """
    hardware = Hardware.choose(settings, local_rank=local_rank()).for_scoring()
    with (
        torch_state(),
        hardware.in_use(advice=_MEMORY_ADVICE),
        torch.random.fork_rng([hardware.device] if hardware.device.type == "cuda" else []),
        reusing_freed_memory() if hardware.device.type == "cpu" else nullcontext(),
        joined(hardware.device) as ranks,
    ):
        yield hardware, ranks
