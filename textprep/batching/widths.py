"""The width that each row is padded to: its own length, its bucket's boundary, or one static width."""

from numbers import Integral
from typing import Any

import numpy as np

from textprep.batching.lengths import Ints, column_limits
from textprep.batching.options import Options
from textprep.errors import TextprepError

FIRST_GEOMETRIC_BOUNDARY = 8


def padded_widths(columns: dict[Any, Ints], rows: Ints, options: Options) -> Ints:
    """Return the padded widths of these rows, as columns by rows. Refuse a width over the budget."""
    widths = []
    for name, limit in column_limits(columns, options.max_length).items():
        lengths, where = columns[name][rows], f" in column {name!r}" if len(columns) > 1 else ""
        longest_row = f"Row {rows[lengths.argmax()] + 1} has {lengths.max()} tokens{where}"
        widths.append(_column_widths(lengths, limit, options, longest_row))
    return np.stack(widths)


def _column_widths(lengths: Ints, limit: int | None, options: Options, row: str) -> Ints:
    buckets, max_tokens = options.buckets, options.max_tokens
    longest = int(lengths.max())
    if max_tokens is not None and longest > max_tokens:
        raise TextprepError(
            f"{row}, more than max_tokens={max_tokens}. "
            "Raise max_tokens, truncate the rows, or drop long ones with max_length."
        )

    # Taken from the options where possible, so that all windows of a stream share their widths.
    maximum = max(limit or longest, 1)
    if buckets is None or isinstance(buckets, str):
        widths = np.full_like(lengths, maximum) if options.static else lengths
        if buckets == "geometric" and not options.static:
            widths = _round_up(lengths, geometric_boundaries(min(maximum, max_tokens or maximum)))
    elif isinstance(buckets, int | Integral):
        widths = np.full_like(lengths, maximum) if options.static else np.maximum(lengths, 1)
        widths += -widths % int(buckets)
    elif longest > buckets[-1]:
        raise TextprepError(
            f"{row}, more than the last bucket boundary, {buckets[-1]}. "
            "Add a larger boundary, truncate the rows, or drop long ones with max_length."
        )
    else:
        widths = np.full_like(lengths, min(maximum, buckets[-1])) if options.static else lengths
        widths = _round_up(widths, list(buckets))

    if max_tokens is not None and widths.max() > max_tokens:
        raise TextprepError(
            f"{row} and is padded to {widths.max()}, more than max_tokens={max_tokens}. "
            "Raise max_tokens, or narrow the padding with a lower max_length or finer buckets."
        )
    return widths


def geometric_boundaries(maximum: int) -> list[int]:
    """Return boundaries that grow by about a tenth each, up to `maximum`: 8, 9, ..., 20, 22, 24, ..."""
    boundaries = []
    boundary = FIRST_GEOMETRIC_BOUNDARY
    while boundary < maximum:
        boundaries.append(boundary)
        boundary += max(1, boundary // 10)
    return [*boundaries, maximum]


def _round_up(lengths: Ints, boundaries: list[int]) -> Ints:
    return np.asarray(boundaries, dtype=np.int64)[np.searchsorted(boundaries, lengths)]
