"""Finds the files that a user's names stand for: paths, URLs, globs, folders, archives and their members."""

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from textprep.base.storage import StrPath
from textprep.base.urls import MaskedUrl, is_masked, is_url, masked, split_url
from textprep.errors import TextprepError, listed
from textprep.frames.archives import Member, archive_top
from textprep.frames.contents import STANDARD_STREAM
from textprep.frames.drivers import MissingError
from textprep.frames.folders import data_files, is_archive, natural_order, partition_files, without_wrapping
from textprep.frames.locations import AnyPath, Location, matches
from textprep.frames.partitions import with_matched_partitions, with_partitions
from textprep.frames.remote import Url

Paths = StrPath | Location | Sequence[StrPath | Location]
StorageOptions = Mapping[str, Any]

_WILDCARD = re.compile(r"[*?[]")
_CHAINED = re.compile(r"(?:zip|tar)://(.*?)::(.+)")  # fsspec's way to name a member.


def expand_paths(
    path: Paths, *, storage_options: StorageOptions | None = None, finds_every_row: bool = True
) -> list[AnyPath]:
    """Return the files that a name, URL, glob, folder, archive, "-" or a list of them stands for, in order.

    A folder of classes stands for itself, since it is one table. What this returns can be given to it again.
    """
    is_one = (
        isinstance(path, str | bytes | Mapping) or hasattr(path, "columns") or not isinstance(path, Iterable)
    )
    entries = [path] if is_one else list(path)  # type: ignore[arg-type]
    if not entries:
        raise TextprepError("No input file was given.")
    try:
        return [file for entry in entries for file in _expand(entry, storage_options or {}, finds_every_row)]
    except OSError as error:
        raise TextprepError(f"Cannot read {error.filename}: {error.strerror}.") from error


def named_folders(name: str) -> list[AnyPath]:
    """Return the folder or the archives that a name stands for, as opposed to single files."""
    found = (_unwrapped(path) for path in _find(_as_name(name), {}) if path != STANDARD_STREAM)
    return [path for path in found if path.is_dir()]


def _expand(entry: object, options: StorageOptions, finds_every_row: bool) -> list[AnyPath]:
    if isinstance(entry, Location):
        return [entry]
    name = _as_name(entry)
    files = [file for found in _find(name, options) for file in files_in(found, finds_every_row)]
    return with_matched_partitions(files, split_url(name)) if is_glob(name) and finds_every_row else files


def is_glob(name: str) -> bool:
    return bool(_WILDCARD.search(split_url(name).path)) and not os.path.exists(name)  # noqa: PTH110


def _as_name(entry: object) -> str:
    if not isinstance(entry, str | os.PathLike):
        raise TextprepError(
            f"Expected a file, got a {type(entry).__name__}. Save it as Parquet or CSV first."
        )
    name = entry.whole if isinstance(entry, MaskedUrl) else os.fsdecode(entry)
    if not name:
        raise TextprepError("The name of the input file is empty.")
    if is_masked(name):
        raise TextprepError(
            f"{name:.200} was stored without its query and its user part, since they may hold credentials. "
            "Give the whole URL again."
        )
    if chained := _CHAINED.fullmatch(name):
        archive = split_url(chained[2])
        name = "".join(archive._replace(path=f"{archive.path}/{chained[1]}"))
    if name.startswith("file://"):
        from urllib.request import url2pathname  # Slow to import.

        return url2pathname(name.removeprefix("file://"))
    return name


def _find(name: str, options: StorageOptions) -> list[AnyPath]:
    """Return the one file or folder of this name, or else the files that it matches as a glob."""
    try:
        found = _find_outside(name, options)
    except TextprepError:  # A server may answer that a path inside an archive is forbidden.
        if not (found := _find_members(name, options)):
            raise
    if found := found or _find_members(name, options):
        return found
    advice = "that you may read it" if is_url(name) else "the working folder"
    raise TextprepError(f"There is no file {masked(name):.200}. Check the name and {advice}.")


def _find_outside(name: str, options: StorageOptions) -> list[AnyPath]:
    return _find_remote(name, options) if is_url(name) else _find_local(name)


def _find_members(name: str, options: StorageOptions) -> list[AnyPath]:
    """Follow a path that goes on inside an archive, as data.zip/train.csv does."""
    url = split_url(name)
    parts = url.path.replace(os.sep, "/").split("/")
    for count in (n for n in range(1, len(parts)) if is_archive(Path(parts[n - 1]))):
        archives = _find_outside("".join(url._replace(path="/".join(parts[:count]))), options)
        inner = [part for part in parts[count:] if part not in ("", ".")]
        if found := [path for archive in archives if archive.is_file() for path in _members(archive, inner)]:
            return found
    return []


def _find_local(name: str) -> list[AnyPath]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises on "~$book.xlsx")
    if path == STANDARD_STREAM or os.path.exists(path):  # noqa: PTH110 (pathlib's raises on a very long name)
        return [path]
    may_be_glob = len(str(path)) < 4096 and "\0" not in str(path)  # Not a text given in place of a path.
    found = map(Path, glob.glob(str(path), recursive=True) if may_be_glob else [])  # noqa: PTH207
    return sorted((match for match in found if not match.is_dir()), key=natural_order)


def _find_remote(name: str, options: StorageOptions) -> list[AnyPath]:
    url = split_url(name)
    url = url._replace(scheme=url.scheme.lower())
    host, *parts = url.path.split("/")
    plain = next((index for index, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    if "*" not in url.path:  # Other wildcards may be part of a name.
        with suppress(MissingError):
            return [Url.find(url, options)]
    if plain < len(parts):
        with suppress(MissingError):
            folder = Url.find(url._replace(path="/".join([host, *parts[:plain], ""])), options)
            return _matching_files(folder, parts[plain:])
    return []


def _members(archive: AnyPath, parts: list[str]) -> list[AnyPath]:
    assert isinstance(archive, Path | Url)
    top = archive_top(archive)
    is_glob = any(map(_WILDCARD.search, parts))
    if found := _matching_files(top, parts) if is_glob else list(matches(top, parts)):
        return found
    names = [str(path).removeprefix(f"{top}/") for path in _matching_files(top, ["**"])]
    raise TextprepError(f"{archive} has no member {'/'.join(parts)!r:.200}. It holds {listed(names, 10)}.")


def _matching_files(folder: AnyPath, pattern: list[str]) -> list[AnyPath]:
    return sorted({path for path in matches(folder, pattern) if not path.is_dir()}, key=natural_order)


def _unwrapped(path: AnyPath) -> AnyPath:
    """Return what an archive holds, and anything else as it is."""
    if isinstance(path, Path | Url) and is_archive(path) and path.is_file():
        return without_wrapping(archive_top(path))
    return path


def files_in(path: AnyPath, finds_every_row: bool = True) -> list[AnyPath]:
    """Return the files with rows in a folder or an archive. Any other file stands for itself."""
    path = _unwrapped(path)
    if isinstance(path, Member) and not (path.is_file() or path.is_dir()):
        raise TextprepError(f"{path} is a link or a sparse file. Name its target, or unpack the archive.")
    if path == STANDARD_STREAM or not path.is_dir():
        return [path]
    if partitioned := partition_files(path, finds_every_row=finds_every_row):
        found = [(file, names) for table, names in partitioned for file in files_in(table, finds_every_row)]
        return with_partitions(found)
    tables = data_files(path, finds_every_row=finds_every_row)
    if tables == [path]:
        return tables
    return [file for table in tables for file in files_in(table, finds_every_row)]
