"""Steps over runs of neighbouring tokens: n-grams and sliding windows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import TextprepError
from textprep.steps.columns import Column
from textprep.steps.lists import check_count
from textprep.steps.ragged import Ragged


class Windows(NamedTuple):
    tokens: pa.LargeListArray
    rows: np.ndarray  # The row of the input that each window is from.
    starts: np.ndarray  # Where in that row it starts, in tokens.


def ngrams(column: Column, n: int, *, smallest: int = 1, separator: str = " ") -> pa.LargeListArray:
    """Each row's runs of `smallest` to `n` tokens, joined by `separator`. Shorter runs come first."""
    check_count("smallest", smallest, minimum=1)
    check_count("n", n, minimum=smallest)
    rows = Ragged.of(column, "ngrams", "tokens").compacted()
    words: pa.Array = rows.dictionary
    joiner = pa.scalar(separator, pa.large_string())

    result = replace(rows.shorten(0, "head"), dictionary=words[:0])
    for size in range(smallest, min(n, rows.lengths.max(initial=0)) + 1):
        counts = np.maximum(rows.lengths - size + 1, 0)
        starts = _ranges(rows.offsets[:-1], counts)
        if size == 1:
            grams = pa.DictionaryArray.from_arrays(rows.codes, words)
        else:
            parts = [words.take(rows.codes[starts + shift]) for shift in range(size)]
            grams = pc.binary_join_element_wise(*parts, joiner).dictionary_encode()
        known: pa.Array = result.dictionary
        result = replace(
            result.followed_by(Ragged(grams.indices.to_numpy() + len(known), counts)),
            dictionary=pa.concat_arrays([known, grams.dictionary]),
        )
    return result.with_tokens(result.dictionary).to_arrow()  # The token "a b" is also the bigram.


def sliding_windows(column: Column, length: int, *, overlap: int = 0) -> Windows:
    """Cut each row into windows of at most `length` tokens, of which neighbours share `overlap`.

    Every row gives at least one window: an empty row an empty one, a null row a null one.
    """
    check_count("length", length, minimum=1)
    check_count("overlap", overlap, minimum=0)
    if overlap >= length:
        raise TextprepError(f"overlap must be less than length, got {overlap} and {length}.")
    rows = Ragged.of(column, "sliding_windows")
    stride = length - overlap
    counts = np.maximum(-((overlap - rows.lengths) // stride), 1)
    sources = np.repeat(np.arange(len(counts)), counts)
    starts = _ranges(np.zeros_like(counts), counts) * stride
    lengths = np.minimum(rows.lengths[sources] - starts, length)
    codes = rows.codes[_ranges(rows.offsets[sources] + starts, lengths)]
    nulls = None if rows.nulls is None else rows.nulls[sources]
    return Windows(replace(rows, codes=codes, lengths=lengths, nulls=nulls).to_arrow(), sources, starts)


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`range(start, start + count)` for each pair, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
