"""Steps over runs of neighbouring tokens: n-grams and sliding windows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import TextprepError
from textprep.steps.columns import Column
from textprep.steps.expressions import takes_expressions
from textprep.steps.lists import check_count
from textprep.steps.ragged import Ragged


class Windows(NamedTuple):
    tokens: pa.LargeListArray
    rows: np.ndarray  # The row of the input that each window is from.
    starts: np.ndarray  # Where in that row it starts, in tokens.


@takes_expressions
def ngrams(column: Column, n: int, *, smallest: int = 1, separator: str = " ") -> pa.LargeListArray:
    """Join each row's neighbouring tokens into n-grams.

    Args:
        column: Lists of string tokens, as `tokenize` returns. A null row stays null.
        n: The most tokens in an n-gram.
        smallest: The fewest tokens in an n-gram. With 1, the single tokens are included.
        separator: The string that goes between the tokens of an n-gram.

    Returns:
        An Arrow column with a list of n-grams for each row, shorter n-grams first.
    """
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
    """Split each row into windows of at most `length` tokens.

    Every row gives at least one window: an empty row gives an empty window, and a null row a null window.

    Args:
        column: Lists of tokens or ids, as `tokenize` and `lookup` return.
        length: The most tokens in a window. A row's last window may be shorter.
        overlap: How many tokens neighbouring windows share. It must be less than `length`.

    Returns:
        A named tuple with one entry for each window in each field: `tokens` holds the window, `rows` the
        index of its input row, and `starts` its offset in that row.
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
    """Return `range(start, start + count)` for each pair, joined end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
