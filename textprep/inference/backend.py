"""What runs a model: ragged ids in, NumPy logits out."""

from collections.abc import Iterable, Iterator
from itertools import islice, tee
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
    most = max(_batch_tokens(backend.on_cpu) // windows.length, 1)
    for_backend, for_means = tee(_in_parts(rows, windows, most) for rows in batches)
    results = backend.run((part for parts, _ in for_backend for part in parts), embeddings=embeddings)
    for parts, counts in for_means:
        if counts is None:
            yield next(results)
            continue
        starts, sizes = counts.cumsum() - counts, counts[:, None].astype(np.float32)
        kinds = [kind for kind in zip(*islice(results, len(parts)), strict=True) if kind[0] is not None]
        yield Outputs(*(np.add.reduceat(np.concatenate(kind), starts) / sizes for kind in kinds))


def batching_options(*, on_cpu: bool, batch_size: int | None, longest_row: int) -> dict[str, Any]:
    """Return the options for `plan_batches` that put rows of like length together.

    A row that is read in windows counts as one window, since `run_in_windows` divides its batch further.
    """
    if batch_size:
        return {"batch_size": batch_size, "buckets": "sorted"}
    return {"max_tokens": max(_batch_tokens(on_cpu), longest_row)}


def _batch_tokens(on_cpu: bool) -> int:
    return _CPU_BATCH_TOKENS if on_cpu else _GPU_BATCH_TOKENS


def _in_parts(rows: Ragged, windows: TextWindows, most: int) -> tuple[list[Ragged], np.ndarray | None]:
    """Return the rows' windows in batches of at most `most`, and each row's number of windows.

    The model's memory therefore does not grow with a text. A batch of short rows stays as it is.
    """
    if not windows.are_needed(rows):
        return [rows], None
    ids, counts = windows.split(rows)
    numbers = np.arange(len(ids.lengths))
    return [ids.take(part) for part in np.split(numbers, numbers[most::most])], counts
