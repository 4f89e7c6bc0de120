"""What runs a model: ragged ids in, NumPy logits out."""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from textprep.data.long_texts import TextWindows
from textprep.steps.ragged import Ragged

# A CPU is fastest while a batch's states stay in its cache.
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 1024, 4096


# Which rows a back end wants in one batch.
Batching = Literal["any", "similar lengths", "equal lengths"]


class Outputs(NamedTuple):
    logits: np.ndarray  # [rows, labels], fp32
    embeddings: np.ndarray | None = None  # [rows, width]


class Backend(Protocol):
    on_cpu: bool
    batching: Batching

    def run(self, batches: Iterable[Ragged], *, embeddings: bool = False) -> Iterator[Outputs]:
        """Yield the outputs of each batch, in order."""


def run_in_windows(
    backend: Backend, batches: Iterable[Ragged], windows: TextWindows | None, *, embeddings: bool = False
) -> Iterator[Outputs]:
    """Yield the outputs of each batch. With `windows`, a long row gets the mean of its windows' outputs."""
    if windows is None:
        yield from backend.run(batches, embeddings=embeddings)
        return
    for_backend, for_means = tee(map(windows.split, batches))
    results = backend.run((ids for ids, _ in for_backend), embeddings=embeddings)
    for outputs, (_, counts) in zip(results, for_means, strict=True):
        starts, sizes = counts.cumsum() - counts, counts[:, None].astype(np.float32)
        yield Outputs(*(np.add.reduceat(part, starts) / sizes for part in outputs if part is not None))


def batching_options(*, on_cpu: bool, batch_size: int | None, longest_row: int) -> dict[str, Any]:
    """Return the options for `plan_batches` that put rows of like length together."""
    if batch_size:
        return {"batch_size": batch_size, "buckets": "sorted"}
    return {"max_tokens": max(_CPU_BATCH_TOKENS if on_cpu else _GPU_BATCH_TOKENS, longest_row)}
