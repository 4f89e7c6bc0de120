"""Row lengths in their many forms, read into plain integer columns, and the length filter."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from textprep.batching.options import MaxLength, check_max_length
from textprep.errors import TextprepError

Ints = NDArray[np.int64]
Lengths = ArrayLike | Mapping[Any, ArrayLike]


def too_long(lengths: Lengths, max_length: MaxLength) -> NDArray[np.bool_]:
    """Mark the rows that `plan_batches` would drop under this `max_length`."""
    check_max_length(max_length)
    columns = read_columns(lengths)
    limits = column_limits(columns, max_length)
    over = [column > (limits[name] or np.inf) for name, column in columns.items()]
    return np.logical_or.reduce(over)


def read_columns(lengths: Lengths) -> dict[Any, Ints]:
    """Read lengths into checked integer columns, by name. The columns of an array are named by position."""
    if not isinstance(lengths, Mapping):
        table = _as_array(lengths)
        lengths = dict(enumerate(table.T)) if table.ndim == 2 else {0: table}
    columns = {name: _read_column(values) for name, values in lengths.items()}
    if not columns:
        raise TextprepError("lengths has no columns. Give at least one.")
    row_counts = {name: len(column) for name, column in columns.items()}
    if len(set(row_counts.values())) > 1:
        raise TextprepError(f"Every column of lengths needs the same number of rows, not {row_counts}.")
    return columns


def column_limits(columns: Mapping[Any, Ints], max_length: MaxLength) -> dict[Any, int | None]:
    if not isinstance(max_length, Mapping):
        return dict.fromkeys(columns, max_length)
    if unknown := [name for name in max_length if name not in columns]:
        raise TextprepError(f"max_length names {unknown}, but the columns of lengths are {list(columns)}.")
    return {name: max_length.get(name) for name in columns}


def _read_column(values: ArrayLike) -> Ints:
    column = _as_array(values)
    if column.ndim != 1:
        raise TextprepError(f"A column of lengths needs one number for each row, not shape {column.shape}.")
    if column.dtype.kind in "iuf":
        # Arrow's nulls arrive as NaN, in a column of floats.
        valid = (column >= 0) & (column <= np.iinfo(np.int32).max)
        if column.dtype.kind == "f":
            valid &= column == np.floor(column)
    else:
        valid = np.array([type(value) is int and value >= 0 for value in column.tolist()], dtype=bool)
    if not valid.all():
        row = int(valid.argmin())
        raise TextprepError(
            f"The length of row {row + 1} is {str(column[row])[:40]}. "
            "Give each row's number of tokens, with 0 for a missing row."
        )
    return column.astype(np.int64, copy=False)


def _as_array(values: ArrayLike) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise TextprepError(
            "lengths holds lists of different sizes. Give each row's number of tokens, not its tokens."
        ) from error
