"""Rows of a frame as padded NumPy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError
from textprep.steps.ragged import Ragged

PadId = int | Mapping[str, int]


class Collator:
    """Reads a frame's columns once. Each batch of its rows then costs only a few NumPy calls."""

    def __init__(self, frame: pa.RecordBatch, pad_id: PadId, columns: Sequence[str] | None) -> None:
        self.frame = frame
        self._columns: dict[str, Any] = {}
        for name in columns or frame.schema.names:
            if name not in frame.schema.names:
                raise TextprepError(f"There is no column {name!r}. The columns are {frame.schema.names}.")
            column, kind = frame[name], frame[name].type
            if _is_number(kind) or (pa.types.is_fixed_size_list(kind) and _is_number(kind.value_type)):
                self._columns[name] = _numbers(name, column)
            elif hasattr(column, "value_lengths") and pa.types.is_integer(kind.value_type):
                self._columns[name] = Ragged.of(column, "to_tensors", "ids"), _padding(name, pad_id)
            elif columns:
                self._columns[name] = column

    def collate(self, rows: np.ndarray, widths: Mapping[str, int], pad_rows: int | None) -> dict[str, Any]:
        """Lists are padded to at least `widths`. With `pad_rows`, empty rows follow the real ones."""
        batch: dict[str, Any] = {}
        spare = 0 if pad_rows is None else pad_rows - len(rows)
        for name, column in self._columns.items():
            if isinstance(column, np.ndarray):
                batch[name] = _with_zeros(column[rows], spare)
            elif isinstance(column, tuple):
                mask_name = "attention_mask" if name == "input_ids" else f"{name}_mask"
                ids, value = column
                batch[name], batch[mask_name] = _padded(ids, value, rows, widths.get(name, 0), spare)
            else:
                batch[name] = column.take(rows).to_pylist()
        if pad_rows is not None:
            batch["row_mask"] = np.arange(pad_rows) < len(rows)
        return batch


def _padded(
    column: Ragged, value: int, rows: np.ndarray, width: int, spare: int
) -> tuple[np.ndarray, np.ndarray]:
    lengths, starts = _with_zeros(column.lengths[rows], spare), _with_zeros(column.offsets[rows], spare)
    places = np.arange(lengths.max(initial=width))
    mask = places < lengths[:, None]
    ids = np.full(mask.shape, value, np.int64)
    ids[mask] = column.codes[(starts[:, None] + places)[mask]]
    return ids, mask


def _with_zeros(array: np.ndarray, rows: int) -> np.ndarray:
    return np.concatenate([array, np.zeros((rows, *array.shape[1:]), array.dtype)]) if rows else array


def _padding(name: str, pad_id: PadId) -> int:
    value = pad_id.get(name) if isinstance(pad_id, Mapping) else pad_id
    if not isinstance(value, int | np.integer):
        raise TextprepError(f"pad_id gives no integer to pad the list column {name!r} with: {pad_id!r}.")
    return value


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _numbers(name: str, column: pa.Array) -> np.ndarray:
    is_matrix = pa.types.is_fixed_size_list(column.type)
    values = column.flatten() if is_matrix else column
    if column.null_count or values.null_count:
        raise TextprepError(
            f"Column {name!r} holds nulls, which a tensor cannot. Fill them, or leave it out with `columns`."
        )
    array = values.to_numpy(zero_copy_only=False)
    # The types that torch's losses and layers expect.
    array = array.astype({"i": np.int64, "u": np.int64, "f": np.float32}.get(array.dtype.kind, array.dtype))
    return array.reshape(len(column), column.type.list_size) if is_matrix else array
