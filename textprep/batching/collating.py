"""Rows of a frame as padded NumPy arrays."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError
from textprep.steps.ragged import Ragged

PadId = int | Mapping[str, int]

# What transformers' collators pad these with, beside `input_ids`. `pad_id` would be a real class or segment.
_STANDARD_PADDING = {"token_type_ids": 0, "special_tokens_mask": 1, "labels": -100, "label": -100}
_NARROW = 256  # The masks of all widths up to here take 6 MB.


class _Lists(NamedTuple):
    ids: Ragged
    padding: int
    mask: Ragged | None  # The frame's own mask for this column, such as a tokenizer's.


class Collator:
    """A maker of padded batches, which reads a frame's columns once, in `order`.

    Each run of its rows then costs only a few NumPy calls.
    """

    def __init__(
        self,
        frame: pa.RecordBatch,
        pad_id: PadId,
        columns: Sequence[str] | None,
        order: np.ndarray | None = None,
    ) -> None:
        self._columns: dict[str, Any] = {}
        names = columns or frame.schema.names
        if missing := [name for name in names if name not in frame.schema.names]:
            raise TextprepError(f"There is no column {missing[0]!r}. The columns are {frame.schema.names}.")
        masks = {_mask_name(name) for name in names if _holds_ids(frame[name].type)}

        def ordered(column: Any) -> Any:
            return column if order is None or column is None else column.take(order)

        for name in (name for name in names if name not in masks):
            column, kind = frame[name], frame[name].type
            if _is_number(kind) or (pa.types.is_fixed_size_list(kind) and _is_number(kind.value_type)):
                self._columns[name] = _numbers(name, ordered(column))
            elif _holds_ids(kind):
                ids = Ragged.of(column, "to_tensors", "ids")
                _check_fits_int64(name, ids.codes)
                padding, mask = _padding(name, pad_id, frame), _own_mask(name, ids, frame)
                self._columns[name] = _Lists(ordered(ids), padding, ordered(mask))
            elif columns:
                self._columns[name] = ordered(column)

    def collate(self, rows: slice, widths: Mapping[str, int], pad_rows: int | None) -> dict[str, Any]:
        """Return these rows as a batch, with lists padded to at least `widths`.

        With `pad_rows`, empty rows follow the real ones.
        """
        batch: dict[str, Any] = {}
        count = rows.stop - rows.start
        spare = 0 if pad_rows is None else pad_rows - count
        for name, column in self._columns.items():
            if isinstance(column, np.ndarray):
                batch[name] = _with_zeros(column[rows].copy(), spare)  # A view would keep all rows.
            elif isinstance(column, _Lists):
                width = widths[name] if name in widths else self._matching_width(column, rows, widths)
                batch[name], mask = _padded(column.ids, column.padding, rows, width, spare)
                own = column.mask
                batch[_mask_name(name)] = mask if own is None else _padded(own, 0, rows, width, spare)[0]
            else:
                batch[name] = column[rows].to_pylist()
        if pad_rows is not None:
            batch["row_mask"] = np.arange(pad_rows) < count
        return batch

    def _matching_width(self, column: _Lists, rows: slice, widths: Mapping[str, int]) -> int:
        """Return the width of the planned column whose rows are as long as this one's, or 0 if none is.

        A column with a value for each token of a planned column is thus padded as wide as that one.
        """
        for name, width in widths.items():
            other = self._columns.get(name)
            if isinstance(other, _Lists) and (other.ids.lengths[rows] == column.ids.lengths[rows]).all():
                return width
        return 0


def _padded(column: Ragged, value: int, rows: slice, width: int, spare: int) -> tuple[np.ndarray, np.ndarray]:
    lengths, offsets = _with_zeros(column.lengths[rows], spare), column.offsets
    width = max([width, *lengths.tolist()])
    mask = _masks(width).take(lengths, axis=0) if width <= _NARROW else np.arange(width) < lengths[:, None]
    ids = np.empty(mask.shape, np.int64)
    ids.fill(value)
    ids[mask] = column.codes[offsets[rows.start] : offsets[rows.stop]]
    return ids, mask


@cache
def _masks(width: int) -> np.ndarray:
    """Return the mask of each length. Looking masks up is four times as fast as computing them."""
    return np.tri(width + 1, width, -1, bool)


def _with_zeros(array: np.ndarray, rows: int) -> np.ndarray:
    return np.concatenate([array, np.zeros((rows, *array.shape[1:]), array.dtype)]) if rows else array


def _mask_name(name: str) -> str:
    return "attention_mask" if name == "input_ids" else f"{name}_mask"


def _own_mask(name: str, ids: Ragged, frame: pa.RecordBatch) -> Ragged | None:
    mask_name = _mask_name(name)
    if mask_name not in frame.schema.names:
        return None
    column = frame[mask_name]
    if hasattr(column, "value_lengths") and _is_number(column.type.value_type):
        mask = Ragged.of(column.cast(pa.large_list(pa.int64()), safe=False), "to_tensors", "ids")
        if np.array_equal(mask.lengths, ids.lengths):
            return mask
    raise TextprepError(
        f"Column {mask_name!r} needs a 0 or 1 for each id in {name!r}. Drop the column, and to_tensors will "
        "make the mask itself."
    )


def _padding(name: str, pad_id: PadId, frame: pa.RecordBatch) -> int:
    standard = _STANDARD_PADDING if "input_ids" in frame.schema.names else {}
    value = {**standard, **pad_id}.get(name) if isinstance(pad_id, Mapping) else standard.get(name, pad_id)
    if not isinstance(value, int | np.integer):
        raise TextprepError(f"pad_id gives no integer to pad the list column {name!r} with: {pad_id!r}.")
    return value


def _holds_ids(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.ListViewType | pa.LargeListViewType
    return isinstance(kind, lists) and not pa.types.is_map(kind) and pa.types.is_integer(kind.value_type)


def _check_fits_int64(name: str, values: np.ndarray) -> None:
    if values.dtype == np.uint64 and values.max(initial=0) >= 2**63:
        raise TextprepError(
            f"Column {name!r} holds {values.max()}, which is too large for an int64 tensor. Cast the column "
            "to strings, or leave it out with `columns`."
        )


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _numbers(name: str, column: pa.Array) -> np.ndarray:
    is_matrix = pa.types.is_fixed_size_list(column.type)
    values = column.flatten() if is_matrix else column
    if column.null_count or values.null_count:
        raise TextprepError(
            f"Column {name!r} holds nulls, which a tensor cannot hold. Fill the nulls, or leave the column "
            "out with `columns`."
        )
    array = values.to_numpy(zero_copy_only=False)
    _check_fits_int64(name, array)
    # The types that torch's losses and layers expect.
    array = array.astype({"i": np.int64, "u": np.int64, "f": np.float32}.get(array.dtype.kind, array.dtype))
    return array.reshape(len(column), column.type.list_size) if is_matrix else array
