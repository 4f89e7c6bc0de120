"""Lay a batch's tokens end to end, and tell attention which of them belong together.

Only attention needs rows. For it the rows are packed into bins of one width, under a block-diagonal mask,
which plain scaled_dot_product_attention serves on every device, with dropout and gradients.
"""

from bisect import bisect_left, insort

import numpy as np
import torch
from torch import Tensor

from textprep.errors import TextprepError
from textprep.model.classifier import round_up_to_few

_FILLER = -1


def pack(ids: np.ndarray, mask: np.ndarray, *, pad_id: int, static_width: int | None) -> dict[str, Tensor]:
    """With `static_width`, every per-token shape follows from the number of bins, which is rounded up."""
    mask = mask.astype(bool, copy=False)
    lengths = mask.sum(axis=1)
    if not lengths.all():
        raise TextprepError("A row has no tokens, as a null text gives. Remove or fill such rows.")
    width = max(int(lengths.max()), static_width or 0)
    row_bin, row_column, row_seat = _fill_bins(lengths, width)
    bins = int(row_bin.max()) + 1
    bins = round_up_to_few(bins) if static_width else bins

    first_tokens = lengths.cumsum() - lengths
    token_row = np.repeat(np.arange(len(lengths)), lengths)
    tokens = np.arange(len(token_row))
    token_slot = (row_bin * width + row_column - first_tokens)[token_row] + tokens
    slot_token, slot_row = np.zeros((bins, width), np.int64), np.full((bins, width), _FILLER)
    slot_token.put(token_slot, tokens)
    slot_row.put(token_slot, token_row)

    # The last layer asks one query for each row. Spare seats repeat a query, so no softmax is over nothing.
    seats = int(row_seat.max()) + 1
    seat_row = np.repeat(slot_row[:, :1], seats, axis=1)
    seat_row[row_bin, row_seat] = np.arange(len(lengths))

    # As in fairseq, positions count from pad_id + 1, and a literal pad token takes none.
    counted = mask & (ids != pad_id)
    per_token = {
        "ids": ids[mask],
        "positions": (counted.cumsum(axis=1) * counted + pad_id)[mask],
        "token_slot": token_slot,
    }
    if static_width:
        per_token = {
            name: np.pad(array, (0, bins * width - len(tokens))) for name, array in per_token.items()
        }
    arrays = {
        **per_token,
        "slot_token": slot_token,
        "slot_row": slot_row,
        "first_tokens": first_tokens,
        "seat_row": seat_row,
        "row_seat": row_bin * seats + row_seat,
    }
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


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
