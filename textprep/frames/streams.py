"""Seekable streams of bytes that are no file of their own, such as a part of another stream."""

import io
from collections.abc import Callable
from typing import IO, Any

CHUNK_BYTES = 1 << 20
SMALLEST_RANGE = 1 << 18
_LARGEST_RANGE = 16 << 20


class Ranges(io.RawIOBase):
    """A stream of `size` bytes, which `read_at(offset, count)` supplies."""

    def __init__(self, read_at: Callable[[int, int], bytes], size: int) -> None:
        self._read_at, self._size, self._position = read_at, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        count = left if size < 0 else min(size, left)
        if count <= 0:
            return b""
        data = self._read_at(self._position, count)
        if len(data) != count:
            raise EOFError("it ends too soon")
        self._position += count
        return data

    def readall(self) -> bytes:
        return self.read()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("it is too short")
        self._position = position
        return position


class ReadAhead:
    """Fetches a remote file's bytes in blocks, which grow for as long as the reader goes straight on."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size = fetch, size
        self._start, self._block = 0, b""

    def read_at(self, offset: int, count: int) -> bytes:
        goes_on = self._start <= offset <= self._start + len(self._block)
        held = self._block[offset - self._start : offset - self._start + count] if goes_on else b""
        if len(held) == count:
            return held
        ahead = min(2 * len(self._block), _LARGEST_RANGE) if goes_on else 0
        start, missing = offset + len(held), count - len(held)
        self._block = self._fetch(start, min(max(missing, ahead, SMALLEST_RANGE), self._size - start))
        self._start = start
        return held + self._block[:missing]


def view(stream: IO[bytes], size: int, start: int = 0) -> IO[bytes]:
    """Open a part of a stream, with a position of its own. Closing it leaves the stream open."""

    def read_at(offset: int, count: int) -> bytes:
        stream.seek(start + offset)
        return stream.read(count)

    return io.BufferedReader(Ranges(read_at, size))
