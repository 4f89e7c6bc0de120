"""A run in progress: its folder, its device and its ranks."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from textprep.config.settings import FitSettings
from textprep.data.versions import RunRules
from textprep.locks import torch_state
from textprep.model.devices import Hardware
from textprep.model.heap import reusing_freed_memory
from textprep.runs.folder import METRICS_VERSION, RunFolder
from textprep.runs.identity import check_same_run
from textprep.storage import as_record, read_json, scratch_beside
from textprep.training.checkpoints import Identity
from textprep.training.loop import PAUSES
from textprep.training.ranks import Ranks, joined, local_rank

logger = logging.getLogger(__name__)

_MEMORY_ADVICE = (
    "Halve --batch-size (or --max-tokens) and double --accumulation-steps. That trains the same model in "
    "less memory, and you can --resume from the last checkpoint. A lower --max-length also saves memory, "
    "as do --freeze-layers and --precision bf16."
)


@dataclass
class _StoredTraining:
    stopped: str


@dataclass
class _StoredMetrics:
    train: _StoredTraining
    identity: Identity


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    hardware: Hardware  # For scoring. Training may use a lower precision on the same device.
    ranks: Ranks
    scratch: Path | None  # For rows that do not fit in memory.
    rules: RunRules
    resumed_settings: dict[str, Any] = field(default_factory=dict)  # Empty unless there is a run to resume.
    cleanup: ExitStack = field(default_factory=ExitStack)  # It is closed when the run ends.
    # Frozen embeddings, by model and by a row's input key. Few-shot reuses those that `auto` has computed.
    embeddings: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)

    def finished_metrics(self, identity: Identity) -> dict[str, Any] | None:
        """Return the stored metrics, if the run that is being resumed has finished already."""

        def read() -> dict[str, Any] | None:
            path = self.folder.metrics
            if not path.exists():
                return None
            metrics = read_json(path)
            stored = as_record(_StoredMetrics, metrics, what=path, newest=METRICS_VERSION)
            if stored.train.stopped in PAUSES:
                return None
            check_same_run(stored.identity, identity, self.rules)
            logger.warning("The run in %s has finished already, so there is nothing to resume.", path.parent)
            return metrics

        return self.ranks.on_main(read) if self.folder.is_resumed else None


@contextmanager
def open_run(settings: FitSettings) -> Iterator[Run]:
    """Runs in other threads wait, since dropout and a new head draw from torch's global generator."""
    folder = RunFolder(settings.out, is_resumed=settings.resume)
    hardware = Hardware.choose(settings, local_rank=local_rank()).for_scoring()
    with (
        torch_state(),
        hardware.in_use(advice=_MEMORY_ADVICE),
        torch.random.fork_rng([hardware.device] if hardware.device.type == "cuda" else []),
        reusing_freed_memory() if hardware.device.type == "cpu" else nullcontext(),
        joined(hardware.device) as ranks,
        ExitStack() as cleanup,
    ):

        def claim_folder() -> tuple[Path, RunRules, dict[str, Any]]:
            cleanup.enter_context(folder.locked())
            folder.check_can_train(settings)
            scratch = cleanup.enter_context(scratch_beside(folder.path / "rows"))
            return scratch, folder.rules(), folder.settings_to_resume()

        scratch, rules, resumed_settings = ranks.on_main(claim_folder)
        yield Run(
            folder, hardware, ranks, scratch if ranks.is_main else None, rules, resumed_settings, cleanup
        )
