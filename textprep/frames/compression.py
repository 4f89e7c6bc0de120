"""Opens a compressed file as a stream of its unpacked bytes."""

import gzip
import io
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import pyarrow as pa

from textprep.frames.streams import CHUNK_BYTES

Opener = Callable[[], IO[bytes]]
Codec = Callable[[IO[bytes]], Any]


class _Unpacked(io.RawIOBase):
    """The unpacked bytes of a file. No codec can seek, so a step back starts again from the top."""

    def __init__(self, open_packed: Opener, codec: Codec) -> None:
        self._open_packed, self._codec = open_packed, codec
        self._start()

    def _start(self) -> None:
        self._packed = self._open_packed()
        self._stream, self._position = self._codec(self._packed), 0

    def _stop(self) -> None:
        self._stream.close()
        self._packed.close()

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
            self._stop()
            self._start()
        while self._position < offset and self.read(min(offset - self._position, CHUNK_BYTES)):
            pass
        return self._position

    def close(self) -> None:
        self._stop()
        super().close()


def _open_xz(packed: IO[bytes]) -> IO[bytes]:
    import lzma  # Some builds of Python lack it.

    return lzma.open(packed)


_CODEC_OF_SIGNATURE: dict[bytes, Codec] = {
    rb"\x1f\x8b": gzip.open,
    # The second signature is pzstd's.
    rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18": partial(pa.CompressedInputStream, compression="zstd"),
    rb"BZh[1-9](1AY|\x17rE)": partial(pa.CompressedInputStream, compression="bz2"),
    rb"\x04\x22\x4d\x18": partial(pa.CompressedInputStream, compression="lz4"),
    rb"\xfd7zXZ": _open_xz,
}


def find_unpacker(open_packed: Opener) -> Opener | None:
    """Return a function that opens a file's unpacked bytes, or None if its first bytes name no codec."""
    with open_packed() as stream:
        head = stream.read(8)
    codec = next((codec for start, codec in _CODEC_OF_SIGNATURE.items() if re.match(start, head)), None)
    return codec and (lambda: io.BufferedReader(_Unpacked(open_packed, codec)))
