"""Reads Parquet and Arrow files, which already have names and types."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa

from textprep.base.conversion import with_plain_types
from textprep.errors import TextprepError
from textprep.frames.contents import Source
from textprep.frames.options import FRAME_BYTES
from textprep.frames.origin import with_origin

# Parquet's metadata can understate a row's size many times over, so no read is large.
MAX_PARQUET_BATCH_ROWS = 2048


def read_columnar(source: Source, format: str) -> Iterator[pa.RecordBatch]:
    first_row = 1
    # Arrow's threads can outlive the interpreter while they hold a Python file, so it opens its own.
    with (
        pa.OSFile(os.fsencode(source.path)) if source.path else source.open() as stream,
        naming_damage(source.name, format),
    ):
        for batch in _parquet_batches(stream) if format == "parquet" else _arrow_batches(stream):
            if len(set(batch.schema.names)) < batch.num_columns:
                raise TextprepError(f"{source.name} has two columns with the same name. Rename one.")
            rows = np.arange(len(batch)) + first_row
            # A dictionary changes from batch to batch.
            yield with_origin(with_plain_types(batch, decode=True), source.name, rows, "row")
            first_row += len(batch)


@contextmanager
def naming_damage(name: object, format: str = "parquet") -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise TextprepError(
            f"{name} cannot be read as {format.title()} ({str(error).strip()[:200]}). "
            "It may be damaged or cut short; if it is in another format, pass --format."
        ) from error


def open_parquet(file: Any, **options: Any) -> Any:
    """Open a ParquetFile that verifies page checksums, where the file has them."""
    import pyarrow.parquet  # Slow to import, and most inputs are text.

    return pyarrow.parquet.ParquetFile(file, page_checksum_verification=True, **options)


def check_rows(found: int, stated: int) -> None:
    """Refuse a file whose number of rows is not the one that its footer states.

    Checksums cover neither the footer nor the pages' headers, where the counts are.
    """
    if found != stated:
        raise pa.ArrowInvalid(f"found {found} rows where its footer says {stated}")


def _parquet_batches(stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    # Without these two options Arrow holds a whole row group, or all that it has read.
    file = open_parquet(stream, pre_buffer=False, buffer_size=1 << 20)
    yield _empty_batch(file.schema_arrow)
    found = 0
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = FRAME_BYTES * group.num_rows // max(group.total_byte_size, 1)
        batch_rows = min(max(rows, 1), MAX_PARQUET_BATCH_ROWS)
        for batch in file.iter_batches(batch_rows, row_groups=[index], use_threads=False):
            batch.validate(full=True)
            found += len(batch)
            yield batch
    check_rows(found, file.metadata.num_rows)


def _arrow_batches(stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
    yield _empty_batch(reader.schema)
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        batch.validate(full=True)  # Arrow trusts a file's offsets, and would crash on damaged ones.
        yield batch


def _empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    """Make a batch with no rows. It comes first, so that a file with no rows still has its columns."""
    return pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)
