"""The places that hold rows, other than plain local paths. They answer as a `Path` does."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Self


class Location(ABC):
    """A file or a folder at a URL, in an archive or in a partition.

    It can be pickled, and its `str` and `repr` hold no credentials.
    """

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def __str__(self) -> str: ...

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def is_dir(self) -> bool: ...

    @abstractmethod
    def iterdir(self) -> Iterator[Self]: ...

    @abstractmethod
    def absolute(self) -> Self: ...

    @property
    def holder(self) -> "AnyPath | None":
        """The file that stores this one's bytes, if that is another."""
        return None

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


AnyPath = Path | Location


def stored_file(path: AnyPath) -> AnyPath:
    """Return the local file or the URL that stores a file's bytes: for a member, that is its archive."""
    while isinstance(path, Location) and path.holder:
        path = path.holder
    return path


def local_files(paths: Iterable[AnyPath]) -> list[Path]:
    """Return the local files that store these, once each."""
    return [file for file in dict.fromkeys(map(stored_file, paths)) if isinstance(file, Path)]


def matches(folder: AnyPath, pattern: list[str]) -> Iterator[AnyPath]:
    """Yield what a glob's parts match in a folder. As in a shell, a wildcard skips hidden names."""
    if not pattern:
        yield folder
        return
    part, *rest = pattern
    entries: list[AnyPath] = list(folder.iterdir()) if folder.is_dir() else []
    visible = [entry for entry in entries if part.startswith(".") or not entry.name.startswith(".")]
    if part == "**":
        yield from matches(folder, rest)
        for entry in visible:
            yield from matches(entry, pattern)
        return
    named = [entry for entry in entries if entry.name == part]  # A name may itself hold brackets.
    for entry in named or [entry for entry in visible if fnmatchcase(entry.name, part)]:
        yield from matches(entry, rest)
