"""Compares frames, columns and batches by their values."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.base.conversion import as_array, as_table, is_from, is_string, is_table

COLUMN = "values"  # What a lone column is called, as a frame.
_MOST_SHOWN = 2000  # Characters of one cell.


def assert_frames_equal(
    actual: Any, expected: Any, *, check_types: bool = False, tolerance: float = 0
) -> None:
    """Assert that two frames, or two columns, are equal, and show the first row that differs.

    Chunks and the order of columns do not count. NaN equals NaN, and a null equals only a null.

    Args:
        actual: The frame or column to check, of any kind that the steps take. It may also be a
            tensor, a batch of tensors, or a named tuple that a step returned.
        expected: The frame or column that it should equal. A dict of lists or a list will do.
        check_types: Whether the types must match too, so that `int32` differs from `int64`. Large, view and
            dictionary layouts count as the plain type.
        tolerance: How far two numbers may differ and still count as equal.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    if found := difference(to_table(actual), to_table(expected), check_types, tolerance):
        raise AssertionError(found)


def difference(actual: pa.Table, expected: pa.Table, check_types: bool, tolerance: float) -> str | None:
    """Describe the first difference between two tables, if there is one."""
    if found := schema_difference(actual, expected, check_types=check_types):
        return found
    if actual.equals(expected):
        return None
    rows = actual.to_pylist(), expected.to_pylist()
    shorter, longer = sorted(rows, key=len)
    counts = f"There are {len(actual)} rows, expected {len(expected)}. " if longer[len(shorter) :] else ""
    for row, (got, wanted) in enumerate(zip(*rows, strict=False)):
        if names := [name for name in wanted if not _equal(got[name], wanted[name], tolerance)]:
            both = f"\n  actual:   {shown(got)}\n  expected: {shown(wanted)}"
            return f"{counts}Row {row + 1} differs in {names}:{both}"
    kind = "extra" if len(actual) > len(expected) else "missing"
    return f"{counts}Row {len(shorter) + 1} is {kind}: {shown(longer[len(shorter)])}" if counts else None


def schema_difference(actual: pa.Table, expected: pa.Table, *, check_types: bool) -> str | None:
    if sorted(actual.column_names) != sorted(expected.column_names):
        return f"The columns are {actual.column_names}, expected {expected.column_names}."
    for name in expected.column_names if check_types else []:
        got, wanted = plain_type(actual[name].type), plain_type(expected[name].type)
        if got != wanted:
            return f"Column {name!r} has the type {got}, expected {wanted}."
    return None


def shown(row: dict[str, Any]) -> str:
    """Write a row for a message, with each very long cell cut short."""
    cells = {name: repr(value) for name, value in row.items()}
    cut = (
        f"{name!r}: {cell[:_MOST_SHOWN]}{'...' if cell[_MOST_SHOWN:] else ''}" for name, cell in cells.items()
    )
    return f"{{{', '.join(cut)}}}"


def _equal(actual: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        pairs = zip(actual, expected, strict=True)
        return len(actual) == len(expected) and all(_equal(*pair, tolerance) for pair in pairs)
    if isinstance(actual, dict) and isinstance(expected, dict):
        return _equal(sorted(actual.items()), sorted(expected.items()), tolerance)
    if type(actual) in (int, float) and type(expected) in (int, float):
        both_nan = math.isnan(actual) and math.isnan(expected)
        return both_nan or actual == expected or abs(actual - expected) <= tolerance
    return actual == expected


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Return the one type that stands for all the layouts that hold the same values."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(plain_type(kind.value_type))
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct((field.name, plain_type(field.type)) for field in kind)
    if pa.types.is_large_binary(kind):
        return pa.binary()
    return pa.string() if is_string(kind) else kind


def to_table(value: Any) -> pa.Table:
    """Convert a frame, a column, a batch of tensors or a step's named tuple to a table."""
    if is_from("pandas", "DataFrame", value):
        value = value.reset_index(drop=True)
    elif hasattr(value, "_asdict"):
        value = {name: column for name, column in value._asdict().items() if column is not None}
    if isinstance(value, Mapping):
        return as_table({name: _without_tensors(column) for name, column in value.items()})
    return as_table(value if is_table(value) else {COLUMN: as_array(_without_tensors(value))})


def _without_tensors(value: Any) -> Any:
    """Turn a tensor or a matrix into an Arrow column, and those in a list of rows or batches into lists."""
    if isinstance(value, list):
        return [_as_lists(cell) for cell in value]
    if is_from("torch", "Tensor", value):
        is_bfloat = str(value.dtype) == "torch.bfloat16"  # NumPy lacks it.
        value = (value.float() if is_bfloat else value).numpy(force=True)
    if not isinstance(value, np.ndarray) or value.ndim < 2:
        return value
    rows, width, *cell_shape = value.shape
    cells = as_array(_without_tensors(value.reshape(rows * width, *cell_shape)))
    return pa.LargeListArray.from_arrays(np.arange(rows + 1) * width, cells)


def _as_lists(cell: Any) -> Any:
    if isinstance(cell, Mapping):
        return {name: _as_lists(value) for name, value in cell.items()}
    return cell.tolist() if is_from("torch", "Tensor", cell) else cell
