"""What a checkpoint holds besides tensors, and what its files are called."""

from dataclasses import dataclass
from typing import Any

from textprep.training.progress import Progress

STATE_FILE = "state.json"
TENSOR_GROUPS = ("weights", "optimizer", "best_weights", "best_outputs")
CHECKPOINT_FILES = [STATE_FILE, *(f"{group}.safetensors" for group in TENSOR_GROUPS)]
PAUSES = ("callback", "time_limit")  # A run that stops for one of these reasons can be resumed.


@dataclass
class Identity:
    """What must be the same for a run to be resumed."""

    settings: dict[str, Any]
    data: dict[str, str]  # A digest of each split.


@dataclass
class State:
    identity: Identity
    progress: Progress
    loss_scaler: dict[str, float | int]
    precision: str | None = None  # Version 1 did not record it.
