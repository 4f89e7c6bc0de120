"""A run in progress: its folder, its device and its ranks."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from textprep.base.hub import ModelFiles, model_folder
from textprep.base.ownership import FORMAT_VERSION
from textprep.base.storage import as_record, read_json, scratch_beside
from textprep.config.settings import FitSettings
from textprep.data.rules import Rules
from textprep.errors import TextprepError, require_torch
from textprep.runs import upgrade
from textprep.runs.defaults import method_named, method_of
from textprep.runs.folder import METRICS_VERSION, RunFolder
from textprep.runs.identity import check_same_run
from textprep.training.ranks import Ranks
from textprep.training.state import PAUSES, Identity

if TYPE_CHECKING:
    from textprep.model.devices import Hardware

logger = logging.getLogger(__name__)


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
    torch_hardware: "Hardware | None"  # None in a run that does without torch.
    ranks: Ranks
    scratch: Path | None  # For rows that do not fit in memory.
    version: int = FORMAT_VERSION  # That of the folder's record when the run began.
    resumed_settings: dict[str, Any] = field(default_factory=dict)  # Empty unless there is a run to resume.
    resumed_dev_keys: pa.RecordBatch | None = None
    cleanup: ExitStack = field(default_factory=ExitStack)  # It is closed when the run ends.
    # Frozen embeddings, by model and by a row's input key. Few-shot reuses those that `auto` has computed.
    embeddings: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)

    @property
    def rules(self) -> Rules:
        return upgrade.rules_of(self.version)

    @property
    def hardware(self) -> "Hardware":
        """The hardware for scoring. Training may use a lower precision on the same device."""
        assert self.torch_hardware
        return self.torch_hardware

    def finished_metrics(self, identity: Identity) -> dict[str, Any] | None:
        """Return the stored metrics, if the run that is being resumed has finished already."""

        def read() -> dict[str, Any] | None:
            stored = _finished_run(self.folder)
            if stored is None:
                return None
            check_same_run(stored.identity, identity, self.version)
            logger.info(
                "The run in %s has finished already, so there is nothing to resume.", self.folder.path
            )
            return read_json(self.folder.metrics)

        return self.ranks.on_main(read) if self.folder.is_resumed else None


@contextmanager
def open_run(settings: FitSettings) -> Iterator[Run]:
    """Set up the device and the ranks, and hold the run's folder until the block ends."""
    folder = RunFolder(settings.out, is_resumed=settings.resume)
    with _processes(settings) as (hardware, ranks), ExitStack() as cleanup:

        def claim_folder() -> tuple[Path, int, dict[str, Any], pa.RecordBatch | None]:
            cleanup.enter_context(folder.locked())
            folder.check_can_train(settings)
            scratch = cleanup.enter_context(scratch_beside(folder.path / "rows"))
            resumed = folder.settings_to_resume()
            # Any other resumed run starts afresh, perhaps on other rows, so it chooses its dev rows anew.
            goes_on = resumed and (folder.own_files(folder.checkpoints) or _finished_run(folder))
            return scratch, folder.version, resumed, folder.read_dev_keys() if goes_on else None

        scratch, version, resumed, keys = ranks.on_main(claim_folder)
        yield Run(
            folder, hardware, ranks, scratch if ranks.is_main else None, version, resumed, keys, cleanup
        )


def _finished_run(folder: RunFolder) -> _StoredMetrics | None:
    """Read the stored metrics, unless there are none or the run has only paused."""
    if not folder.metrics.exists():
        return None
    stored = as_record(_StoredMetrics, read_json(folder.metrics), what=folder.metrics, newest=METRICS_VERSION)
    return None if stored.train.stopped in PAUSES else stored


def _processes(settings: FitSettings) -> AbstractContextManager[tuple["Hardware | None", Ranks]]:
    method = method_named(settings.method)
    method.check(settings)
    is_local = settings.model and model_folder(settings.model)
    inherited = method_of(ModelFiles.resolve(settings.model)) if settings.model and is_local else None
    if method.has_encoder and (inherited or method).has_encoder:
        require_torch(
            f"--method {settings.method or 'auto'}", alternative="--method ngrams trains without it."
        )
        from textprep.runs.torch_setup import using_torch  # Only now, since n-grams need no torch.

        return using_torch(settings)
    if "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        raise TextprepError("--method ngrams trains in one process. Run the command without torchrun.")
    return nullcontext((None, Ranks()))
