"""Reads Parquet and Arrow files, which already have names and types."""

import os
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError
from textprep.frames.options import FRAME_BYTES
from textprep.frames.origin import with_origin
from textprep.frames.sources import Source

# Parquet's metadata can understate a row's size many times over, so no read is large.
MAX_PARQUET_BATCH_ROWS = 2048


def read_columnar(source: Source, format: str) -> Iterator[pa.RecordBatch]:
    first_row = 1
    # Arrow's threads can outlive the interpreter while they hold a Python file, so it opens its own.
    with source.open() if source.is_gzipped else pa.OSFile(os.fsencode(source.path)) as stream:
        try:
            for batch in _parquet_batches(stream) if format == "parquet" else _arrow_batches(stream):
                if len(set(batch.schema.names)) < batch.num_columns:
                    raise TextprepError(f"{source.name} has two columns with the same name. Rename one.")
                rows = np.arange(len(batch)) + first_row
                yield with_origin(_with_plain_types(batch), source.name, rows, "row")
                first_row += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise TextprepError(
                f"{source.name} cannot be read as {format.title()} ({str(error).strip()}). "
                "It may be cut short; if it is in another format, pass --format."
            ) from error


def _parquet_batches(stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet  # Slow to import, and most inputs are text.

    # Without these two options Arrow holds a whole row group, or all that it has read.
    file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20)
    yield _empty_batch(file.schema_arrow)
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = FRAME_BYTES * group.num_rows // max(group.total_byte_size, 1)
        batch_rows = min(max(rows, 1), MAX_PARQUET_BATCH_ROWS)
        yield from file.iter_batches(batch_rows, row_groups=[index], use_threads=False)


def _arrow_batches(stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
    yield _empty_batch(reader.schema)
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        batch.validate(full=True)  # Arrow trusts a file's offsets, and would crash on damaged ones.
        yield batch


def _empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    """Comes first, so that a file with no rows still has its columns."""
    return pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)


def _with_plain_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Most Arrow kernels reject string views, and a dictionary changes from batch to batch."""
    fields = [field.with_type(_plain_type(field.type)) for field in batch.schema]
    columns = [_cast(column, field.type) for column, field in zip(batch.columns, fields, strict=True)]
    return pa.record_batch(columns, schema=pa.schema(fields, batch.schema.metadata))


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return column.dictionary.cast(kind).take(column.indices)
    return column.cast(kind)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        item = kind.value_field.with_type(_plain_type(kind.value_type))
        return pa.list_(item) if pa.types.is_list(kind) else pa.large_list(item)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    return kind
