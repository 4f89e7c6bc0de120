"""Lay a batch's tokens end to end, and tell attention which of them belong together.

Only attention needs rows. For it the rows are packed into bins, under a block-diagonal mask, which plain
scaled_dot_product_attention serves on every device, with dropout and gradients. Attention costs the square of
a bin's width, so long rows get bins of their own width and short rows get narrow ones.
"""

from bisect import bisect_left, insort
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from textprep.errors import TextprepError
from textprep.steps.ragged import Ragged

NO_ROW = -1
# Rows up to this long share bins. Longer ones are grouped by length: up to 256, up to 512, and so on.
_SHORT_ROW = 128


class Bins(NamedTuple):
    """Bins of one width, which hold the rows of one group of lengths."""

    slot_to_token: Tensor  # [bins, width]
    slot_to_row: Tensor  # [bins, width], NO_ROW in padding slots


class Tokens(NamedTuple):
    """With a static width, there is one group of bins, and their number alone decides these shapes."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    types: Tensor | None  # [tokens], or None if all are 0
    token_to_slot: Tensor  # [tokens]. Slots are numbered through all the groups.
    groups: tuple[Bins, ...]


class Packed(NamedTuple):
    tokens: Tokens
    token_to_row: Tensor  # [tokens], less those that only fill a static shape
    # The rest serves a last layer that computes only each row's first token, with one query for each row.
    first_tokens: Tensor  # [rows]
    query_to_row: tuple[Tensor, ...]  # For each group: [bins, queries in a bin]
    row_to_query: Tensor  # [rows]. Queries are numbered through all the groups.


def pack(
    rows: Ragged, positions: np.ndarray, types: np.ndarray | None, *, static_width: int | None = None
) -> Packed:
    """With `static_width`, the number of bins is rounded up, and the tokens are padded to fill them."""
    lengths = rows.lengths
    if not lengths.all():
        raise TextprepError("A row has no tokens, which can come from a null text. Remove or fill such rows.")
    first_tokens = rows.offsets[:-1].copy()
    first_slots = np.empty(len(lengths), np.int64)
    row_to_query = np.empty(len(lengths), np.int64)
    shapes, query_to_row = [], []
    slot_count = query_count = 0
    for members in [np.arange(len(lengths))] if static_width else _group_by_length(lengths):
        width = max(int(lengths[members].max()), static_width or 0)
        bin_numbers, columns, ranks = _fill_bins(lengths[members], width)
        bins = int(bin_numbers.max()) + 1
        bins = round_up_to_few(bins) if static_width else bins
        queries = _queries(members, bin_numbers, ranks, bins)
        first_slots[members] = slot_count + bin_numbers * width + columns
        row_to_query[members] = query_count + bin_numbers * queries.shape[1] + ranks
        shapes.append((bins, width))
        query_to_row.append(torch.from_numpy(queries))
        slot_count += bins * width
        query_count += queries.size

    token_numbers = np.arange(len(rows.codes))
    token_to_row = np.repeat(np.arange(len(lengths)), lengths)
    token_to_slot = (first_slots - first_tokens)[token_to_row] + token_numbers

    def per_token(values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.pad(values, (0, slot_count - len(values))) if static_width else values)

    def per_slot(values: np.ndarray, *, padding: int) -> list[Tensor]:
        slots = np.full(slot_count, padding)
        slots[token_to_slot] = values
        parts = np.split(slots, np.cumsum([bins * width for bins, width in shapes])[:-1])
        return [torch.from_numpy(part.reshape(shape)) for part, shape in zip(parts, shapes, strict=True)]

    tokens = Tokens(
        ids=per_token(rows.codes.astype(np.int64)),
        positions=per_token(positions),
        types=None if types is None else per_token(types),
        token_to_slot=per_token(token_to_slot),
        groups=tuple(map(Bins, per_slot(token_numbers, padding=0), per_slot(token_to_row, padding=NO_ROW))),
    )
    return Packed(
        tokens=tokens,
        token_to_row=torch.from_numpy(token_to_row),
        first_tokens=torch.from_numpy(first_tokens),
        query_to_row=tuple(query_to_row),
        row_to_query=torch.from_numpy(row_to_query),
    )


def count_before(rows: Ragged, marked: np.ndarray) -> np.ndarray:
    """For each token, count the earlier tokens of its row that are marked."""
    counts = np.concatenate([[0], marked.cumsum()])
    return counts[:-1] - np.repeat(counts[rows.offsets[:-1]], rows.lengths)


def round_up_to_few(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24, ...: two sizes for each doubling."""
    unit = 1 << max(0, size.bit_length() - 2)
    return size + -size % unit


def _group_by_length(lengths: np.ndarray) -> list[np.ndarray]:
    """Return the row numbers of each group."""
    doublings = np.ceil(np.log2(np.maximum(lengths / _SHORT_ROW, 1)))
    return [np.flatnonzero(doublings == count) for count in np.unique(doublings)]


def _fill_bins(lengths: np.ndarray, width: int) -> np.ndarray:
    """Best fit, longest row first. Return each row's bin, its first column, and its rank in the bin."""
    places = np.empty((3, len(lengths)), np.int64)
    open_bins: list[tuple[int, int, int]] = []  # (room left, bin, rows so far), sorted.
    order = np.argsort(-lengths, kind="stable")
    for row, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        tightest = bisect_left(open_bins, (length,))
        room, number, rows = open_bins.pop(tightest) if tightest < len(open_bins) else (width, tightest, 0)
        places[:, row] = number, width - room, rows
        insort(open_bins, (room - length, number, rows + 1))
    return places


def _queries(rows: np.ndarray, bin_numbers: np.ndarray, ranks: np.ndarray, bins: int) -> np.ndarray:
    """List each bin's rows. Spare places repeat the bin's first row, so no query has all its keys masked."""
    first_rows = np.full(bins, NO_ROW)
    first_rows[bin_numbers[ranks == 0]] = rows[ranks == 0]
    query_to_row = np.repeat(first_rows[:, None], ranks.max() + 1, axis=1)
    query_to_row[bin_numbers, ranks] = rows
    return query_to_row
