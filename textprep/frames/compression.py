"""Opens a compressed file as a stream of its unpacked bytes."""

import gzip
import io
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

Opener = Callable[[Path], IO[bytes]]

_SKIP_BYTES = 1 << 20


class _ArrowStream(io.RawIOBase):
    """A file that Arrow unpacks. Arrow cannot seek in it, so a step back starts again from the top."""

    def __init__(self, path: Path, codec: str) -> None:
        self._open = lambda: pa.CompressedInputStream(pa.OSFile(os.fsencode(path)), codec)
        self._stream, self._position = self._open(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._stream.readinto(buffer)
        self._position += size
        return size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence != io.SEEK_SET:
            offset += self.seek(sys.maxsize) if whence == io.SEEK_END else self._position
        if offset < self._position:
            self._stream.close()
            self._stream, self._position = self._open(), 0
        while self._position < offset and self.read(min(offset - self._position, _SKIP_BYTES)):
            pass
        return self._position

    def close(self) -> None:
        self._stream.close()
        super().close()


def _open_with_arrow(path: Path, codec: str) -> IO[bytes]:
    return io.BufferedReader(_ArrowStream(path, codec))


def _open_xz(path: Path) -> IO[bytes]:
    import lzma  # Some builds of Python lack it.

    return lzma.open(path)


_OPENER_OF_SIGNATURE: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18": partial(_open_with_arrow, codec="zstd"),  # The second is pzstd's.
    rb"BZh[1-9](1AY|\x17rE)": partial(_open_with_arrow, codec="bz2"),
    rb"\x04\x22\x4d\x18": partial(_open_with_arrow, codec="lz4"),
    rb"\xfd7zXZ": _open_xz,
}


def find_opener(path: Path) -> Opener | None:
    """Return the function that unpacks a file, by its first bytes, or None if it is not compressed."""
    with path.open("rb") as stream:
        head = stream.read(8)
    return next((opener for start, opener in _OPENER_OF_SIGNATURE.items() if re.match(start, head)), None)
