"""A list column as flat NumPy buffers: the form in which the steps do their work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import Literal, Self, get_args

import numpy as np
import pyarrow as pa

from textprep.errors import ColumnTypeError, TextprepError
from textprep.steps.columns import Column, as_array, is_string, large_strings

Keep = Literal["head", "tail", "both"]
KEEP = get_args(Keep)

_EXPECTED = {
    "tokens": "lists of string tokens, as tokenize gives",
    "ids": "lists of integer ids, as lookup and encode give",
    "either": "lists of tokens or ids, as tokenize and lookup give",
}
_ID_LISTS = pa.large_list(pa.int32())
_TOKEN_LISTS = pa.large_list(pa.dictionary(pa.int32(), pa.large_string()))


@dataclass  # Never changed, but not `frozen`, which makes creating one three times as slow.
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
        has_tokens = holding != "ids" and array.type.equals(_TOKEN_LISTS)
        is_from_step = has_tokens or (holding != "tokens" and array.type.equals(_ID_LISTS))
        if is_from_step and len(array) and not array.null_count and not (values := array.values).null_count:
            # Read from the buffers: on a few rows, each call to Arrow costs more than the work.
            _, offset_buffer, _, code_buffer = array.buffers()
            offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, 8 * array.offset)
            first, last = offsets.item(0), offsets.item(-1)
            if first < last:
                codes = np.frombuffer(code_buffer, np.int32, last - first, 4 * (values.offset + first))
                return cls(codes, offsets[1:] - offsets[:-1], None, values.dictionary if has_tokens else None)
        return cls._of_any(array, step, holding)

    @classmethod
    def _of_any(cls, array: pa.Array, step: str, holding: str) -> Self:
        if pa.types.is_null(array.type):
            array = array.cast(pa.large_list(pa.null()))

        def wrong_type() -> ColumnTypeError:
            return ColumnTypeError(f"{step} expects a column of {_EXPECTED[holding]}, got {array.type}.")

        if not hasattr(array, "value_lengths"):
            raise wrong_type()
        values, nulls = array.flatten(), null_rows(array)  # Unlike `.values`, it skips null rows.
        lengths = array.value_lengths().fill_null(0).to_numpy().astype(np.int64, copy=False)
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

    @classmethod
    def of_lists(cls, rows: list[list[int]]) -> Self:
        lengths = [len(row) for row in rows]
        return cls(
            np.fromiter(chain.from_iterable(rows), np.int32, sum(lengths)), np.array(lengths, np.int64)
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the rows of all the parts, which must share one dictionary."""
        if len(parts) == 1:
            return parts[0]
        nulls = None
        if any(part.nulls is not None for part in parts):
            nulls = np.concatenate(
                [np.zeros(len(p.lengths), bool) if p.nulls is None else p.nulls for p in parts]
            )
        codes, lengths = np.concatenate([p.codes for p in parts]), np.concatenate([p.lengths for p in parts])
        return replace(parts[0], codes=codes, lengths=lengths, nulls=nulls)

    @property
    def offsets(self) -> np.ndarray:
        if len(self.lengths) == 1:
            return np.array([0, len(self.codes)], np.int64)
        if "_offsets" not in vars(self):  # Not cached_property, whose lock a forked child may never get.
            offsets = np.zeros(len(self.lengths) + 1, np.int64)
            self.lengths.cumsum(out=offsets[1:])
            vars(self)["_offsets"] = offsets
        return vars(self)["_offsets"]

    def to_arrow(self) -> pa.LargeListArray:
        kind, list_kind = _arrow_types(self.codes.dtype, self.dictionary is not None)
        codes = [None, pa.py_buffer(np.ascontiguousarray(self.codes))]
        if self.dictionary is None:
            values = pa.Array.from_buffers(kind, len(self.codes), codes)
        else:
            values = pa.DictionaryArray.from_buffers(
                kind, len(self.codes), codes, large_strings(self.dictionary)
            )
        if self.plain and self.dictionary is not None:
            values, list_kind = values.dictionary_decode(), pa.large_list(pa.large_string())
        valid = None if self.nulls is None else pa.array(~self.nulls).buffers()[1]
        buffers = [valid, pa.py_buffer(self.offsets)]
        return pa.Array.from_buffers(list_kind, len(self.lengths), buffers, children=[values])

    def compacted(self) -> Self:
        """Drop the unused tokens of a large dictionary, which a slice shares with its whole column."""
        if self.dictionary is None or len(self.dictionary) <= len(self.codes):
            return self
        used, codes = np.unique(self.codes, return_inverse=True)
        return replace(self, codes=codes.astype(np.int32), dictionary=self.dictionary.take(used))

    def with_tokens(self, tokens: pa.Array) -> Self:
        """Put `tokens` in the dictionary's place. Those that are equal become one."""
        merged = tokens.dictionary_encode()
        return replace(self, codes=merged.indices.to_numpy()[self.codes], dictionary=merged.dictionary)

    def take(self, rows: np.ndarray) -> Self:
        # As byte strings, which Arrow gathers twice as fast as lists.
        buffers = [
            None,
            *map(pa.py_buffer, [self.offsets * self.codes.itemsize, np.ascontiguousarray(self.codes)]),
        ]
        taken = pa.Array.from_buffers(pa.large_binary(), len(self.lengths), buffers).take(rows)
        lengths, nulls = self.lengths.take(rows), None if self.nulls is None else self.nulls[rows]
        codes = np.frombuffer(taken.buffers()[2] or b"", self.codes.dtype, lengths.sum())
        return replace(self, codes=codes, lengths=lengths, nulls=nulls)

    def grouped(self, bounds: np.ndarray) -> Self:
        """Merge the rows between each two bounds into one row. None of them may be null."""
        return replace(self, lengths=np.diff(self.offsets[bounds]))

    def shorten(self, limit: int | np.ndarray, keep: Keep) -> Self:
        """Cut each row to `limit` codes, which may differ by row."""
        if isinstance(limit, int) and len(self.codes) <= limit:
            return self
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
        added, dtype = len(begin) + len(end), widest(self.codes.dtype, [*begin, *end])
        if len(self.lengths) == 1 and self.nulls is None:
            codes = np.empty(len(self.codes) + added, dtype)
            codes[len(begin) : len(codes) - len(end)] = self.codes
            for place, code in [*enumerate(begin), *enumerate(end, -len(end))]:
                codes[place] = code
            return type(self)(codes, np.array([len(codes)]), None, self.dictionary, self.plain)
        lengths = self.lengths + (added if self.nulls is None else added * ~self.nulls)
        stops = lengths.cumsum()
        starts = stops - lengths
        codes = np.empty(lengths.sum(), dtype)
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
        runs = np.stack([self.lengths, other.lengths], axis=1).ravel()
        from_self = np.repeat(np.tile([True, False], len(self.lengths)), runs)
        codes = np.empty(len(from_self), self.codes.dtype)
        codes[from_self], codes[~from_self] = self.codes, other.codes
        joined = replace(self, codes=codes, lengths=self.lengths + other.lengths)
        return joined.with_nulls(either_null(self, other))

    def with_nulls(self, nulls: np.ndarray | None) -> Self:
        """Make these rows null. They must include the rows that are null already."""
        return self if nulls is None else replace(self.shorten(self.lengths * ~nulls, "head"), nulls=nulls)


@cache
def _arrow_types(dtype: np.dtype, has_dictionary: bool) -> tuple[pa.DataType, pa.DataType]:
    """Return the Arrow types of the values and of their lists."""
    kind = pa.from_numpy_dtype(dtype)
    kind = pa.dictionary(kind, pa.large_string()) if has_dictionary else kind
    return kind, pa.large_list(kind)


def null_rows(array: pa.Array) -> np.ndarray | None:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def either_null(first: Ragged, second: Ragged) -> np.ndarray | None:
    masks = [mask for mask in (first.nulls, second.nulls) if mask is not None]
    return np.logical_or.reduce(masks) if masks else None


def row_of(position: int, lengths: np.ndarray) -> int:
    """Return the row that holds the code at this flat position, counted from 1 for use in a message."""
    return int(np.searchsorted(np.cumsum(lengths), position, side="right")) + 1


def widest(dtype: np.dtype, values: Sequence[int]) -> np.dtype:
    """Return `dtype`, or int64 if one of the values does not fit it."""
    lowest, highest = _limits(dtype)
    return dtype if not values or lowest <= min(values) <= max(values) <= highest else np.dtype(np.int64)


@cache
def _limits(dtype: np.dtype) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max
