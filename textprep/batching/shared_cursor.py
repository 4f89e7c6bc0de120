"""A cursor in shared memory, through which a process tells its persistent workers where to start."""

import multiprocessing
import os
import pickle
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

from textprep.batching.windows import Cursor


class SharedCursor:
    """A cursor that a process shares with its workers.

    A process writes to memory of its own, and reads what the process that started it wrote.
    """

    def __init__(self, pickled_array: bytes | None = None) -> None:
        self._array: Any = pickled_array and pickle.loads(pickled_array)
        self._inherited: Any = None
        self._writer: int | None = None

    def write(self, cursor: Cursor) -> None:
        if self._writer != os.getpid():
            self._inherited, self._writer = self._array, os.getpid()
            self._array = multiprocessing.RawArray("q", len(cursor))
        self._array[:] = cursor

    def read(self) -> Cursor | None:
        array = self._parents_array()
        return None if array is None else Cursor(*array)

    def reply(self, cursor: Cursor) -> None:
        """Change, from a worker, what this and later workers read."""
        self._parents_array()[:] = cursor

    def _parents_array(self) -> Any:
        return self._inherited if self._writer == os.getpid() else self._array

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # A DataLoader sends a graph to spawned workers with plain pickle, which cannot share memory.
        shares = self._array is not None and get_spawning_popen() is not None
        return SharedCursor, (bytes(ForkingPickler.dumps(self._array)),) if shares else ()
