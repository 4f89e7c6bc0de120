"""A list column as flat NumPy buffers: the form in which the steps do their work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from textprep.errors import ColumnTypeError, TextprepError
from textprep.steps.columns import Column, as_array, is_string, large_strings

Keep = Literal["head", "tail", "both"]

_EXPECTED = {
    "tokens": "lists of string tokens, as tokenize gives",
    "ids": "lists of integer ids, as lookup and encode give",
    "either": "lists of tokens or ids, as tokenize and lookup give",
}


@dataclass(frozen=True)
class Ragged:
    """Rows of integer codes, end to end. With a `dictionary` the codes are places in it, else ids."""

    codes: np.ndarray
    lengths: np.ndarray  # Zero for a null row.
    nulls: np.ndarray | None = None
    dictionary: pa.Array | None = None
    plain: bool = False  # The column held plain strings, and is given back so.

    @classmethod
    def of(cls, column: Column, step: str, holding: Literal["tokens", "ids", "either"] = "either") -> Self:
        array = as_array(column)
        if pa.types.is_null(array.type):
            array = array.cast(pa.large_list(pa.null()))

        def wrong_type() -> ColumnTypeError:
            return ColumnTypeError(f"{step} expects a column of {_EXPECTED[holding]}, got {array.type}.")

        if not hasattr(array, "value_lengths"):
            raise wrong_type()
        (values, lengths), nulls = _values_and_lengths(array), null_rows(array)
        if pa.types.is_null(values.type):
            values = values.cast(pa.large_string() if holding == "tokens" else pa.int32())
        if values.null_count:
            row = row_of(int(np.argmax(values.is_null())), lengths)
            raise TextprepError(f"{step}: row {row} holds a null token. Only whole rows may be null.")

        if pa.types.is_integer(values.type) and holding != "tokens":
            return cls(values.to_numpy(), lengths, nulls)
        if not is_string(values.type) or holding == "ids":
            raise wrong_type()
        plain = not pa.types.is_dictionary(values.type)
        if plain:
            values = large_strings(values).dictionary_encode()
        codes = values.indices.to_numpy().astype(np.int32, copy=False)
        return cls(codes, lengths, nulls, large_strings(values.dictionary), plain)

    @property
    def offsets(self) -> np.ndarray:
        if "_offsets" not in vars(self):  # Not cached_property, whose lock a forked child may never get.
            offsets = np.zeros(len(self.lengths) + 1, np.int64)
            self.lengths.cumsum(out=offsets[1:])
            vars(self)["_offsets"] = offsets
        return vars(self)["_offsets"]

    def to_arrow(self) -> pa.LargeListArray:
        values = _as_arrow(self.codes)
        if self.dictionary is not None and self.plain:
            values = self.dictionary.take(values)
        elif self.dictionary is not None:
            values = pa.DictionaryArray.from_arrays(values, self.dictionary, safe=False)
        valid = None if self.nulls is None else pa.array(~self.nulls).buffers()[1]
        buffers = [valid, pa.py_buffer(self.offsets)]
        return pa.Array.from_buffers(
            pa.large_list(values.type), len(self.lengths), buffers, children=[values]
        )

    def compacted(self) -> Self:
        """Without the unused tokens of a large dictionary, which a slice shares with its whole column."""
        if self.dictionary is None or len(self.dictionary) <= len(self.codes):
            return self
        used, codes = np.unique(self.codes, return_inverse=True)
        return replace(self, codes=codes.astype(np.int32), dictionary=self.dictionary.take(used))

    def with_tokens(self, tokens: pa.Array) -> Self:
        """Put `tokens` in the dictionary's place. Those that are equal become one."""
        merged = tokens.dictionary_encode()
        return replace(self, codes=merged.indices.to_numpy()[self.codes], dictionary=merged.dictionary)

    def shorten(self, limit: int | np.ndarray, keep: Keep) -> Self:
        """Cut each row to `limit` codes, which may differ by row."""
        lengths = np.minimum(self.lengths, limit)
        cut = self.lengths - lengths
        if not cut.any():
            return self
        head = {"head": lengths, "tail": np.zeros_like(lengths), "both": (lengths + 1) // 2}[keep]
        runs = np.stack([head, cut, lengths - head], axis=1).ravel()
        kept = np.repeat(np.tile([True, False, True], len(lengths)), runs)
        return replace(self, codes=self.codes[kept], lengths=lengths)

    def wrap(self, begin: Sequence[int], end: Sequence[int]) -> Self:
        """Put codes before and after each row that is not null."""
        added = len(begin) + len(end)
        lengths = self.lengths + (added if self.nulls is None else added * ~self.nulls)
        stops = lengths.cumsum()
        starts = stops - lengths
        codes = np.empty(lengths.sum(), widest(self.codes.dtype, [*begin, *end]))
        original = np.ones(len(codes), bool)
        if self.nulls is not None:
            starts, stops = starts[~self.nulls], stops[~self.nulls]
        for anchors, first, tokens in [(starts, 0, begin), (stops, -len(end), end)]:
            for shift, code in enumerate(tokens, first):
                places = anchors + shift
                codes[places] = code
                original[places] = False
        codes[original] = self.codes
        return replace(self, codes=codes, lengths=lengths)

    def followed_by(self, other: "Ragged") -> Self:
        """Join two columns row by row. A row is null if it is null in either."""
        masks = [mask for mask in (self.nulls, other.nulls) if mask is not None]
        runs = np.stack([self.lengths, other.lengths], axis=1).ravel()
        from_self = np.repeat(np.tile([True, False], len(self.lengths)), runs)
        codes = np.empty(len(from_self), self.codes.dtype)
        codes[from_self], codes[~from_self] = self.codes, other.codes
        joined = replace(self, codes=codes, lengths=self.lengths + other.lengths)
        if not masks:
            return joined
        nulls = np.logical_or.reduce(masks)
        return replace(joined.shorten(joined.lengths * ~nulls, "head"), nulls=nulls)


def _values_and_lengths(lists: pa.Array) -> tuple[pa.Array, np.ndarray]:
    # What one step hands the next is read directly: on a few rows, Arrow's kernels cost more than the work.
    if isinstance(lists, pa.LargeListArray) and len(lists) and not lists.null_count:
        offsets = lists.offsets.to_numpy()
        return lists.values.slice(offsets[0], offsets[-1] - offsets[0]), offsets[1:] - offsets[:-1]
    # Unlike `.values`, `flatten` honours slices and skips null rows.
    return lists.flatten(), lists.value_lengths().fill_null(0).to_numpy().astype(np.int64, copy=False)


def _as_arrow(codes: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(codes))
    return pa.Array.from_buffers(pa.from_numpy_dtype(codes.dtype), len(codes), [None, buffer])


def null_rows(array: pa.Array) -> np.ndarray | None:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def row_of(position: int, lengths: np.ndarray) -> int:
    """For a message: the row, counted from 1, that holds the code at this flat position."""
    return int(np.searchsorted(np.cumsum(lengths), position, side="right")) + 1


def widest(dtype: np.dtype, values: Sequence[int]) -> np.dtype:
    """`dtype`, or int64 if one of the values does not fit it."""
    limits = np.iinfo(dtype)
    return dtype if all(limits.min <= value <= limits.max for value in values) else np.dtype(np.int64)
