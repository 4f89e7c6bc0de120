"""The two columns that say where each row came from."""

import json
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

FILE_COLUMN = "__file__"
LINE_COLUMN = "__line__"

Unit = Literal["line", "row"]


def place(frame: pa.RecordBatch | pa.Table, row: int) -> str:
    """Name a row for a message, as in "tickets.csv, line 12"."""
    if LINE_COLUMN not in frame.schema.names:
        return f"row {row + 1}"
    unit = (frame.schema.field(LINE_COLUMN).metadata or {}).get(b"unit", b"line").decode()
    return f"{frame[FILE_COLUMN][int(row)].as_py()}, {unit} {frame[LINE_COLUMN][int(row)].as_py()}"


def with_origin(
    frame: pa.RecordBatch,
    file: str,
    numbers: Sequence[int] | np.ndarray,
    unit: Unit = "line",
) -> pa.RecordBatch:
    frame = without_origin(frame).append_column(FILE_COLUMN, pa.repeat(valid_name(file), len(numbers)))
    field = pa.field(LINE_COLUMN, pa.int64(), metadata={"unit": unit})
    return frame.append_column(field, pa.array(numbers, pa.int64()))


def valid_name(file: str) -> str:
    """Replace what is not valid Unicode in a file name, since an Arrow string cannot hold it."""
    return file.encode(errors="surrogateescape").decode(errors="replace")


def with_layout(frame: pa.RecordBatch, **facts: str | int | None) -> pa.RecordBatch:
    """Note how the file is written, for `layout`. An earlier note of the same fact holds."""
    index = frame.schema.get_field_index(LINE_COLUMN)
    field = frame.schema.field(index)
    noted = field.with_metadata({**field.metadata, b"layout": json.dumps(facts | layout(frame.schema))})
    return frame.set_column(index, noted, frame[index])


def layout(schema: pa.Schema) -> dict[str, Any]:
    """Return the first file's format and, where they apply, its encoding, delimiter and so on."""
    if LINE_COLUMN not in schema.names:
        return {}
    return json.loads(schema.field(LINE_COLUMN).metadata.get(b"layout", "{}"))


def without_origin(frame: pa.RecordBatch) -> pa.RecordBatch:
    names = frame.schema.names
    return frame.select([index for index, name in enumerate(names) if name not in (FILE_COLUMN, LINE_COLUMN)])


def line_columns(frame: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return the columns that tell a user where each row came from. One file needs no `file` column."""
    if LINE_COLUMN not in frame.schema.names:
        return {}
    files = {"file": frame[FILE_COLUMN]} if len(frame[FILE_COLUMN].unique()) > 1 else {}
    return files | {"line": frame[LINE_COLUMN]}
