"""Frames that are made only once, but can be read any number of times."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from textprep.errors import TextprepError

_MEMORY_BYTES = 32 * 2**20


class Recording:
    """Reads a stream only as far as it is asked to, and keeps the frames as they came.

    The first frames stay in memory. The others go to a temporary file, which lasts as long as this object.
    """

    def __init__(self, frames: Iterable[pa.RecordBatch]) -> None:
        self._rest: Iterator[pa.RecordBatch] | None = iter(frames)
        self._kept: list[pa.RecordBatch | tuple[int, int]] = []  # A frame, or its offset and size.
        self._memory = 0
        self._path = ""
        self._owner = os.getpid()
        self._has_failed = False
        self._lock = threading.Lock()

    def frames(self, first: int = 0) -> Iterator[pa.RecordBatch]:
        number = first
        while self._reaches(number):
            kept = self._kept[number]
            yield self._load(*kept) if isinstance(kept, tuple) else kept
            number += 1

    def hand_over(self) -> Iterator[pa.RecordBatch]:
        """Yield all the frames for the last time, without keeping more of them."""
        self._check_usable()
        rest, self._rest = self._rest, None
        yield from self.frames()
        self._rest, self._has_failed = iter(()), True
        yield from rest or ()

    def finish(self) -> None:
        """Read the rest of the stream, after which other processes can use the recording."""
        while self._reaches(len(self._kept)):
            pass

    def __getstate__(self) -> dict[str, Any]:
        self.finish()
        return vars(self) | {"_lock": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Its frames never change, and a copy must keep the file alive.

    def _reaches(self, number: int) -> bool:
        while self._rest is not None and len(self._kept) <= number:
            with self._lock:
                self._keep_next()
        return number < len(self._kept)

    def _check_usable(self) -> None:
        # A generator that has raised looks like one that has ended, and a forked one shares its open files.
        if self._has_failed or os.getpid() != self._owner:
            raise TextprepError(
                "The source's iterator cannot go on, since it has failed or belongs to another process. Give "
                "FrameSource the function that makes the iterator."
            )

    def _keep_next(self) -> None:
        self._check_usable()
        self._has_failed = True
        frame = next(self._rest or iter(()), None)
        if frame is None:
            self._rest = None
        else:
            self._memory += frame.nbytes
            self._kept.append(frame if self._memory <= _MEMORY_BYTES else self._save(frame))
        self._has_failed = False

    def _save(self, frame: pa.RecordBatch) -> tuple[int, int]:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, frame.schema) as writer:
            writer.write_batch(frame)
        try:
            if not self._path:
                descriptor, self._path = tempfile.mkstemp(prefix=".textprep-rows-", suffix=".partial")
                os.close(descriptor)
                weakref.finalize(self, _delete, self._path, self._owner)
            with Path(self._path).open("ab") as file:
                return file.tell(), file.write(sink.getvalue())
        except OSError as error:
            raise TextprepError(
                f"Cannot keep the rows in {tempfile.gettempdir()}: {error.strerror}. Make room there, or set "
                "TMPDIR to a larger disk."
            ) from error

    def _load(self, offset: int, size: int) -> pa.RecordBatch:
        if not Path(self._path).exists():
            raise TextprepError(
                f"The graph's temporary file {self._path} is gone. Keep the original graph alive while a "
                "pickled copy runs, or build the graph again."
            )
        with pa.OSFile(os.fsencode(self._path)) as file:
            return pa.ipc.open_stream(file.read_at(size, offset)).read_next_batch()


def _delete(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker must leave the file to its parent.
        Path(path).unlink(missing_ok=True)
