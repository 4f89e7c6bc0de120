"""Writes a stream of record batches to a file, whole or not at all."""

import base64
import gzip
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from textprep.base.pools import ThreadPool
from textprep.base.storage import StrPath, atomic_path
from textprep.base.urls import refuse_url
from textprep.errors import TextprepError
from textprep.frames.blocks import in_blocks
from textprep.frames.formats.formula_guard import guarded
from textprep.frames.sources import STANDARD_STREAM

TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
BINARY_SUFFIXES = (".parquet", ".arrow")

_text = partial(pa.scalar, type=pa.large_string())
Metadata = Callable[[], dict[bytes, bytes]]


def check_output_path(path: StrPath) -> None:
    """Refuse an unknown suffix or a place that cannot be written to, before any work starts."""
    refuse_url(path)
    path = Path(path).expanduser()
    if path == STANDARD_STREAM:
        return
    if _text_suffix(path) not in TEXT_SUFFIXES and path.suffix.lower() not in BINARY_SUFFIXES:
        raise TextprepError(
            f"Cannot tell which format to write {path} in. End its name with {', '.join(TEXT_SUFFIXES)} "
            f"(each with .gz if you like), {' or '.join(BINARY_SUFFIXES)}."
        )
    check_writable(path)


def _text_suffix(path: Path) -> str:
    """Return the suffix before any `.gz`, which is the only compression that is written."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_writable(path: Path) -> None:
    try:
        if path.exists() and not path.is_file():
            raise TextprepError(f"Cannot write {path}: it is a folder or a device. Name a file.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
    except OSError as error:
        raise TextprepError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise TextprepError(f"Cannot write {path}: {folder} is not a folder that you may write to.")


def write_frames(
    frames: Iterable[pa.RecordBatch],
    path: StrPath,
    *,
    row_group_rows: int | None = None,
    metadata: Metadata | None = None,
    drafting: AbstractContextManager[Path] | None = None,
) -> int:
    """Write frames in the format that the suffix names ("-" is CSV on standard output); return the rows.

    A Parquet row group or an Arrow batch holds `row_group_rows` rows, or else one frame.
    `metadata` is called after the last frame, for a Parquet file's schema.
    `drafting` takes the place of `atomic_path`, which replaces whatever file is there.
    """
    check_output_path(path)
    path, remaining, rows = Path(path).expanduser(), iter(frames), 0
    first = next(remaining, pa.record_batch([]))

    def counted() -> Iterator[pa.RecordBatch]:
        nonlocal rows
        for frame in chain([first], remaining):
            if not frame.schema.equals(first.schema):
                raise TextprepError(
                    f"The frames for {path} change their columns or types after row {rows}. Give every "
                    "frame the same columns and types."
                )
            rows += len(frame)
            yield frame

    if path == STANDARD_STREAM:
        _print(_delimited(counted(), first.schema, ","))
        return rows
    try:
        with drafting or atomic_path(path) as draft, draft.open("wb") as file:
            if (suffix := path.suffix.lower()) in BINARY_SUFFIXES:
                tables = (pa.Table.from_batches([frame]) for frame in counted() if len(frame))
                groups = in_blocks(tables, row_group_rows) if row_group_rows else tables
                _write_binary(groups, first.schema, file, suffix, metadata)
            else:
                # No name or time in gzip's header, so the same rows give the same bytes.
                with gzip.GzipFile("", "wb", 6, file, mtime=0) if suffix == ".gz" else file as stream:
                    stream.writelines(map(str.encode, _as_text(counted(), first.schema, _text_suffix(path))))
    except OSError as error:
        raise TextprepError(f"Cannot write {path}: {error.strerror or error}.") from error
    return rows


def _print(texts: Iterator[str]) -> None:
    sys.stdout.flush()
    for text in texts:
        try:
            _print_text(text)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise TextprepError(f"Cannot write to standard output: {error.strerror or error}.") from error


def _print_text(text: str) -> None:
    if hasattr(sys.stdout, "buffer"):  # UTF-8 whatever the locale. Notebooks have no buffer.
        rest = memoryview(text.encode())
        while rest:  # Unbuffered, it may write only a part, and fail on the next call.
            rest = rest[sys.stdout.buffer.write(rest) :]
    else:
        sys.stdout.write(text)
    sys.stdout.flush()


def _write_binary(
    groups: Iterator[pa.Table], schema: pa.Schema, file: IO[bytes], suffix: str, metadata: Metadata | None
) -> None:
    new_writer = (
        partial(pq.ParquetWriter, write_page_checksum=True) if suffix == ".parquet" else pa.ipc.new_file
    )
    with new_writer(file, schema) as writer:
        _write_while_computing(groups, lambda group: writer.write_table(group.combine_chunks(), len(group)))
        if metadata and suffix == ".parquet":  # Arrow reads a schema's metadata from this key.
            stored = schema.with_metadata(metadata()).serialize()
            writer.add_key_value_metadata({**metadata(), b"ARROW:schema": base64.b64encode(stored)})


def _write_while_computing(groups: Iterator[pa.Table], write: Callable[[pa.Table], None]) -> None:
    """Compress and write each group on a second thread, while this thread computes the next group."""
    writing: Future[None] | None = None
    with ThreadPool(1, "textprep-write") as helper:
        for group in groups:
            if writing:
                writing.result()
            writing = helper.submit(write, group)
    if writing:
        writing.result()


def _as_text(frames: Iterator[pa.RecordBatch], schema: pa.Schema, suffix: str) -> Iterator[str]:
    if suffix in (".csv", ".tsv"):
        yield from _delimited(frames, schema, "," if suffix == ".csv" else "\t")
    elif suffix == ".jsonl":
        for frame in frames:
            yield "".join(f"{_to_json(row)}\n" for row in frame.to_pylist())
    else:
        yield "["
        separator = "\n"
        for frame in filter(len, frames):
            yield separator + ",\n".join(map(_to_json, frame.to_pylist()))
            separator = ",\n"
        yield "\n]\n"


def _delimited(frames: Iterator[pa.RecordBatch], schema: pa.Schema, delimiter: str) -> Iterator[str]:
    if not schema.names:
        return
    header = [pa.array([name]) for name in schema.names]
    for columns in chain([header], (frame.columns for frame in frames)):
        cells = [_cells(column, delimiter, is_only_column=len(columns) == 1) for column in columns]
        lines = pc.binary_join_element_wise(*cells, _text(delimiter))
        yield "\n".join([*lines.to_pylist(), ""])


def _cells(column: pa.Array, delimiter: str, *, is_only_column: bool) -> pa.Array:
    cells = _strings(column).fill_null("")
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        cells = guarded(cells)
    # Also quoted: a formula after another separator, at which some spreadsheets split, and a lone empty cell.
    special = rf'["\r\n{delimiter}]|[,;\t] *[-=+@]' + (r"|^\s*$" if is_only_column else "")
    quote = _text('"')
    quoted = pc.binary_join_element_wise(quote, pc.replace_substring(cells, '"', '""'), quote, _text(""))
    return pc.if_else(pc.match_substring_regex(cells, special), quoted, cells)


def _strings(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.large_string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Lists, structs and bytes.
        values = column.to_pylist()
        return pa.array([None if value is None else _to_json(value) for value in values], pa.large_string())


def _to_json(value: Any) -> str:
    try:
        return _ENCODER.encode(value)
    except ValueError:  # JSON has no NaN or infinity.
        return _ENCODER.encode(
            json.loads(json.dumps(value, default=_other_as_string), parse_constant=lambda _: None)
        )


def _other_as_string(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_other_as_string)
