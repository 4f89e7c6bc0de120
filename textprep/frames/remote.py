"""Files and folders at URLs. A file is read whole or not at all, whatever happens to the connection."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any, Self, TypeVar
from urllib.parse import unquote, urlsplit

from textprep.base.urls import UrlParts
from textprep.errors import TextprepError
from textprep.frames.compression import find_unpacker
from textprep.frames.copies import Copy
from textprep.frames.drivers import call_driver
from textprep.frames.folders import FORMAT_OF_SUFFIX, data_suffix
from textprep.frames.locations import Location
from textprep.frames.streams import SMALLEST_RANGE, Ranges, ReadAhead

T = TypeVar("T")

# The names that the drivers give to what changes with a file's content. The first that is there counts.
_VERSION_KEYS = ("ETag", "etag", "blob_id", "Last-Modified", "mtime", "created")


@dataclass(frozen=True, repr=False)
class Url(Location):
    parts: UrlParts
    options: Mapping[str, Any] = field(compare=False)
    is_folder: bool = False

    @classmethod
    def find(cls, parts: UrlParts, options: Mapping[str, Any]) -> Self:
        """Ask what is at a URL. Raise `MissingError` if there is nothing."""
        url = cls(parts, options)
        info = url._call(_fresh_info)
        is_page = info.get("mimetype") == "text/html"
        # On the web a folder is a page of links, at an address that ends in a slash.
        is_index = is_page and urlsplit(info["url"]).path.endswith("/")
        if is_page and not is_index and data_suffix(url) in FORMAT_OF_SUFFIX:
            raise TextprepError(
                f"{url} gives a web page, such as a preview or a login form. Give the URL of the raw file."
            )
        return replace(url, is_folder=is_index or info["type"] == "directory")

    @property
    def name(self) -> str:
        name = self.parts.path.rstrip("/").rpartition("/")[2]
        return unquote(name) if self.parts.is_web else name

    def __str__(self) -> str:
        return self.parts.scheme + self.parts.path.rstrip("/")

    def is_file(self) -> bool:
        return not self.is_folder

    def is_dir(self) -> bool:
        return self.is_folder

    def absolute(self) -> Self:
        return self

    def iterdir(self) -> Iterator[Self]:
        folder = self.parts.path.rstrip("/") + "/"
        listed = replace(self, parts=self.parts._replace(path=folder, query=""))
        for name, is_folder in listed._call(_entries).items():
            if not (self.parts.is_web and re.search("[?#]", name)):  # Links that sort the page.
                yield replace(self, parts=self.parts._replace(path=folder + name), is_folder=is_folder)

    def stamp(self) -> tuple[int | None, str]:
        """Return the file's size and version, as far as its server tells them."""
        # The hub's driver would list the whole folder again for each of its files.
        info = self._call(_hub_info if self.parts.scheme == "hf://" else _fresh_info)
        return info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")

    @contextmanager
    def reading(self) -> Iterator[tuple[IO[bytes], int]]:
        """Yield a seekable stream of the file, and its size. It is read by ranges if its server can do so."""
        size, _ = stamp = self.stamp()
        if size is not None and size > SMALLEST_RANGE and self._call(partial(_serves_ranges, size=size)):

            def fetch(offset: int, count: int) -> bytes:
                return self._call(partial(_read_range, size=size, offset=offset, count=count))

            yield io.BufferedReader(Ranges(ReadAhead(fetch, size).read_at, size)), size
            if self.stamp() != stamp:  # The ranges may then come from two versions.
                raise TextprepError(f"{self} changed while it was read. Try again once nothing writes to it.")
        else:
            with closing(Copy(str(self))) as copy:
                self._call(partial(self._download, copy=copy, size=size))
                yield copy.open(), copy.size

    def _download(self, file_system: Any, path: str, *, copy: Copy, size: int | None) -> None:
        options = {"block_size": 0} if self.parts.is_web else {"size": size}  # 0 asks for all at once.
        with file_system.open(path, "rb", **options) as stream:
            copy.fill(stream)
            if size is not None and copy.size != size:
                raise ConnectionError(f"got {copy.size:,} of its {size:,} bytes")
            if size is None and self.parts.is_web and not _shows_its_end(stream.r.headers, copy):
                raise TextprepError(
                    f"The server of {self} does not say where the file ends, so a dropped connection would "
                    "lose rows unseen. Download the file first, or serve it compressed."
                )

    def _call(self, action: Callable[[Any, str], T]) -> T:
        return call_driver(self.parts, self.options, action)


def _fresh_info(file_system: Any, path: str) -> dict[str, Any]:
    file_system.invalidate_cache(path)  # A driver keeps its listings for the life of the process.
    return dict(file_system.info(path))


def _hub_info(file_system: Any, path: str) -> dict[str, Any]:
    return dict(file_system.info(path, refresh=True, expand_info=True))


def _entries(file_system: Any, path: str) -> dict[str, bool]:
    """Return the names directly in a folder, each with whether it is a folder too."""
    file_system.invalidate_cache(path)
    start = f"{path.rstrip('/')}/"
    entries = {
        entry["name"].removeprefix(start).removeprefix("./").rstrip("/"): entry["type"] == "directory"
        for entry in file_system.ls(path, detail=True)
        if entry["name"].startswith(start)
    }
    return {name: is_folder for name, is_folder in entries.items() if name.strip(".") and "/" not in name}


def _read_range(file_system: Any, path: str, *, size: int, offset: int, count: int) -> bytes:
    if file_system.async_impl and "http" not in file_system.protocol:  # A cloud's store.
        data = file_system.cat_file(path, start=offset, end=offset + count)
    else:
        # Here `cat_file` would read ahead, or load the whole file from a server that ignores the range.
        with file_system.open(path, "rb", size=size, cache_type="none") as stream:
            stream.seek(offset)
            data = stream.read(count)
    if len(data) != count:
        raise ConnectionError(f"got {len(data):,} of the {count:,} bytes that were asked for")
    return bytes(data)


def _serves_ranges(file_system: Any, path: str, *, size: int) -> bool:
    try:
        _read_range(file_system, path, size=size, offset=size - 1, count=1)
    except ValueError:  # The driver for HTTP raises this if the server sends the whole file.
        return False
    return True


def _shows_its_end(headers: Mapping[str, str], copy: Copy) -> bool:
    """Tell whether a download that was cut short would be noticed, by HTTP or by the file's own format."""
    if "Content-Length" in headers or "chunked" in headers.get("Transfer-Encoding", "").lower():
        return True
    return bool(find_unpacker(copy.open)) or copy.open().read(4) in (b"PAR1", b"PK\x03\x04")
