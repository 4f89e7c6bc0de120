"""The stages that read pairs of a path and an open file, as FileOpener gives them."""

import csv
import json
import os
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.utils.common import StreamWrapper

from textprep.compat.torchdata._rows import FlatMapper


def LineReader(source_datapipe: IterDataPipe, **options: Any) -> IterDataPipe:
    options = {"decode": False, "return_path": True} | options
    return FlatMapper(source_datapipe, partial(_read, _lines, **options))


def CSVParser(source_datapipe: IterDataPipe, **options: Any) -> IterDataPipe:
    return FlatMapper(source_datapipe, partial(_read, _csv_rows, **options))


def CSVDictParser(source_datapipe: IterDataPipe, **options: Any) -> IterDataPipe:
    return FlatMapper(source_datapipe, partial(_read, csv.DictReader, **options))


def JsonParser(source_datapipe: IterDataPipe, **options: Any) -> IterDataPipe:
    return source_datapipe.map(partial(_json_value, options), input_col=1)


def ZipArchiveLoader(datapipe: IterDataPipe, length: int = -1) -> IterDataPipe:
    return FlatMapper(datapipe, partial(_unpack, _zip_files), length=length)


def TarArchiveLoader(datapipe: IterDataPipe, mode: str = "r:*", length: int = -1) -> IterDataPipe:
    return FlatMapper(datapipe, partial(_unpack, partial(_tar_files, mode)), length=length)


def _read(parse: Any, pair: Any, skip_lines: int = 0, decode: bool = True, **options: Any) -> Iterator[Any]:
    """Yield the rows that `parse` makes of a file's lines. It gets the options that are not used here."""
    encoding, errors = options.pop("encoding", "utf-8"), options.pop("errors", "strict")
    return_path = options.pop("return_path", False)
    with closing(pair[1]) as file:
        lines: Iterator[Any] = islice(file, skip_lines, None)
        lines = (one.decode(encoding, errors) if decode and isinstance(one, bytes) else one for one in lines)
        for row in parse(lines, **options):
            yield (pair[0], row) if return_path else row


def _lines(lines: Iterator[Any], strip_newline: bool = True) -> Iterator[Any]:
    for line in lines:
        yield line.strip("\r\n" if isinstance(line, str) else b"\r\n") if strip_newline else line


def _csv_rows(lines: Iterator[str], as_tuple: bool = False, **options: Any) -> Iterator[Any]:
    return map(tuple if as_tuple else list, csv.reader(lines, **options))


def _json_value(options: dict[str, Any], file: Any) -> Any:
    with closing(file):
        return json.load(file, **options)


def _unpack(files_in: Any, pair: Any) -> Iterator[tuple[str, StreamWrapper]]:
    """Yield a path and an open file for each file in an archive. Nothing is written to the disk."""
    if not isinstance(pair, tuple) or not isinstance(pair[1].read(0), bytes):
        raise TypeError(f'Expected a path and a binary file, got {pair!r:.80}. Use FileOpener(mode="b").')
    archive = StreamWrapper(pair[1])
    for name, file in files_in(archive):
        yield os.path.normpath(f"{pair[0]}/{name}"), StreamWrapper(file, archive)
    archive.autoclose()  # Later stages may still hold its files, and the last of those closes it.


def _zip_files(stream: Any) -> Iterator[tuple[str, Any]]:
    archive = zipfile.ZipFile(stream)
    return ((entry.filename, archive.open(entry)) for entry in archive.infolist() if not entry.is_dir())


def _tar_files(mode: Any, stream: Any) -> Iterator[tuple[str, Any]]:
    archive = tarfile.open(None, mode if stream.seekable() else mode.replace(":", "|"), stream)  # noqa: SIM115
    return ((entry.name, archive.extractfile(entry)) for entry in archive if entry.isfile())
