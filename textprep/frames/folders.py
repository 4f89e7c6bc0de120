"""Tells which files of a folder hold its rows, and names the others."""

import logging
import os
import re
from pathlib import Path

from textprep.errors import TextprepError, listed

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
# A table in an archive counts as a data file, so that the reader refuses it by name and no rows are missed.
_ARCHIVES = (".zip", ".7z", ".rar", ".br")
_PACKED = re.compile(rf"(\.(gz|zst|zstd|bz2|xz|lz4)|{'|'.join(map(re.escape, _ARCHIVES))})$", re.IGNORECASE)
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


def data_suffix(path: Path) -> str:
    """Return the suffix that names the format: `.csv` for `Data.CSV.gz`."""
    return Path(_unpacked_name(path).lower()).suffix


def data_files(folder: Path, *, finds_every_row: bool = True) -> list[Path]:
    """Return the tables in a folder, or the folder itself if it is a folder of classes."""
    try:
        entries = _entries(folder, finds_every_row)
        classes = {path.parent for path in class_documents(folder, finds_every_row=finds_every_row)}
        tables = [] if classes else list(filter(_is_table, entries))
    except OSError as error:
        raise TextprepError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if not (classes or tables):
        raise TextprepError(
            f"The folder {folder} holds no data file ({', '.join(FORMAT_OF_SUFFIX)}), and no folder of text "
            "files for each class. If the data is in a folder inside it, give the path of that inner "
            "folder."
        )
    if finds_every_row:  # A packed copy beside a file would double its rows.
        plain = {path.name for path in tables if not _PACKED.search(path.name)}
        tables = [path for path in tables if path.name in plain or _unpacked_name(path) not in plain]
    used = classes.union(tables)
    if others := [path.name for path in entries if path not in used]:
        logger.warning("%s also holds %s, from which no rows are read.", folder, listed(others, 10))
    return tables or [folder]


def class_documents(folder: Path, *, finds_every_row: bool = True) -> list[Path]:
    """Return the files in a folder's class folders, or nothing if it is not a folder of classes.

    A few stray `.txt` files beside the class folders are ignored, since IMDb has some.
    """
    entries, classes = _entries(folder, finds_every_row), []
    tables = list(filter(_is_table, entries))
    if any(data_suffix(path) != ".txt" for path in tables):
        return []
    for inner in entries:
        if inner.is_dir() and not inner.name.startswith("_") and (not tables or os.access(inner, os.R_OK)):
            files = _listing(inner, finds_every_row)
            if any(path.is_dir() for path in files):
                return []
            classes.append(
                [path for path in files if path.is_file() and (finds_every_row or is_document(path))]
            )
    sizes = list(filter(None, (sum(map(is_document, files)) for files in classes)))
    has_classes = len(sizes) > 1 and min(sizes) > len(tables) if tables else bool(sizes)
    return [path for files in classes for path in files] if has_classes else []


def is_document(path: Path) -> bool:
    """Tell whether a file's name says that it holds one text."""
    return path.suffix.lower() not in _ARCHIVES and bool(_DOCUMENT_SUFFIX.fullmatch(data_suffix(path)))


def natural_order(path: Path) -> str:
    """Return a sort key that puts part-2 before part-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(path))


def _entries(folder: Path, finds_every_row: bool) -> list[Path]:
    """List the top of a data set's folder, without the files that only describe the data."""
    return [
        path
        for path in _listing(folder, finds_every_row)
        if not ((_SIDE_FILE.fullmatch(path.name) or _LICENCE.fullmatch(path.name)) and path.is_file())
    ]


def _listing(folder: Path, finds_every_row: bool) -> list[Path]:
    paths = [
        path
        for path in folder.iterdir()
        if not (_CLUTTER.fullmatch(path.name) or (_README.fullmatch(path.name) and path.is_file()))
        and (finds_every_row or not _UNSEEN_BY_OLD_RUNS.fullmatch(path.name))
    ]
    return sorted(paths, key=natural_order)


def _is_table(path: Path) -> bool:
    return data_suffix(path) in FORMAT_OF_SUFFIX and not path.name.startswith("_") and path.is_file()


def _unpacked_name(path: Path) -> str:
    return _PACKED.sub("", path.name)
