"""A string column as one run of UTF-8 bytes, so that a step reads all its rows at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from textprep.steps.ragged import Ragged, null_rows


def byte_offsets(texts: pa.LargeStringArray) -> np.ndarray:
    """Return where each row starts in the column's buffer, and where the last one ends."""
    return np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)


def byte_size(texts: pa.LargeStringArray) -> int:
    """Count the bytes of text, at a fraction of the fixed cost of `nbytes`, which also counts offsets."""
    offsets = byte_offsets(texts) if len(texts) else None
    return 0 if offsets is None else offsets.item(-1) - offsets.item(0)


@dataclass(frozen=True)
class Utf8:
    data: np.ndarray
    offsets: np.ndarray  # From 0. A null row is empty.
    nulls: np.ndarray | None = None

    @classmethod
    def of(cls, texts: pa.LargeStringArray) -> Self:
        if len(texts) == 0:
            return cls(np.empty(0, np.uint8), np.zeros(1, np.int64))
        nulls = null_rows(texts)
        texts = texts if nulls is None else texts.fill_null("")  # A null row may hide bytes.
        offsets, data = byte_offsets(texts), texts.buffers()[2]
        return cls(
            np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0], nulls
        )

    def to_arrow(self) -> pa.LargeStringArray:
        valid = None if self.nulls is None else pa.array(~self.nulls).buffers()[1]
        return pa.LargeStringArray.from_buffers(
            len(self.offsets) - 1, pa.py_buffer(self.offsets), pa.py_buffer(self.data), valid
        )

    def non_ascii_characters(self) -> str:
        """Return each character of the column that is not ASCII, once."""
        if self.data.max(initial=0) < 0x80:
            return ""
        characters = self.data[self.data >= 0x80].tobytes().decode()
        if len(characters) < 2**12:  # Faster than a count for every code point.
            return "".join(set(characters))
        points = np.frombuffer(characters.encode("utf-32-le"), "<u4")
        return "".join(map(chr, np.flatnonzero(np.bincount(points)).tolist()))

    def characters_begun(self) -> np.ndarray:
        """Return, for each byte offset up to the end, how many characters begin before it."""
        counts = np.zeros(len(self.data) + 1, np.int64)
        np.cumsum(self.data & 0xC0 != 0x80, out=counts[1:])
        return counts

    def words(self) -> tuple["Utf8", np.ndarray]:
        """Cut the rows before each space. Return the pieces, and the bounds of the rows among them."""
        is_bound = np.append(self.data == ord(" "), True)
        is_bound[self.offsets] = True
        bounds = np.flatnonzero(is_bound)
        return Utf8(self.data, bounds), np.searchsorted(bounds, self.offsets)

    def rewrite(self, function: Callable[[str], str]) -> "Utf8":
        """Call `function` once, on all rows with a NUL after each. It must neither add nor drop a NUL."""
        shifts = np.arange(len(self.offsets) - 1)
        joined = np.insert(self.data, self.offsets[1:], 0)
        # The text may hold NULs of its own, so note which of them are ours.
        ours = np.searchsorted(np.flatnonzero(joined == 0), self.offsets[1:] + shifts)
        result = np.frombuffer(function(joined.tobytes().decode()).encode(), np.uint8)
        stops = np.flatnonzero(result == 0)[ours]
        return Utf8(np.delete(result, stops), np.append(0, stops - shifts), self.nulls)

    def tokens_at(self, starts: np.ndarray, stops: np.ndarray) -> Ragged:
        """Return the rows of tokens that these ascending byte ranges hold."""
        bounds = np.zeros(2 * len(starts) + 1, np.int64)
        bounds[1::2], bounds[2::2] = starts, stops
        gaps_and_tokens = Utf8(self.data, bounds).to_arrow()
        tokens = gaps_and_tokens.take(np.arange(1, len(gaps_and_tokens), 2)).dictionary_encode()
        lengths = np.diff(np.searchsorted(starts, self.offsets))
        return Ragged(tokens.indices.to_numpy(), lengths, self.nulls, tokens.dictionary)
