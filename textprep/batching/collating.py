"""Rows of a frame as padded NumPy arrays."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.base.conversion import is_string
from textprep.errors import TextprepError
from textprep.steps.ragged import Ragged

PadId = int | Mapping[str, float]
Side = Literal["right", "left"]

_IGNORED = -100  # The target that torch's losses leave out.

# What transformers' collators pad these with, beside `input_ids`. `pad_id` would be a real class or segment.
_STANDARD_PADDING = {
    "token_type_ids": 0,
    "position_ids": 0,
    "positions": 0,
    "special_tokens_mask": 1,
    "labels": _IGNORED,
    "label": _IGNORED,
}
_LABELS = ("label", "labels")
# The types that torch's losses and layers expect, by NumPy's kind.
_TENSOR_TYPES: dict[str, type] = {"i": np.int64, "u": np.int64, "f": np.float32, "b": np.bool_}
_NARROW = 256  # The masks of all widths up to here take 6 MB.


@dataclass
class Padding:
    """How the list columns of one pass are padded."""

    pad_id: PadId
    side: Side
    # Columns that have shown lengths of their own. A small batch of theirs may equal the ids' by chance.
    _unaligned: set[str] = field(default_factory=set)

    def value(self, name: str, lists: Mapping[str, Ragged], planned: Collection[str]) -> float:
        """Return what to pad one of a frame's list columns with. `planned` names those batched by length."""
        given = self.pad_id.get(name) if isinstance(self.pad_id, Mapping) else None
        kind = lists[name].codes.dtype.kind
        if kind in "fb":
            return given or 0
        if given is None:
            given = self._own_value(name, lists, planned)
        if not isinstance(given, int | np.integer):
            raise TextprepError(
                f"pad_id gives no integer to pad the list column {name!r} with: {self.pad_id!r}."
            )
        return given

    def _own_value(self, name: str, lists: Mapping[str, Ragged], planned: Collection[str]) -> Any:
        if name in _STANDARD_PADDING and "input_ids" in lists:
            return _STANDARD_PADDING[name]
        ids = [other for other in lists if other.endswith("input_ids") or other in planned]
        if name in ids or name in self._unaligned:
            return self.pad_id
        lengths = lists[name].lengths
        others = ids or [other for other in lists if other != name and lists[other].codes.dtype.kind in "iu"]
        aligned = [other for other in others if np.array_equal(lists[other].lengths, lengths)]
        if not aligned:
            self._unaligned.add(name)
        elif ids:
            return 0 if name.endswith("_mask") else _IGNORED
        elif len(np.unique(lengths)) > 1 and not isinstance(self.pad_id, Mapping):
            raise TextprepError(
                f"The lists in {name!r} and {aligned[0]!r} are equally long, so one column may hold a tag "
                f"for each token, and pad_id may be a real tag. Give a value for each, as in "
                f"to_tensors({{{name!r}: {self.pad_id}, {aligned[0]!r}: {_IGNORED}}})."
            )
        return self.pad_id


class _Lists(NamedTuple):
    ids: Ragged
    padding: float
    mask: Ragged | None  # The frame's own mask for this column, such as a tokenizer's.


class Collator:
    """A maker of padded batches, which reads a frame's columns once, in `order`.

    Each run of its rows then costs only a few NumPy calls.
    """

    def __init__(
        self,
        frame: pa.RecordBatch,
        padding: Padding,
        columns: Sequence[str] | None,
        planned: Collection[str],
        order: np.ndarray | None = None,
    ) -> None:
        self._columns: dict[str, Any] = {}
        self._side = padding.side
        names = columns or frame.schema.names
        if missing := [name for name in names if name not in frame.schema.names]:
            raise TextprepError(f"There is no column {missing[0]!r}. The columns are {frame.schema.names}.")
        masks = {_mask_name(name) for name in names if _is_ragged(frame[name].type)}
        # The ids are read even if they are left out, since they decide how the other lists are padded.
        wanted = {*names, *planned, "input_ids"} - masks
        lists = {
            name: _ragged(name, column)
            for name, column in zip(frame.schema.names, frame.columns, strict=True)
            if name in wanted and _is_ragged(column.type)
        }

        def ordered(column: Any) -> Any:
            return column if order is None or column is None else column.take(order)

        for name in (name for name in names if name not in masks):
            column, kind = frame[name], frame[name].type
            if _is_number(kind) or (pa.types.is_fixed_size_list(kind) and _is_number(kind.value_type)):
                self._columns[name] = _numbers(name, ordered(column))
            elif name in lists:
                value, mask = padding.value(name, lists, planned), _own_mask(name, lists[name], frame)
                self._columns[name] = _Lists(ordered(lists[name]), value, ordered(mask))
            elif name in _LABELS:
                self._columns[name] = _numbers(name, ordered(_label_numbers(name, column)))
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
                batch[name], mask = _padded(column.ids, column.padding, rows, width, spare, self._side)
                if column.mask is not None:
                    mask, _ = _padded(column.mask, 0, rows, width, spare, self._side)
                batch[_mask_name(name)] = mask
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


def _padded(
    column: Ragged, value: float, rows: slice, width: int, spare: int, side: Side
) -> tuple[np.ndarray, np.ndarray]:
    lengths, offsets = _with_zeros(column.lengths[rows], spare), column.offsets
    width = max([width, *lengths.tolist()])
    mask = _masks(width).take(lengths, axis=0) if width <= _NARROW else np.arange(width) < lengths[:, None]
    if side == "left":
        mask = mask[:, ::-1].copy()
    ids: np.ndarray = np.empty(mask.shape, _TENSOR_TYPES[column.codes.dtype.kind])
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


def _is_ragged(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.ListViewType | pa.LargeListViewType
    return isinstance(kind, lists) and _is_number(kind.value_type)


def _ragged(name: str, column: pa.Array) -> Ragged:
    if not pa.types.is_integer(column.type.value_type):
        lengths = column.value_lengths().fill_null(0).to_numpy().astype(np.int64)
        return Ragged(_numbers(name, column.flatten()), lengths)
    ids = Ragged.of(column, "to_tensors", "ids")
    _check_fits_int64(name, ids.codes)
    return ids


def _label_numbers(name: str, column: pa.Array) -> pa.Array:
    """Convert labels that are whole numbers in another form, as the cells of a CSV file are."""
    values = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    with suppress(pa.ArrowInvalid):
        if is_string(values.type) or not len(values):
            values = pc.utf8_trim_whitespace(values.cast(pa.large_string())).cast(pa.int64())
    if not _is_number(values.type):
        raise TextprepError(
            f"Column {name!r} holds {column.type}, such as {column[:3].to_pylist()!r:.80}, which a tensor "
            "cannot hold. Turn class names into numbers with textprep.encode_labels, cast scores to floats, "
            "or leave the column out with `columns`."
        )
    return values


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
    array = array.astype(_TENSOR_TYPES[array.dtype.kind])
    return array.reshape(len(column), column.type.list_size) if is_matrix else array
