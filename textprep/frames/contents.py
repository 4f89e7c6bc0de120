"""Opens a file's bytes, whether it is local, remote or piped in, and whether it is compressed or not."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from textprep.errors import TextprepError
from textprep.frames.compression import Opener, find_unpacker
from textprep.frames.copies import Copy
from textprep.frames.folders import data_suffix
from textprep.frames.options import EXPANSION_BYTES, EXPANSION_RATIO
from textprep.frames.remote import Url
from textprep.frames.streams import CHUNK_BYTES, view

STANDARD_STREAM = Path("-")


@dataclass(frozen=True)
class Source:
    """One input that can be read any number of times."""

    name: str
    suffix: str
    open: Opener
    size: int
    max_bytes: int  # The most that it may expand to.
    path: Path | None = None  # The local file that holds just these bytes.

    def too_large(self, advice: str = "If that is intended, unpack it first.") -> TextprepError:
        return TextprepError(
            f"{self.name} expands past the limit, which is {EXPANSION_BYTES >> 20} MiB or "
            f"{EXPANSION_RATIO} times the file's size, whichever is more. {advice}"
        )


def stored_source(path: Path | Url, stack: ExitStack, *, by_ranges: bool) -> Source:
    """Open a file's bytes as they are stored, for as long as `stack` lasts.

    A pipe is copied first, since detection reads an input more than once. So is a remote file, unless it is
    to be read `by_ranges`.
    """
    name = "standard input" if path == STANDARD_STREAM else str(path)

    def source(opener: Opener, size: int, local: Path | None = None) -> Source:
        limit = max(EXPANSION_BYTES, EXPANSION_RATIO * size)
        return Source(name, data_suffix(path), opener, size, limit, local)

    if isinstance(path, Path) and path != STANDARD_STREAM and path.is_file():
        return source(lambda: path.open("rb"), path.stat().st_size, path)
    if isinstance(path, Url) and by_ranges:
        stream, size = stack.enter_context(path.reading())
        return source(partial(view, stream, size), size)
    copy = stack.enter_context(closing(Copy(name)))
    if isinstance(path, Url):
        with path.reading() as (stream, _):
            copy.fill(stream)
    else:
        copy.fill(sys.stdin.buffer if path == STANDARD_STREAM else stack.enter_context(path.open("rb")))
    return source(copy.open, copy.size)


def unpacked(source: Source, stack: ExitStack) -> Source:
    """Return the checked content of a compressed source, and any other source as it is."""
    unpacker = find_unpacker(source.open)
    return checked(replace(source, open=unpacker), stack) if unpacker else source


def checked(source: Source, stack: ExitStack, *, needs_copy: bool = False) -> Source:
    """Unpack a source once, to refuse it before any of its rows is used if it is damaged or expands too far.

    The later passes read a copy, where there is room for one.
    """
    copy, size, has_all = stack.enter_context(closing(Copy(source.name))), 0, True
    with refusing_damage(source.name), source.open() as stream:
        while data := stream.read(CHUNK_BYTES):
            size += len(data)
            if size > source.max_bytes:
                raise source.too_large()
            if needs_copy:
                copy.write(data)
            elif has_all and not (has_all := copy.offer(data)):
                copy.close()
    return replace(source, open=copy.open if has_all else source.open, size=size, path=None)


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except TextprepError:
        raise
    except Exception as error:  # Each codec and each kind of archive has error classes of its own.
        raise TextprepError(f"{name} is damaged or cut short ({error!s:.200}).") from error
