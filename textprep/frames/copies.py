"""Temporary copies of what is costly to get again: a pipe, a download, or bytes that were unpacked."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import pyarrow as pa

from textprep.errors import TextprepError
from textprep.frames.streams import CHUNK_BYTES, view

KEPT_BYTES = 1 << 30  # The most of a copy that only saves time.
_MEMORY_BYTES = 1 << 16


class Copy:
    """Bytes that are kept to be read again: in memory while they are few, and else in a temporary file.

    The file has no name, so a process that is killed leaves nothing behind.
    """

    def __init__(self, name: str) -> None:
        self.size, self._name = 0, name
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, prefix="textprep-")  # noqa: SIM115

    def write(self, data: bytes) -> None:
        try:
            self._file.seek(self.size)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise TextprepError(
                f"Cannot keep a copy of {self._name} in {tempfile.gettempdir()}: {error.strerror}. "
                "Make room there, or set TMPDIR to a larger disk."
            ) from error
        self.size += len(data)

    def offer(self, data: bytes) -> bool:
        """Write data that could be had again, if there is room. Tell whether there was."""
        if self.size + len(data) > KEPT_BYTES:
            return False
        try:
            self.write(data)
        except TextprepError:
            return False
        return True

    def fill(self, stream: IO[bytes]) -> None:
        """Copy the rest of a stream, in place of what was kept before."""
        self.size = 0
        while data := stream.read(CHUNK_BYTES):
            self.write(data)

    def open(self) -> IO[bytes]:
        return view(self._file, self.size)

    def close(self) -> None:
        with suppress(OSError):  # After a full disk, it would try again to write what is no longer wanted.
            self._file.close()


class LastFrames:
    """The frames at the end of a stream that share one schema, as far as there is room for them."""

    def __init__(self, name: str) -> None:
        self._copy, self._schema, self._sizes = Copy(name), pa.schema([]), list[int]()

    def add(self, frame: pa.RecordBatch) -> None:
        if frame.schema != self._schema:
            self.clear()
            self._schema = frame.schema
        message = frame.serialize()
        if self._copy.offer(message):
            self._sizes.append(len(message))
        else:
            self.clear()

    def clear(self) -> None:
        self._copy.size, self._sizes = 0, []

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        with self._copy.open() as stream:
            for size in self._sizes:
                yield pa.ipc.read_record_batch(stream.read(size), self._schema)

    def close(self) -> None:
        self._copy.close()
