"""Tells which files of a folder hold its rows, and names the others."""

import logging
import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from textprep.errors import TextprepError, listed
from textprep.frames.locations import AnyPath

logger = logging.getLogger(__name__)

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
_COMPRESSED = r"\.(gz|zst|zstd|bz2|xz|lz4)"
_ARCHIVE = re.compile(rf"\.(zip|tar({_COMPRESSED})?|tgz|tbz2|txz|tzst)$", re.IGNORECASE)
# A table in one of these counts as a data file, so that the reader refuses it by name and no rows are missed.
_ANY_ARCHIVE = re.compile(rf"{_ARCHIVE.pattern}|\.(7z|rar|br)$", re.IGNORECASE)
_PACKED = re.compile(rf"({_ANY_ARCHIVE.pattern}|{_COMPRESSED}$)", re.IGNORECASE)
# The tables of Hive, Athena and Spark that have no suffix, or that of a text.
_HIVE_TABLE = re.compile(r"\d{6}_\d+(_copy_\d+)?|\d{8}_\d{6}_[\w-]+|part-\d{5}([\w-]*|-.*\.txt)")
PARTITION = re.compile(r"[^=]+=.*")
_MARKUP = r"\.(x?html?|xml|rst)"
_DOCUMENT_SUFFIX = re.compile(rf"|\.(te?xt|md|eml|[0-9a-f]*[0-9][0-9a-f]*)|{_MARKUP}")  # Mail goes by number.
# Hidden files, what file managers and office programs leave behind, and pictures.
_CLUTTER = re.compile(
    r"(\.|~\$).*|__macosx|__pycache__|thumbs\.db|desktop\.ini|.*\.(png|jpe?g|gif|svg|webp)", re.IGNORECASE
)
# The files that describe a data set: Spark's markers, and those of `save_to_disk` in `datasets`.
_SIDE_FILE = re.compile(r"_[^.]*|(dataset_info|dataset_dict|state)\.json")
_PROSE_SUFFIX = r"(\.(.*\.)?(txt|md|rst|html|pdf))?"
_README = re.compile(f"readme{_PROSE_SUFFIX}", re.IGNORECASE)
_LICENCE = re.compile(f"licen[cs]e{_PROSE_SUFFIX}", re.IGNORECASE)
_UNSEEN_BY_OLD_RUNS = re.compile(
    rf"_.*|(readme|license)(\..*)?|.*((?!\.gz){_PACKED.pattern}|{_MARKUP}(\.gz)?)", re.IGNORECASE
)


def data_suffix(path: AnyPath) -> str:
    """Return the suffix that names the format: `.csv` for `Data.CSV.gz`."""
    stem, _, suffix = _unpacked_name(path).lower().rpartition(".")  # A Path is slow to make for each text.
    return f".{suffix}" if stem and suffix else ""


def is_archive(path: AnyPath) -> bool:
    """Tell whether a file's name says that it is a zip or a tar archive."""
    return bool(_ARCHIVE.search(path.name))


def without_wrapping(path: AnyPath) -> AnyPath:
    """Return the one file or folder that an archive holds, however deep, or else the archive's top."""
    while path.is_dir() and len(entries := _entries(path, True)) == 1 and not _is_partition(entries[0]):
        path = entries[0]
    return path


def data_files(folder: AnyPath, *, finds_every_row: bool = True) -> list[AnyPath]:
    """Return the tables in a folder, or the folder itself if it is a folder of classes.

    An archive beside tables is more often their origin or a backup than more rows. So an archive counts only
    if it is named as a table is, such as part-2.csv.zip, or if the folder holds no table.
    """
    entries = _entries(folder, finds_every_row)
    classes = class_folders(folder, finds_every_row=finds_every_row)
    tables = [] if classes else _tables(entries, finds_every_row)
    if not (classes or tables):
        inner = (path for entry in entries if entry.is_dir() for path in _listing(entry, finds_every_row))
        nested = next(
            (f" A class folder cannot hold a folder, as {path} is." for path in inner if path.is_dir()), ""
        )
        raise TextprepError(
            f"The folder {folder} holds no data file ({', '.join(FORMAT_OF_SUFFIX)}), and no folder of text "
            "files for each class. If the data is in a folder inside it, give the path of that inner "
            f"folder.{f' It holds {listed([path.name for path in entries], 10)}.' if entries else ''}{nested}"
        )
    _warn_of_others(folder, entries, {*classes, *tables})
    return tables or [folder]


