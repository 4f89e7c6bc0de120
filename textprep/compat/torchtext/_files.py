"""Files that are the user's own, or are downloaded once."""

import csv
import hashlib
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from textprep.base.download import cache_folder, download
from textprep.base.storage import StrPath
from textprep.errors import TextprepError


class FileError(RuntimeError, TextprepError):
    """The error for a missing or damaged file. It is a RuntimeError, as in torchtext."""


@contextmanager
def reading(what: str, advice: str) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        EOFError,
        ValueError,
        csv.Error,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise FileError(f"Cannot read {what}: {str(error).rstrip('.'):.400}. {advice}") from error


def local_file(path_or_url: StrPath) -> Path:
    name = os.fspath(path_or_url)
    if not name.startswith(("http://", "https://")):
        return Path(name).expanduser()
    # A folder for each URL, since many end in the same name, such as vocab.txt.
    path = cache_folder() / "torchtext" / hashlib.sha256(name.encode()).hexdigest()[:16] / file_name(name)
    with reading(path.name, "Give the path of a copy instead."):
        if not path.is_file():
            download(name, path)
    return path


def file_name(url: str) -> str:
    return Path(url.partition("?")[0]).name
