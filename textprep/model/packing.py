"""Lay a batch's tokens end to end, and tell attention which of them belong together.

Only attention needs rows. For it the rows are packed into bins of one width, under a block-diagonal mask,
which plain scaled_dot_product_attention serves on every device, with dropout and gradients.
"""

from bisect import bisect_left, insort
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from textprep.errors import TextprepError
from textprep.steps.ragged import Ragged

NO_ROW = -1


class Tokens(NamedTuple):
    """With a static width, these shapes depend on the number of bins alone."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    types: Tensor | None  # [tokens], or None if all are 0
    token_to_slot: Tensor  # [tokens]
    slot_to_token: Tensor  # [bins, width]
    slot_to_row: Tensor  # [bins, width], NO_ROW in padding slots


class Packed(NamedTuple):
    tokens: Tokens
    token_to_row: Tensor  # [tokens], less those that only fill a static shape
    # For a last layer that computes only each row's first token, with one query for each row.
    first_tokens: Tensor  # [rows]
    query_to_row: Tensor  # [bins, queries in a bin]
    row_to_query: Tensor  # [rows]


def pack(
    rows: Ragged, positions: np.ndarray, types: np.ndarray | None, *, static_width: int | None = None
) -> Packed:
    """With `static_width`, the number of bins is rounded up, and the tokens are padded to fill them."""
    ids, lengths, first_tokens = rows.codes.astype(np.int64), rows.lengths, rows.offsets[:-1].copy()
    if not lengths.all():
        raise TextprepError("A row has no tokens, as a null text gives. Remove or fill such rows.")
    width = max(int(lengths.max()), static_width or 0)
    row_to_bin, row_to_column, number_in_bin = _fill_bins(lengths, width)
    bins = int(row_to_bin.max()) + 1
    bins = round_up_to_few(bins) if static_width else bins

    token_to_row, tokens = np.repeat(np.arange(len(lengths)), lengths), np.arange(len(ids))
    token_to_slot = (row_to_bin * width + row_to_column - first_tokens)[token_to_row] + tokens
    slot_to_token, slot_to_row = np.zeros((bins, width), np.int64), np.full((bins, width), NO_ROW)
    slot_to_token.put(token_to_slot, tokens)
    slot_to_row.put(token_to_slot, token_to_row)

    # Padding slots reuse a query, so no attention row is fully masked.
    queries = int(number_in_bin.max()) + 1
    query_to_row = np.repeat(slot_to_row[:, :1], queries, axis=1)
    query_to_row[row_to_bin, number_in_bin] = np.arange(len(lengths))

    def per_token(values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.pad(values, (0, bins * width - len(ids))) if static_width else values)

    per_row = [first_tokens, query_to_row, row_to_bin * queries + number_in_bin]
    return Packed(
        Tokens(
            per_token(ids),
            per_token(positions),
            None if types is None else per_token(types),
            per_token(token_to_slot),
            torch.from_numpy(slot_to_token),
            torch.from_numpy(slot_to_row),
        ),
        *map(torch.from_numpy, [token_to_row, *per_row]),
    )


def count_before(rows: Ragged, marked: np.ndarray) -> np.ndarray:
    """For each token, how many earlier tokens of its row are marked."""
    counts = np.concatenate([[0], marked.cumsum()])
    return counts[:-1] - np.repeat(counts[rows.offsets[:-1]], rows.lengths)


def round_up_to_few(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24, ...: two sizes for each doubling."""
    unit = 1 << max(0, size.bit_length() - 2)
    return size + -size % unit


def _fill_bins(lengths: np.ndarray, width: int) -> np.ndarray:
    """Best fit, longest row first. For each row: its bin, its first column, and its number in the bin."""
    places = np.empty((3, len(lengths)), np.int64)
    open_bins: list[tuple[int, int, int]] = []  # (room left, bin, rows so far), sorted.
    order = np.argsort(-lengths, kind="stable")
    for row, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        tightest = bisect_left(open_bins, (length,))
        room, number, rows = open_bins.pop(tightest) if tightest < len(open_bins) else (width, tightest, 0)
        places[:, row] = number, width - room, rows
        insort(open_bins, (room - length, number, rows + 1))
    return places