def partition_files(folder: AnyPath, *, finds_every_row: bool = True) -> list[tuple[AnyPath, list[str]]]:
    """Return the tables of a Hive-partitioned folder, each with the names of the partitions that it is in.

    Return nothing for any other folder, such as one that has tables of its own, or texts in its subfolders.
    """
    entries = _entries(folder, finds_every_row)
    if not any(map(_is_partition, entries)) or any(map(_is_table, entries)):
        return []
    classes = class_folders(folder, finds_every_row=finds_every_row)
    if classes and not (finds_every_row and any(map(_is_hive_table, chain(*classes.values())))):
        return []
    return list(_walk_partitions(folder, [], finds_every_row))


def _walk_partitions(
    folder: AnyPath, names: list[str], finds_every_row: bool
) -> Iterator[tuple[AnyPath, list[str]]]:
    entries = _entries(folder, finds_every_row)
    partitions = list(filter(_is_partition, entries))
    tables = (_tables(entries, finds_every_row) or list(filter(_is_hive_table, entries))) if names else []
    _warn_of_others(folder, entries, {*partitions, *tables})
    yield from ((table, names) for table in tables)
    for inner in partitions:
        yield from _walk_partitions(inner, [*names, inner.name], finds_every_row)


def _tables(entries: list[AnyPath], finds_every_row: bool) -> list[AnyPath]:
    tables = list(filter(_is_table, entries))
    if finds_every_row:  # A packed copy beside a file would double its rows.
        plain = {path.name for path in tables if not _PACKED.search(path.name)}
        tables = [path for path in tables if path.name in plain or _unpacked_name(path) not in plain]
    return tables or [path for path in entries if is_archive(path) and path.is_file()]


def _warn_of_others(folder: AnyPath, entries: list[AnyPath], used: set[AnyPath]) -> None:
    if others := [path.name for path in entries if path not in used]:
        logger.warning("%s also holds %s, from which no rows are read.", folder, listed(others, 10))


def class_folders(folder: AnyPath, *, finds_every_row: bool = True) -> dict[AnyPath, list[AnyPath]]:
    """Return a folder's class folders with their files, or nothing if it is not a folder of classes.

    A few stray `.txt` files beside the class folders are ignored, since IMDb has some.
    """
    entries, classes = _entries(folder, finds_every_row), {}
    tables = list(filter(_is_table, entries))
    if any(data_suffix(path) != ".txt" for path in tables):
        return {}
    for inner in entries:
        if inner.is_dir() and not inner.name.startswith("_") and (not tables or _is_readable(inner)):
            files = _listing(inner, finds_every_row)
            if any(path.is_dir() for path in files):
                return {}
            classes[inner] = [
                path for path in files if path.is_file() and (finds_every_row or is_document(path))
            ]
    sizes = list(filter(None, (sum(map(is_document, files)) for files in classes.values())))
    has_classes = len(sizes) > 1 and min(sizes) > len(tables) if tables else bool(sizes)
    return {inner: files for inner, files in classes.items() if files} if has_classes else {}


def is_document(path: AnyPath) -> bool:
    """Tell whether a file's name says that it holds one text."""
    return not _ANY_ARCHIVE.search(path.name) and bool(_DOCUMENT_SUFFIX.fullmatch(data_suffix(path)))


def natural_order(path: AnyPath) -> str:
    """Return a sort key that puts part-2 before part-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(path))


def _entries(folder: AnyPath, finds_every_row: bool) -> list[AnyPath]:
    """List the top of a data set's folder, without the files that only describe the data."""
    return [
        path
        for path in _listing(folder, finds_every_row)
        if not ((_SIDE_FILE.fullmatch(path.name) or _LICENCE.fullmatch(path.name)) and path.is_file())
    ]


def _listing(folder: AnyPath, finds_every_row: bool) -> list[AnyPath]:
    paths = [
        path
        for path in folder.iterdir()
        if not (_CLUTTER.fullmatch(path.name) or (_README.fullmatch(path.name) and path.is_file()))
        and (finds_every_row or not _UNSEEN_BY_OLD_RUNS.fullmatch(path.name))
    ]
    return sorted(paths, key=natural_order)


def _is_table(path: AnyPath) -> bool:
    return data_suffix(path) in FORMAT_OF_SUFFIX and not path.name.startswith("_") and path.is_file()


def _is_partition(path: AnyPath) -> bool:
    return bool(PARTITION.fullmatch(path.name)) and path.is_dir()


def _is_hive_table(path: AnyPath) -> bool:
    return bool(_HIVE_TABLE.fullmatch(path.name)) and path.is_file()


def _is_readable(path: AnyPath) -> bool:
    return not isinstance(path, Path) or os.access(path, os.R_OK)


def _unpacked_name(path: AnyPath) -> str:
    return _PACKED.sub("", path.name)
