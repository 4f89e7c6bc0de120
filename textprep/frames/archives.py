"""The members of zip and tar archives, which are listed and read as the files of a folder are."""

import posixpath
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from stat import S_ISLNK
from typing import IO, Self

from textprep.errors import TextprepError
from textprep.frames.compression import Opener, find_unpacker
from textprep.frames.contents import Source, checked, refusing_damage, stored_source, unpacked
from textprep.frames.copies import Copy
from textprep.frames.folders import data_suffix
from textprep.frames.locations import Location
from textprep.frames.remote import Url
from textprep.frames.streams import CHUNK_BYTES, view


@dataclass(frozen=True)
class _Entry:
    """Where a member's bytes are: at its number in a zip, or at its offset in a tar."""

    position: int
    size: int


# A folder's entries by name. None stands for what has no bytes of its own, such as a symbolic link.
_Tree = dict[str, "_Tree | _Entry | None"]


@dataclass(frozen=True, repr=False)
class Member(Location):
    """A file or a folder in an archive. The archive's top is the folder with no `inner` path."""

    archive: Path | Url
    version: object  # The archive's stamp when it was listed.
    inner: str
    content: _Tree | _Entry | None = field(compare=False)

    @property
    def name(self) -> str:
        return posixpath.basename(self.inner) or self.archive.name

    @property
    def holder(self) -> Path | Url:
        return self.archive

    def __str__(self) -> str:
        return f"{self.archive}{self.inner}"

    def is_file(self) -> bool:
        return isinstance(self.content, _Entry)

    def is_dir(self) -> bool:
        return isinstance(self.content, dict)

    def absolute(self) -> Self:
        return replace(self, archive=self.archive.absolute())

    def iterdir(self) -> Iterator[Self]:
        assert isinstance(self.content, dict)
        for name, content in self.content.items():
            yield replace(self, inner=f"{self.inner}/{name}", content=content)


def archive_top(archive: Path | Url) -> Member:
    """List an archive, and return it as a folder. One that is damaged or expands too far is refused."""
    version = stamp(archive)
    # A command asks for its inputs several times, and listing a compressed tar reads all of it.
    is_known = isinstance(archive, Path) or version[1]
    tree = (_cached_tree if is_known else _cached_tree.__wrapped__)(archive, version, archive.absolute())
    return Member(archive, version, "", tree)


def stamp(file: Path | Url) -> tuple[int | None, object]:
    """Return a file's size, and something else that changes when the file does."""
    if isinstance(file, Url):
        return file.stamp()
    status = file.stat()
    return status.st_size, status.st_mtime_ns


class OpenArchive:
    """An archive whose members are being read, for as long as `stack` lasts."""

    def __init__(self, member: Member, stack: ExitStack) -> None:
        self._stack, self._sizes = stack, dict[str, int]()
        self._stored = stored_source(member.archive, stack, by_ranges=True)
        self._room = self._stored.max_bytes
        if stamp(member.archive) != member.version:
            raise TextprepError(f"{member.archive} has changed since its members were listed. Start again.")
        self._unpacker = find_unpacker(self._stored.open)
        self._stream = stack.enter_context((self._unpacker or self._stored.open)())
        self._zip = stack.enter_context(zipfile.ZipFile(self._stream)) if _is_zip(member.archive) else None

    def source(self, member: Member, stack: ExitStack) -> Source:
        """Open a member. Members that are compressed again share the archive's limit on expansion."""
        assert isinstance(member.content, _Entry)
        self._room += self._sizes.get(member.inner, 0)  # One that is read twice counts once.
        source = Source(
            str(member), data_suffix(member), self._opener(member), member.content.size, self._room
        )
        is_slow_to_reopen = bool(self._unpacker) or isinstance(member.archive, Url)
        source = unpacked(checked(source, stack, needs_copy=is_slow_to_reopen), stack)
        self._sizes[member.inner] = source.size
        self._room -= source.size
        return source

    def _opener(self, member: Member) -> Opener:
        entry = member.content
        assert isinstance(entry, _Entry)
        if self._zip:
            info = self._zip.infolist()[entry.position]
            if info.flag_bits & 1:
                raise TextprepError(f"{member} is protected by a password. Unpack it first.")
            return partial(self._zip.open, info)
        if self._unpacker and entry.position < self._stream.tell():
            # The members are not stored in reading order, and each step back would unpack the tar again.
            copy = self._stack.enter_context(closing(Copy(self._stored.name)))
            self._stream.seek(0)
            copy.fill(self._stream)
            self._stream, self._unpacker = copy.open(), None
        return partial(view, self._stream, entry.size, entry.position)


@lru_cache(maxsize=64)
def _cached_tree(archive: Path | Url, *_keys: object) -> _Tree:
    with ExitStack() as stack:
        source = unpacked(stored_source(archive, stack, by_ranges=True), stack)
        with refusing_damage(source.name), source.open() as stream:
            entries = _zip_entries(stream) if _is_zip(archive) else _tar_entries(stream)
    if sum(entry.size for _, entry in entries if entry) > source.max_bytes:
        raise source.too_large()
    tree: _Tree = {}
    for name, entry in entries:
        *folders, last = [part for part in name.split("/") if part not in ("", ".", "..")] or [name]
        folder = tree
        for part in folders:
            inner = folder.setdefault(part, {})
            if not isinstance(inner, dict):
                raise _ambiguous(archive, name)
            folder = inner
        if last in folder:
            raise _ambiguous(archive, name)
        folder[last] = entry
    return tree


def _ambiguous(archive: Path | Url, name: str) -> TextprepError:
    return TextprepError(f"{archive} holds two members at the path {name!r:.200}. Pack it again.")


def _is_zip(archive: Path | Url) -> bool:
    return archive.suffix.lower() == ".zip"


def _zip_entries(stream: IO[bytes]) -> list[tuple[str, _Entry | None]]:
    with zipfile.ZipFile(stream) as archive:
        # zipfile never unpacks more than the size that a member declares.
        return [
            (
                info.filename.replace("\\", "/"),  # Some Windows tools write their own separator.
                None if S_ISLNK(info.external_attr >> 16) else _Entry(number, info.file_size),
            )
            for number, info in enumerate(archive.infolist())
            if not info.filename.endswith(("/", "\\"))
        ]


def _tar_entries(stream: IO[bytes]) -> list[tuple[str, _Entry | None]]:
    entries: dict[str, _Entry | None] = {}  # A member that is appended again replaces the earlier one.
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for info in archive:
            if info.isfile() and not info.issparse():
                entries[info.name] = _Entry(info.offset_data, info.size)
            elif not info.isdir():
                entries[info.name] = entries.get(info.linkname) if info.islnk() else None
        stream.seek(archive.offset)
    # tarfile takes a missing or a damaged header for the end, where only blocks of zeros may follow.
    rest = [any(data) for data in iter(lambda: stream.read(CHUNK_BYTES), b"")]
    if not rest or any(rest):
        raise EOFError("it does not end as a tar archive does")
    return list(entries.items())
