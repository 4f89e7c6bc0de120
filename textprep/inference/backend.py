"""What runs a model: ragged ids in, NumPy logits out."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from textprep.steps.ragged import Ragged

# A CPU is fastest while a batch's states stay in its cache.
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 1024, 4096


class Outputs(NamedTuple):
    logits: np.ndarray  # [rows, labels], fp32
    embeddings: np.ndarray | None = None  # [rows, width]


class Backend(Protocol):
    on_cpu: bool

    def run(self, batches: Iterable[Ragged], *, embeddings: bool = False) -> Iterator[Outputs]:
        """The outputs of each batch, in order."""


def batching_options(*, on_cpu: bool, batch_size: int | None, max_length: int) -> dict[str, Any]:
    """For `plan_batches`: rows of like length go together."""
    if batch_size:
        return {"batch_size": batch_size, "buckets": "sorted"}
    return {"max_tokens": max(_CPU_BATCH_TOKENS if on_cpu else _GPU_BATCH_TOKENS, max_length)}
