"""DataPipe stages: `FrameSource(data).map(preprocess).batch_frames(32, shuffle=True).to_tensors(pad_id)`."""

# ruff: noqa: E402 (an install without torch is explained before torch is imported)

from textprep.errors import require_torch

require_torch("textprep.pipes")

from textprep.batching.windows import Cursor
from textprep.pipes.batch import BatchFrames
from textprep.pipes.compose import mix, split_rows
from textprep.pipes.maps import MapFrames, MapRandom
from textprep.pipes.position import seek, set_epoch
from textprep.pipes.resumable import Resumable
from textprep.pipes.source import CacheFrames, FrameSource
from textprep.pipes.tensors import Batch, ToTensors

__all__ = [
    "Batch",
    "BatchFrames",
    "CacheFrames",
    "Cursor",
    "FrameSource",
    "MapFrames",
    "MapRandom",
    "Resumable",
    "ToTensors",
    "mix",
    "seek",
    "set_epoch",
    "split_rows",
]
