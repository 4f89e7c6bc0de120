"""Where a run takes place: its folder, its device and its ranks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch

from textprep.config.settings import FitSettings
from textprep.locks import torch_state
from textprep.model.devices import Hardware
from textprep.model.heap import reusing_freed_memory
from textprep.runs.folder import RunFolder
from textprep.storage import scratch_beside
from textprep.training.ranks import Ranks, joined, local_rank

_MEMORY_ADVICE = (
    "Halve --batch-size (or --max-tokens) and double --accumulation-steps, which trains the same and can "
    "--resume from the last checkpoint, since that is kept. Lowering --max-length, --freeze-layers and "
    "--precision bf16 also save memory."
)


@dataclass(frozen=True)
class RunContext:
    folder: RunFolder
    hardware: Hardware  # For scoring. Training may use a lower precision on the same device.
    ranks: Ranks
    scratch: Path | None  # For rows that do not fit in memory.
    resumes_version_1: bool = False


@contextmanager
def open_run(settings: FitSettings) -> Iterator[RunContext]:
    """Runs in other threads wait, since dropout and a new head draw from torch's global generator."""
    folder = RunFolder(settings.out)
    hardware = Hardware.choose(settings, local_rank=local_rank()).for_scoring()
    with (
        torch_state(),
        hardware.in_use(advice=_MEMORY_ADVICE),
        torch.random.fork_rng([hardware.device] if hardware.device.type == "cuda" else []),
        reusing_freed_memory() if hardware.device.type == "cpu" else nullcontext(),
        joined(hardware.device) as ranks,
        ExitStack() as held,
    ):

        def claim() -> tuple[Path, bool]:
            held.enter_context(folder.locked())
            folder.check_can_train(settings)
            return held.enter_context(scratch_beside(folder.path / "rows")), folder.resumes_version_1(
                settings
            )

        scratch, resumes_version_1 = ranks.on_main(claim)
        yield RunContext(folder, hardware, ranks, scratch if ranks.is_main else None, resumes_version_1)
