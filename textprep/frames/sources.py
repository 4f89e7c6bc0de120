"""Finds input files and opens them as bytes, whether plain, gzipped or piped in."""

import glob
import gzip
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from textprep.base.storage import StrPath
from textprep.errors import TextprepError
from textprep.frames.options import EXPANSION_BYTES, EXPANSION_RATIO

Paths = StrPath | Sequence[StrPath]

STANDARD_STREAM = Path("-")
FORMAT_OF_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".xls": "xlsx",
    ".ods": "xlsx",
    ".txt": "lines",
}
# Hugging Face's `save_to_disk` leaves these beside the data.
SIDE_FILES = {"dataset_info.json", "dataset_dict.json", "state.json"}
IGNORED_NAME = re.compile(r"[._]|~\$|(readme|license)(\.|$)", re.IGNORECASE)
DOCUMENT_SUFFIX = re.compile(r"|\.(te?xt|md|eml|[0-9a-f]*[0-9][0-9a-f]*)")  # Mail and news go by number.


@dataclass(frozen=True)
class Source:
    """One input that can be read any number of times."""

    name: str
    path: Path

    @property
    def suffix(self) -> str:
        return data_suffix(Path(self.name))

    @property
    def is_gzipped(self) -> bool:
        with self.path.open("rb") as stream:
            return stream.read(2) == b"\x1f\x8b"

    def open(self) -> IO[bytes]:
        return gzip.open(self.path) if self.is_gzipped else self.path.open("rb")  # type: ignore[return-value]

    @property
    def max_bytes(self) -> int:
        """The most that the file may expand to."""
        return max(EXPANSION_BYTES, EXPANSION_RATIO * self.path.stat().st_size)

    def too_large(self, advice: str) -> TextprepError:
        return TextprepError(
            f"{self.name} expands past the limit, which is {EXPANSION_BYTES >> 20} MiB or "
            f"{EXPANSION_RATIO} times the file's size, whichever is more. {advice}"
        )

    def check_gzip_size(self) -> None:
        with self.open() as stream:
            if self.is_gzipped and stream.seek(self.max_bytes + 1) > self.max_bytes:
                raise self.too_large("If that is intended, unpack it first.")


def data_suffix(path: Path) -> str:
    """Return the suffix that names the format: `.csv` for `Data.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def expand_paths(path: Paths) -> list[Path]:
    """Return the files that a file name, glob, folder, "-" or a list of them stands for, in reading order.

    A folder of classes stands for itself, since it is one table.
    """
    is_one = (
        isinstance(path, str | bytes | Mapping) or hasattr(path, "columns") or not isinstance(path, Iterable)
    )
    entries = [path] if is_one else list(path)  # type: ignore[arg-type]
    if not entries:
        raise TextprepError("No input file was given.")
    return [file for entry in entries for file in _expand(entry)]


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    """Yield a path as a source that can be read any number of times.

    Detection reads an input more than once, so a pipe is first copied to a temporary file.
    """
    if path != STANDARD_STREAM and (path.is_file() or path.is_dir()):
        yield Source(str(path), path)
        return
    with ExitStack() as stack:
        piped = path == STANDARD_STREAM
        pipe = sys.stdin.buffer if piped else stack.enter_context(path.open("rb"))
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="textprep-"))) / "input"
        with copy.open("wb") as stream:
            shutil.copyfileobj(pipe, stream)
        yield Source("standard input" if piped else str(path), copy)


def _expand(entry: object) -> list[Path]:
    if not isinstance(entry, str | os.PathLike):
        raise TextprepError(
            f"Expected a file, got a {type(entry).__name__}. Save it as Parquet or CSV first."
        )
    if not os.fspath(entry):
        raise TextprepError("The name of the input file is empty.")
    path = Path(os.path.expanduser(entry))  # noqa: PTH111 (pathlib's raises on "~$book.xlsx")
    if path == STANDARD_STREAM:
        return [path]
    if os.path.isdir(path):  # noqa: PTH112 (pathlib's raises on a very long name)
        return _data_files(path)
    if os.path.exists(path):  # noqa: PTH110
        return [path]
    may_be_glob = len(str(path)) < 4096 and "\0" not in str(path)  # Not a text given in place of a path.
    matches = map(Path, glob.glob(str(path), recursive=True) if may_be_glob else [])  # noqa: PTH207
    if files := [match for match in matches if not match.is_dir()]:
        return sorted(files, key=_natural_order)
    raise TextprepError(f"There is no file {path!s:.200}. Check the name and the working folder.")


def class_documents(folder: Path) -> list[Path]:
    """Return the text files in a folder's class folders, or nothing if it is not a folder of classes.

    The folder may also hold a few text files of its own, as IMDb's does.
    """
    own, classes = _listing(folder), []
    tables = [path for path in own if _is_data_file(path)]
    if any(data_suffix(path) != ".txt" for path in tables):
        return []
    for entries in (
        _listing(path) for path in own if path.is_dir() and (not tables or os.access(path, os.R_OK))
    ):
        documents = [path for path in entries if DOCUMENT_SUFFIX.fullmatch(data_suffix(path))]
        if any(path.is_dir() for path in entries):
            return []
        if documents:
            classes.append([path for path in documents if path.is_file()])
    outweigh = len(classes) > 1 and all(len(documents) > len(tables) for documents in classes)
    return [path for documents in classes for path in documents] if outweigh or not tables else []


def _data_files(folder: Path) -> list[Path]:
    try:
        files = [folder] if class_documents(folder) else list(filter(_is_data_file, _listing(folder)))
    except OSError as error:
        raise TextprepError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if not files:
        raise TextprepError(
            f"The folder {folder} holds no data file ({', '.join(FORMAT_OF_SUFFIX)}), and no folder of text "
            "files for each class. If the data is in a folder inside it, give the path of that inner "
            "folder."
        )
    return files


def _listing(folder: Path) -> list[Path]:
    return sorted(
        (path for path in folder.iterdir() if not IGNORED_NAME.match(path.name)), key=_natural_order
    )


def _is_data_file(path: Path) -> bool:
    return data_suffix(path) in FORMAT_OF_SUFFIX and path.name not in SIDE_FILES and path.is_file()


def _natural_order(path: Path) -> str:
    """Return a sort key that puts part-2 before part-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(path))
