"""Whatever a user calls a column, as one Arrow array."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from textprep.errors import ColumnTypeError, TextprepError

# An Arrow array (sliced or chunked too), a list, a NumPy array, or a Polars or pandas Series.
Column = Any


def as_array(column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    if isinstance(column, pa.ChunkedArray):
        return _join_chunks(column)
    if isinstance(column, str | bytes | Mapping | set) or hasattr(column, "columns") or column is None:
        raise ColumnTypeError(
            "Expected a column (an Arrow array, a list, or a Polars or pandas Series), "
            f'got {type(column).__name__}. Pass [text] for one text, or frame["text"] for a frame.'
        )
    if hasattr(column, "to_arrow"):
        return as_array(column.to_arrow())
    try:
        return as_array(pa.array(column))
    except UnicodeEncodeError as error:
        row = next(row for row, cell in enumerate(column) if _holds(cell, error.object))
        raise TextprepError(
            f"Row {row} is not valid Unicode: it holds the lone surrogate {error.object[error.start]!a}. "
            'Mend it where it was decoded, or with text.encode(errors="replace").decode().'
        ) from None
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise ColumnTypeError(f"Expected a column whose cells have one type: {error}.") from error


def as_strings(column: Column, step: str) -> pa.LargeStringArray:
    array = as_array(column)
    if not (is_string(array.type) or pa.types.is_null(array.type) or array.null_count == len(array)):
        raise ColumnTypeError(f"{step} expects a column of strings, got {array.type}.")
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.large_string())
    if pa.types.is_dictionary(array.type):
        return large_strings(array.dictionary).take(array.indices)
    return large_strings(array)


def large_strings(array: pa.Array) -> pa.LargeStringArray:
    # Even a cast that changes nothing has a cost that small frames feel.
    return array if isinstance(array, pa.LargeStringArray) else array.cast(pa.large_string())


def is_string(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def assign(frame: Any, /, **columns: Column) -> Any:
    """A copy of `frame` with these columns added, or replaced where they exist.

    A record batch, a table, or a Polars or pandas DataFrame gives its own kind, and a mapping a dict.
    """
    arrays = {name: as_array(column) for name, column in columns.items()}
    if isinstance(frame, Mapping) and type(frame).__module__.startswith("datasets."):
        # `Dataset.map` refuses a dict that holds Arrow arrays.
        return {**frame, **{name: array.to_pylist() for name, array in arrays.items()}}
    if isinstance(frame, Mapping):
        return {**frame, **arrays}
    set_column = _column_setter(frame)
    for name, array in arrays.items():
        if len(array) != len(frame):
            raise TextprepError(f"Column {name!r} has {len(array)} rows, but the frame has {len(frame)}.")
        frame = set_column(frame, name, array)
    return frame


def _column_setter(frame: Any) -> Callable[[Any, str, pa.Array], Any]:
    if isinstance(frame, pa.RecordBatch | pa.Table):
        return _set_arrow_column
    # Whoever holds such a frame has imported its library, and nobody else should pay for that.
    polars, pandas = sys.modules.get("polars"), sys.modules.get("pandas")
    if polars and isinstance(frame, polars.DataFrame):
        return lambda frame, name, array: frame.with_columns(polars.Series(name, array))
    if pandas and isinstance(frame, pandas.DataFrame):
        return lambda frame, name, array: frame.assign(**{name: pandas.arrays.ArrowExtensionArray(array)})
    raise ColumnTypeError(
        "assign expects a pyarrow RecordBatch or Table, a Polars or pandas DataFrame, or a mapping, "
        f"got {type(frame).__name__}."
    )


def _set_arrow_column(frame: Any, name: str, array: pa.Array) -> Any:
    position = frame.schema.get_field_index(name)
    return frame.append_column(name, array) if position < 0 else frame.set_column(position, name, array)


def _holds(cell: object, text: str) -> bool:
    return cell == text if isinstance(cell, str) else isinstance(cell, list | tuple) and text in cell


def _join_chunks(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    # Chunks that each fit 32-bit offsets may not fit them together.
    return column.cast(_with_large_offsets(column.type)).combine_chunks()


def _with_large_offsets(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_with_large_offsets(kind.value_type))
    return pa.large_string() if pa.types.is_string(kind) else kind
