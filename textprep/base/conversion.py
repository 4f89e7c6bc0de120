"""The one way in for other libraries' columns and tables: to Arrow, in types that all its kernels take."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.base.storage import is_table
from textprep.errors import ColumnTypeError, TextprepError

# An Arrow array (sliced or chunked too), a list, a NumPy array, or a Polars or pandas Series.
Column = Any

_FAILURES = (pa.ArrowException, TypeError, ValueError, OverflowError)
_WITHOUT_VIEW = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def is_from(library: str, kind: str, value: Any) -> bool:
    # Whoever holds such a value has imported its library, and nobody else should pay for that.
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def is_string(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def as_array(column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    if isinstance(column, pa.ChunkedArray):
        return _join_chunks(column)
    if isinstance(column, str | bytes | set) or is_table(column) or column is None:
        raise ColumnTypeError(
            "Expected a column (an Arrow array, a list, or a Polars or pandas Series), "
            f'got {type(column).__name__}. Pass [text] for one text, or frame["text"] for a frame.'
        )
    if is_from("polars", "Expr", column):
        raise ColumnTypeError(
            "Expected a column, got a Polars expression. Only steps that turn each row into one row, such "
            'as encode, take expressions. Pass frame["text"] here, or call this inside LazyFrame.map_batches.'
        )
    column = list(column) if isinstance(column, Iterator) else column  # It may be read twice.
    try:
        return as_array(_convert(column))
    except UnicodeEncodeError as error:
        row = next((row for row, cell in enumerate(column, 1) if _holds(cell, error.object)), None)
        raise TextprepError(
            f"{f'Row {row}' if row else 'A row'} is not valid Unicode: it holds the lone surrogate "
            f"{error.object[error.start]!a}. Correct the code that decoded the text, or clean the text with "
            'text.encode(errors="replace").decode().'
        ) from None
    except _FAILURES as error:
        raise ColumnTypeError(f"Expected a column whose cells have one type: {str(error)[:120]}.") from error


def as_table(data: Any) -> pa.Table:
    """Convert an Arrow, Polars, pandas or `datasets` table, or a mapping of columns, to an Arrow table.

    A DataFrame's column that no Arrow type can hold, such as numbers among texts, becomes strings.
    """
    if is_from("datasets", "DatasetDict", data):
        raise TextprepError('Expected a table, got a DatasetDict. Choose a split, as in data["train"].')
    if is_from("datasets", "Dataset", data):
        if data.format["type"] == "custom":
            raise TextprepError(
                "This table has a transform from with_transform, which its stored rows lack. Apply the "
                "function with the table's own .map, or drop the transform with .with_format(None)."
            )
        data = data.with_format("arrow")[:]  # Its `data` would ignore a shuffle or a filter.
    elif isinstance(data, Mapping):
        if any(isinstance(column, str) for column in data.values()):
            raise TextprepError('Expected a list for each column, as in {"text": ["hello"]}.')
        data = {name: c if isinstance(c, pa.ChunkedArray) else as_array(c) for name, c in data.items()}
    elif is_from("polars", "DataFrame", data):
        data = {column.name: _array_or_strings(column) for column in data}
    elif is_from("polars", "LazyFrame", data):
        raise TextprepError("Expected a table, got a LazyFrame. Call collect() on it.")
    try:
        table = _from_pandas(data) if is_from("pandas", "DataFrame", data) else pa.table(data)
    except _FAILURES as error:
        raise TextprepError(f"This {type(data).__name__} is not a valid table: {str(error)[:200]}") from error
    if len(set(table.column_names)) < table.num_columns:
        raise TextprepError("The table has two columns with the same name. Rename one.")
    return with_plain_types(table)


def with_plain_types(frame: Any, *, decode: bool = False) -> Any:
    """Return a table or record batch without views and run-end encoding, from which Arrow cannot take rows.

    With `decode`, dictionaries become their values too.
    """
    for position, field in enumerate(frame.schema):
        if not _is_plain(field.type, decode):
            column = frame[position]
            if isinstance(column, pa.ChunkedArray):
                chunks = column.chunks or [pa.nulls(0, field.type)]
                column = pa.chunked_array([_plain(chunk, decode) for chunk in chunks])
            else:
                column = _plain(column, decode)
            frame = frame.set_column(position, field.with_type(column.type), column)
    return frame


def _convert(column: Column) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, np.ndarray) and column.dtype.kind in "US":
        # Arrow would end each string at its first NUL.
        return pa.array(column.astype(object), pa.string() if column.dtype.kind == "U" else pa.binary())
    if is_from("polars", "Series", column) and column.dtype.is_object():
        column = column.to_list()  # Polars would hand over the objects' addresses.
    try:
        return column.to_arrow() if hasattr(column, "to_arrow") else pa.array(column)
    except _FAILURES:
        # Cell by cell, with NaN as a null: it is how pandas marks a missing text.
        return pa.array(list(column), from_pandas=True)


def _array_or_strings(series: Any) -> pa.Array:
    try:
        return as_array(series)
    except ColumnTypeError:
        missing = series.isna() if hasattr(series, "isna") else series.is_null()
        return as_array([None if null else str(c) for c, null in zip(series.to_list(), missing, strict=True)])


def _from_pandas(frame: Any) -> pa.Table:
    try:
        return pa.table(frame)
    except _FAILURES:
        names = [str(name) for name in frame.columns]
        table = pa.table([_array_or_strings(column) for _, column in frame.items()], names=names)
    if not is_from("pandas", "RangeIndex", frame.index):  # As Arrow keeps an index.
        for level, name in enumerate(frame.index.names):
            name = f"__index_level_{level}__" if name is None or name in names else str(name)
            table = table.append_column(name, _array_or_strings(frame.index.get_level_values(level)))
    return table


def _is_plain(kind: pa.DataType, decode: bool) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _is_plain(kind.storage_type, decode)
    if isinstance(kind, pa.DictionaryType):
        return not decode and _is_plain(kind.value_type, decode)
    if isinstance(kind, pa.ListViewType | pa.LargeListViewType | pa.RunEndEncodedType):
        return False
    children = (kind.field(number).type for number in range(kind.num_fields))
    return kind not in _WITHOUT_VIEW and all(_is_plain(child, decode) for child in children)


def _plain(array: pa.Array, decode: bool) -> pa.Array:
    """Return the array without views and run-end encoding, and with `decode` without dictionaries too.

    It is rebuilt level by level, since Arrow's casts lack most of these conversions and give invalid lists
    for views.
    """
    kind = array.type
    if _is_plain(kind, decode):
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(array.storage, decode)
    if kind in _WITHOUT_VIEW:
        return array.cast(_WITHOUT_VIEW[kind])
    if isinstance(kind, pa.DictionaryType):
        values = _plain(array.dictionary, decode)
        if decode:
            return values.take(array.indices)
        return pa.DictionaryArray.from_arrays(array.indices, values, ordered=kind.ordered)
    if isinstance(kind, pa.RunEndEncodedType):
        runs = np.searchsorted(array.run_ends, array.offset + np.arange(len(array)), side="right")
        return _plain(array.values, decode).take(runs)
    if isinstance(kind, pa.UnionType):
        raise TextprepError(f"Cannot take rows from a column of {kind}. Cast it to one type.")
    nulls = array.is_null() if array.null_count else None
    if isinstance(kind, pa.StructType):
        children = [_plain(array.field(number), decode) for number in range(kind.num_fields)]
        return pa.StructArray.from_arrays(children, [field.name for field in kind], mask=nulls)
    if isinstance(kind, pa.FixedSizeListType):
        values = array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)
        return pa.FixedSizeListArray.from_arrays(_plain(values, decode), kind.list_size, mask=nulls)
    if isinstance(kind, pa.MapType):
        keys, items = _plain(array.keys, decode), _plain(array.items, decode)
        return pa.MapArray.from_arrays(array.offsets.to_numpy(), keys, items, mask=nulls)
    offsets = np.append(0, np.cumsum(array.value_lengths().fill_null(0)))
    lists = pa.ListArray if isinstance(kind, pa.ListType) else pa.LargeListArray
    return lists.from_arrays(offsets, _plain(array.flatten(), decode), mask=nulls)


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
