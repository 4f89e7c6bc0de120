"""What the steps read and write: columns of strings, and new columns in any kind of frame."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.base.conversion import Column, as_array, is_from, is_string, with_plain_types
from textprep.base.storage import is_table
from textprep.errors import ColumnTypeError, TextprepError

_FEW_ROWS = 256  # Up to here, Python converts a list of texts sooner than Arrow does.


def as_strings(column: Column, step: str) -> pa.LargeStringArray:
    if isinstance(column, pa.LargeStringArray):
        return column
    if isinstance(column, list) and len(column) <= _FEW_ROWS and all(type(cell) is str for cell in column):
        with suppress(UnicodeEncodeError):  # `as_array` names the row.
            cells = [cell.encode() for cell in column]
            return _strings_at(np.array([0, *accumulate(map(len, cells))]), pa.py_buffer(b"".join(cells)))
    array = as_array(column)
    if not is_string(array.type):
        # A column with no text at all has whatever type its library guessed: pandas fills it with NaN.
        if array.null_count == len(array) or not array.is_null(nan_is_null=True).false_count:
            return pa.nulls(len(array), pa.large_string())
        raise ColumnTypeError(f"{step} expects a column of strings, got {array.type}.")
    if pa.types.is_dictionary(array.type):
        return large_strings(array.dictionary).take(array.indices)
    return large_strings(array)


def large_strings(array: pa.Array) -> pa.LargeStringArray:
    # A cast has a fixed cost that small frames feel, even if it changes nothing.
    if isinstance(array, pa.StringArray) and len(array) and not array.null_count:
        _, offsets, data = array.buffers()
        return _strings_at(np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset), data)
    return array if isinstance(array, pa.LargeStringArray) else array.cast(pa.large_string())


def _strings_at(offsets: np.ndarray, data: pa.Buffer | None) -> pa.LargeStringArray:
    buffers = [None, pa.py_buffer(offsets.astype(np.int64, copy=False)), data or pa.py_buffer(b"")]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def assign(frame: Any, /, **columns: Column) -> Any:
    """Return a copy of a frame with columns added, or replaced where they exist.

    Args:
        frame: An Arrow record batch or table, a Polars or pandas DataFrame, or a mapping of columns.
        **columns: The new columns by name, each with one value for each row of the frame. A pandas Series
            joins a pandas DataFrame by index, and any other column joins by position. Values that show
            no type, such as `[]` or `[None]`, keep the type of the column that they replace.

    Returns:
        A frame of the same kind as `frame`, or a dict if `frame` is a mapping.
    """
    if is_from("textprep.compat.torcharrow", "DataFrame", frame):
        return type(frame)(assign(pa.record_batch(frame), **columns))
    if is_from("pandas", "DataFrame", frame):
        columns = {name: _aligned(name, column, frame.index) for name, column in columns.items()}
    arrays = {name: _typed(as_array(column), frame, name) for name, column in columns.items()}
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


def _typed(array: pa.Array, frame: Any, name: str) -> pa.Array:
    """Give an array of only nulls or empty lists the type of the frame's column `name`, if that fits."""
    kind = array.type
    while isinstance(kind, pa.ListType | pa.LargeListType):
        kind = kind.value_type
    names = frame.schema.names if isinstance(frame, pa.RecordBatch | pa.Table) else frame
    if pa.types.is_null(kind) and is_table(frame) and name in names:
        with suppress(TextprepError, pa.ArrowException):
            return pa.array(array.to_pylist(), as_array(frame[name]).type)
    return array


def _column_setter(frame: Any) -> Callable[[Any, str, pa.Array], Any]:
    if isinstance(frame, pa.RecordBatch | pa.Table):
        return _set_arrow_column
    if is_from("polars", "DataFrame", frame):
        import polars

        return lambda frame, name, array: frame.with_columns(polars.Series(name, array))
    if is_from("pandas", "DataFrame", frame):
        return _set_pandas_column
    raise ColumnTypeError(
        "assign expects a pyarrow RecordBatch or Table, a Polars or pandas DataFrame, or a mapping, "
        f"got {type(frame)}."
    )


def _set_arrow_column(frame: Any, name: str, array: pa.Array) -> Any:
    position = frame.schema.get_field_index(name)
    return frame.append_column(name, array) if position < 0 else frame.set_column(position, name, array)


def _aligned(name: str, column: Column, index: Any) -> Column:
    if not is_from("pandas", "Series", column) or column.index.equals(index):
        return column
    if not column.index.is_unique:
        raise TextprepError(
            f"Column {name!r} has an index that differs from the frame's and has repeats, so its rows "
            "cannot be aligned. To assign the column by position, pass its .array."
        )
    positions = column.index.get_indexer(index)
    return as_array(column).take(pa.array(positions, mask=positions < 0))


def _set_pandas_column(frame: Any, name: str, array: pa.Array) -> Any:
    import pandas

    frame = frame.copy(deep=False)
    if pa.types.is_nested(array.type):
        from textprep.steps.pandas_lists import NestedArray

        frame[name] = NestedArray(with_plain_types(pa.table([array], ["values"]), decode=True)["values"])
    elif pa.types.is_dictionary(array.type):
        frame[name] = array.to_pandas().array
    else:
        frame[name] = pandas.arrays.ArrowExtensionArray(array)
    return frame
