"""The error for a file that cannot be read or downloaded."""

import csv
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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


def file_name(url: str) -> str:
    return Path(url.partition("?")[0]).name
