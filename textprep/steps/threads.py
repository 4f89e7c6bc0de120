"""A large column in parts, on as many threads as pyarrow is set to use."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from textprep.steps.ragged import Ragged
from textprep.steps.utf8 import byte_offsets, byte_size

Part = TypeVar("Part")
Result = TypeVar("Result")

_IMPORTING_PROCESS = os.getpid()
_BYTES_PER_THREAD = 2**18  # Less text does not repay waking a thread.
_MOST_THREADS = 8  # Beyond this they wait for the GIL, and each has a cache of words.
# Its threads start when first needed. They are kept because tokie's cache of words belongs to the thread.
_HELPERS = ThreadPoolExecutor(_MOST_THREADS - 1, "textprep")


def in_worker() -> bool:
    """Tell whether this is a worker process, which should use only one thread.

    Workers share the cores among them, and a forked one would wait for ever on a library's thread pool.
    """
    return os.getpid() != _IMPORTING_PROCESS or multiprocessing.parent_process() is not None


def thread_count() -> int:
    return 1 if in_worker() else min(pa.cpu_count(), _MOST_THREADS)


def map_parts(function: Callable[[pa.Array], Ragged], texts: pa.LargeStringArray, part_bytes: int) -> Ragged:
    """Return `function(texts)`, computed in threads on runs of rows of about `part_bytes` or less."""
    if len(texts) < 2 or (size := byte_size(texts)) <= _BYTES_PER_THREAD:
        return function(texts)
    offsets = byte_offsets(texts)
    threads = min(thread_count(), size // _BYTES_PER_THREAD)
    count = threads * (size // (threads * part_bytes) + 1)
    cuts = offsets.searchsorted(offsets[0] + np.arange(count) * size // count)
    parts = [texts[start:stop] for start, stop in pairwise(sorted({*cuts.tolist(), len(texts)}))]
    return Ragged.concatenate(map_in_threads(function, parts, threads))


def map_in_threads(function: Callable[[Part], Result], parts: Sequence[Part], threads: int) -> list[Result]:
    """Return each part's result, in order. The calling thread works too, so a busy pool never blocks it."""
    waiting = iter(range(len(parts)))
    results: dict[int, Result] = {}

    def work() -> None:
        for number in waiting:
            results[number] = function(parts[number])

    helpers: list[Future[None]] = []
    with suppress(RuntimeError):  # The pool takes no work once the main thread has ended.
        helpers.extend(_HELPERS.submit(work) for _ in range(min(threads, len(parts)) - 1))
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[number] for number in range(len(parts))]
