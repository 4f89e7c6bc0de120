"""What the fast tokenizer libraries have in common: loading them, joining rows, and the fallback."""

import importlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.steps.ragged import Ragged

T = TypeVar("T")
Encode = Callable[[pa.LargeStringArray], Ragged]  # For a column that holds no nulls.

# The libraries cache every word they meet, and new words are what takes their time.
# So starting afresh after this much work keeps memory flat, and is rare on ordinary text.
_SECONDS_PER_ENGINE = 2.0
_LOADS_PER_ENGINE = 4  # One that is slow to load works at least this many times as long.


def is_installed(library: str) -> bool:
    try:
        importlib.import_module(library)
    except ImportError:
        return False
    return True


class Engine:
    """A library's tokenizer, loaded when first used. Threads and forked children may share it."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load, self._loaded = load, None
        self._seconds_left = 0.0
        self._lock, self._pid = threading.Lock(), os.getpid()

    def run(self, function: Callable[[Any], T], *, exclusive: bool = False) -> T:
        """Call `function` with the tokenizer. Be `exclusive` if the library takes a lock of its own."""
        if self._pid != os.getpid():
            if self._lock.locked():  # Forked while another thread held the locks.
                self._lock, self._loaded = threading.Lock(), None
            self._pid = os.getpid()
        with self._lock:
            if self._loaded is None or self._seconds_left < 0:
                self._loaded, start = None, time.perf_counter()  # Free the old cache first.
                self._loaded = self._load()
                load_seconds = time.perf_counter() - start
                self._seconds_left = max(_SECONDS_PER_ENGINE, _LOADS_PER_ENGINE * load_seconds)
            loaded = self._loaded
            if exclusive:
                return self._timed(function, loaded)
        return self._timed(function, loaded)

    def expire(self) -> None:
        """Make the next call load the tokenizer afresh, which frees its cache of words."""
        self._seconds_left = -1.0

    def _timed(self, function: Callable[[Any], T], loaded: Any) -> T:
        start = time.perf_counter()
        result = function(loaded)
        self._seconds_left -= time.perf_counter() - start
        return result


def joined(texts: pa.LargeStringArray, separator: str) -> pa.LargeStringScalar:
    """Join all the rows into one text, with `separator` between them.

    The libraries are several times as fast on one long text as on many short ones.
    """
    as_one_row = pa.LargeListArray.from_arrays([0, len(texts)], texts)
    return pc.binary_join(as_one_row, pa.scalar(separator, texts.type))[0]


def separated(ids: np.ndarray, separator: list[int]) -> Ragged:
    """Split the ids of a joined text back into rows.

    The separator is found by its first id alone, so the caller must check the number of rows.
    """
    is_text = ids != separator[0]
    cuts = np.flatnonzero(~is_text)
    for place in range(1, len(separator)):
        is_text.put(cuts + place, False, mode="clip")
    bounds = np.concatenate([[-len(separator)], cuts, [len(ids)]])
    return Ragged(ids[is_text].view(np.int32), bounds[1:] - bounds[:-1] - len(separator))


def encode_either(texts: pa.LargeStringArray, is_unsafe: np.ndarray, fast: Encode, exact: Encode) -> Ragged:
    """Encode the unsafe rows, which `fast` may get wrong, with `exact`, and the others with `fast`."""
    if is_unsafe.all():
        return exact(texts)
    if not is_unsafe.any():
        return fast(texts)
    both = Ragged.concatenate([fast(texts.filter(~is_unsafe)), exact(texts.filter(is_unsafe))])
    return both.take(np.argsort(np.argsort(is_unsafe, kind="stable")))
