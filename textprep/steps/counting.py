"""A vocabulary of the most frequent tokens in a column or a stream."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import ColumnTypeError, TextprepError
from textprep.steps.columns import Column, as_strings
from textprep.steps.lists import check_count
from textprep.steps.ragged import Ragged
from textprep.steps.vocab import Vocab

_COUNTS = pa.schema({"token": pa.large_string(), "count": pa.int64()})
_ROWS_PER_COLUMN = 8192


def build_vocab(
    tokens: Column | Iterable[Any],
    *,
    column: str | None = None,
    min_frequency: int = 1,
    specials: Sequence[str] = (),
    max_size: int | None = None,
    default: str | None = None,
) -> Vocab:
    """Build a vocabulary from the most frequent tokens.

    Memory grows with the number of distinct tokens, not with the size of the input.

    Args:
        tokens: A column of token lists as `tokenize` returns, a frame that holds such a column, or an
            iterable of rows, columns or frames.
        column: The name of the token column. It is needed only when `tokens` is a frame or yields frames.
        min_frequency: Leave out tokens that occur fewer times than this.
        specials: Tokens that get the first ids, in this order, such as `["<pad>", "<unk>"]`.
        max_size: The most tokens in the vocabulary, counting the specials. `None` sets no limit.
        default: The token whose id unknown tokens get. It must be in the vocabulary, so it is usually one of
            the specials. With `None`, looking up an unknown token is an error.

    Returns:
        A `Vocab` of the specials, then the other tokens from most to least frequent. Ties are in code point
        order.
    """
    first = as_strings([specials] if isinstance(specials, str) else list(specials), "build_vocab's specials")
    check_count("min_frequency", min_frequency, minimum=1)
    if max_size is not None:
        check_count("max_size, which counts the specials,", max_size, minimum=len(first))

    counts = _count(_columns_in(tokens, column))
    counts = counts.filter((pc.field("count") >= min_frequency) & ~pc.field("token").isin(first))
    ranked = counts.sort_by([("count", "descending"), ("token", "ascending")])["token"]
    return Vocab(pa.chunked_array([first, *ranked.chunks])[:max_size], default=default)


def _count(columns: Iterable[Column]) -> pa.Table:
    total = _COUNTS.empty_table()
    pending: list[pa.Table] = []
    pending_rows = 0
    for column in columns:
        rows = Ragged.of(column, "build_vocab", "tokens").compacted()
        dictionary: pa.Array = rows.dictionary
        counts = np.bincount(rows.codes)
        seen = np.flatnonzero(counts)
        pending.append(pa.table([dictionary.take(seen), counts[seen]], schema=_COUNTS))
        pending_rows += len(seen)
        # Merging only when the new counts outgrow the old keeps the whole linear.
        if pending_rows >= len(total):
            total, pending, pending_rows = _merge([total, *pending]), [], 0
    return _merge([total, *pending])


def _merge(counts: list[pa.Table]) -> pa.Table:
    sums = pa.concat_tables(counts).group_by("token", use_threads=False).aggregate([("count", "sum")])
    return pa.table([sums["token"], sums["count_sum"]], schema=_COUNTS)


def _columns_in(source: Any, name: str | None) -> Iterator[Column]:
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        names = list(
            source if isinstance(source, Mapping) else getattr(source, "column_names", source.columns)
        )
        if name not in names:
            raise TextprepError(
                f"build_vocab needs column= to be one of the frame's columns {names}, got {name!r}."
            )
        yield source[name]
    elif isinstance(source, pa.ChunkedArray):
        yield from source.chunks
    elif isinstance(source, pa.Array) or hasattr(source, "dtype"):
        yield source
    elif isinstance(source, str | bytes) or not isinstance(source, Iterable):
        raise ColumnTypeError(f"build_vocab expects lists of tokens, got {source!r:.80}. Tokenize it first.")
    else:
        rows = []
        for item in source:
            if item is None or (isinstance(item, list | tuple) and item and isinstance(item[0], str)):
                rows.append(item)
            else:
                yield from _columns_in(item, name)
            if len(rows) == _ROWS_PER_COLUMN:
                yield rows
                rows = []
        if rows:
            yield rows
