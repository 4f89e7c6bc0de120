"""Opens the files of one input in turn, wherever they are."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from textprep.frames.archives import Member, OpenArchive
from textprep.frames.contents import Source, stored_source, unpacked
from textprep.frames.folders import FORMAT_OF_SUFFIX
from textprep.frames.locations import AnyPath
from textprep.frames.remote import Url


class SourceOpener(ExitStack):
    """Opens one file after another. An archive stays open until another is needed, or this closes."""

    def __init__(self) -> None:
        super().__init__()
        self._archives: dict[AnyPath, OpenArchive] = {}  # At most one.

    @contextmanager
    def open(self, path: AnyPath) -> Iterator[Source]:
        """Yield a file's unpacked bytes."""
        with ExitStack() as stack:
            if isinstance(path, Member):
                yield self._archive_of(path).source(path, stack)
            else:
                assert isinstance(path, Path | Url)
                # These formats are read in one pass, so they need no copy.
                by_ranges = FORMAT_OF_SUFFIX.get(path.suffix.lower()) in ("parquet", "arrow")
                yield unpacked(stored_source(path, stack, by_ranges=by_ranges), stack)

    def _archive_of(self, member: Member) -> OpenArchive:
        if member.archive not in self._archives:
            self.close()
            self._archives = {member.archive: OpenArchive(member, self)}
        return self._archives[member.archive]
