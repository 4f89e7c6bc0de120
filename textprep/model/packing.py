"""Lay a batch's tokens end to end, and tell attention which of them belong together.

Only attention needs rows. For it the rows are packed into bins, under a block-diagonal mask, which plain
scaled_dot_product_attention serves on every device, with dropout and gradients. Attention costs the square of
a bin's width, so long rows get bins of their own width and short rows get narrow ones.

A `Packed` batch has no padding, so each layer gathers its tokens into the bins and back. A `Binned` batch
keeps its tokens in the bins throughout. It computes on their padding too, but launches far fewer kernels.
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
# CUDA's attention reads its mask 16 bytes at a time. torch pads a mask of any other width in every layer.
_CUDA_WIDTH_MULTIPLE = 8
# A binned batch may have this much padding for each token, in addition to a last bin that is nearly empty.
_MAX_PADDING = 1 / 8


class Bins(NamedTuple):
    """Bins of one width, which hold the rows of one group of lengths."""

    slot_to_token: Tensor  # [bins, width]
    slot_to_row: Tensor  # [bins, width], NO_ROW in padding slots


class Tokens(NamedTuple):
    """A batch's tokens, end to end."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    types: Tensor | None  # [tokens], or None if all are 0
    token_to_slot: Tensor  # [tokens]. Slots are numbered through all the groups.
    groups: tuple[Bins, ...]


class Packed(NamedTuple):
    tokens: Tokens
    token_to_row: Tensor  # [tokens]
    # The rest serves a last layer that computes only each row's first token, with one query for each row.
    first_tokens: Tensor  # [rows]
    query_to_row: tuple[Tensor, ...]  # For each group: [bins, queries in a bin]
    row_to_query: Tensor  # [rows]. Queries are numbered through all the groups.


class Slots(NamedTuple):
    """A batch's tokens where they lie in the bins. Only the bins' number and width decide these shapes."""

    ids: Tensor  # [slots]
    positions: Tensor  # [slots]
    types: Tensor | None  # [slots], or None if all are 0
    slot_to_row: Tensor  # [bins, width], NO_ROW in padding slots


class Binned(NamedTuple):
    tokens: Slots
    token_to_row: Tensor  # [tokens]
    token_to_slot: Tensor  # [tokens]
    first_tokens: Tensor  # [rows], as numbers of slots


class _Group(NamedTuple):
    """Where the rows of one group of lengths lie in its bins."""

    rows: np.ndarray
    bin_numbers: np.ndarray  # For each row, as are the next two.
    columns: np.ndarray
    ranks: np.ndarray  # How many rows come before it in its bin.
    bins: int
    width: int

    @classmethod
    def of(cls, rows: np.ndarray, lengths: np.ndarray, width: int) -> "_Group":
        bin_numbers, columns, ranks = _fill_bins(lengths[rows], width)
        return cls(rows, bin_numbers, columns, ranks, int(bin_numbers.max()) + 1, width)

    @property
    def slot_count(self) -> int:
        return self.bins * self.width


def pack(
    rows: Ragged,
    positions: np.ndarray,
    types: np.ndarray | None,
    device: torch.device,
    *,
    for_training: bool = False,
    static_width: int | None = None,
) -> Packed | Binned:
    """Lay out a batch on the host, in the way that suits the device which will run it.

    A training step on a GPU gets a binned batch, unless that would have much padding. A compiled step, which
    has a `static_width`, always gets one, and its number of bins is rounded up so that few shapes occur.
    """
    lengths = rows.lengths
    if not lengths.all():
        raise TextprepError("A row has no tokens, which can come from a null text. Remove or fill such rows.")
    if for_training and static_width:
        group = _Group.of(np.arange(len(lengths)), lengths, max(int(lengths.max()), static_width))
        return _binned(rows, positions, types, group._replace(bins=round_up_to_few(group.bins)))
    groups = [
        _Group.of(members, lengths, attention_width(int(lengths[members].max()), device))
        for members in _group_by_length(lengths)
    ]
    has_little_padding = groups[0].slot_count <= len(rows.codes) * (1 + _MAX_PADDING) + _SHORT_ROW
    if for_training and device.type == "cuda" and len(groups) == 1 and has_little_padding:
        return _binned(rows, positions, types, groups[0])
    return _packed(rows, positions, types, groups)


def attention_width(longest_row: int, device: torch.device) -> int:
    """Return the least width for such rows at which the device's attention takes a mask as it is."""
    return longest_row + -longest_row % _CUDA_WIDTH_MULTIPLE if device.type == "cuda" else longest_row


def _packed(rows: Ragged, positions: np.ndarray, types: np.ndarray | None, groups: list[_Group]) -> Packed:
    token_to_row, token_to_slot = _place_tokens(rows, groups)
    slot_to_token = _in_slots(np.arange(len(token_to_row)), token_to_slot, groups)
    slot_to_row = _in_slots(token_to_row, token_to_slot, groups, padding=NO_ROW)
    query_to_row = [_queries(group) for group in groups]
    row_to_query = np.empty(len(rows.lengths), np.int64)
    query_count = 0
    for group, queries in zip(groups, query_to_row, strict=True):
        row_to_query[group.rows] = query_count + group.bin_numbers * queries.shape[1] + group.ranks
        query_count += queries.size
    tokens = Tokens(
        ids=torch.from_numpy(rows.codes.astype(np.int64)),
        positions=torch.from_numpy(positions),
        types=None if types is None else torch.from_numpy(types),
        token_to_slot=torch.from_numpy(token_to_slot),
        groups=tuple(map(Bins, slot_to_token, slot_to_row)),
    )
    return Packed(
        tokens=tokens,
        token_to_row=torch.from_numpy(token_to_row),
        first_tokens=torch.from_numpy(rows.offsets[:-1].copy()),
        query_to_row=tuple(map(torch.from_numpy, query_to_row)),
        row_to_query=torch.from_numpy(row_to_query),
    )


def _binned(rows: Ragged, positions: np.ndarray, types: np.ndarray | None, group: _Group) -> Binned:
    token_to_row, token_to_slot = _place_tokens(rows, [group])

    def per_slot(values: np.ndarray, padding: int = 0) -> Tensor:
        return _in_slots(values, token_to_slot, [group], padding=padding)[0]

    slots = Slots(
        ids=per_slot(rows.codes).flatten(),
        positions=per_slot(positions).flatten(),
        types=None if types is None else per_slot(types).flatten(),
        slot_to_row=per_slot(token_to_row, NO_ROW),
    )
    first_slots = token_to_slot[rows.offsets[:-1]]
    return Binned(slots, *map(torch.from_numpy, (token_to_row, token_to_slot, first_slots)))


def _place_tokens(rows: Ragged, groups: list[_Group]) -> tuple[np.ndarray, np.ndarray]:
    """Return each token's row and its slot. Slots are numbered through all the groups."""
    first_slots = np.empty(len(rows.lengths), np.int64)
    slot_count = 0
    for group in groups:
        first_slots[group.rows] = slot_count + group.bin_numbers * group.width + group.columns
        slot_count += group.slot_count
    token_to_row = np.repeat(np.arange(len(rows.lengths)), rows.lengths)
    return token_to_row, (first_slots - rows.offsets[:-1])[token_to_row] + np.arange(len(token_to_row))


def _in_slots(
    values: np.ndarray, token_to_slot: np.ndarray, groups: list[_Group], *, padding: int = 0
) -> list[Tensor]:
    """Put each token's value into its slot, and return [bins, width] for each group."""
    ends = np.cumsum([group.slot_count for group in groups])
    slots = np.full(ends[-1], padding, np.int64)
    slots[token_to_slot] = values
    parts = zip(np.split(slots, ends[:-1]), groups, strict=True)
    return [torch.from_numpy(part.reshape(group.bins, group.width)) for part, group in parts]


def count_before(rows: Ragged, marked: np.ndarray) -> np.ndarray:
    """For each token, count the earlier tokens of its row that are marked."""
    counts = np.concatenate([[0], marked.cumsum()])
    return counts[:-1] - np.repeat(counts[rows.offsets[:-1]], rows.lengths)


def round_up_to_few(size: int) -> int:
    """Round a size up to one of 1, 2, 3, 4, 6, 8, 12, 16, 24, ...: two sizes for each doubling."""
    unit = 1 << max(0, size.bit_length() - 2)
    return size + -size % unit


def _group_by_length(lengths: np.ndarray) -> list[np.ndarray]:
    """Return the row numbers of each group."""
    doublings = np.ceil(np.log2(np.maximum(lengths / _SHORT_ROW, 1)))
    return [np.flatnonzero(doublings == count) for count in np.unique(doublings)]


def _fill_bins(lengths: np.ndarray, width: int) -> np.ndarray:
    """Place the rows in bins, and return each row's bin, its first column, and its rank in the bin.

    The longest row goes first, and each goes into the bin that it fits best.
    """
    places = np.empty((3, len(lengths)), np.int64)
    open_bins: list[tuple[int, int, int]] = []  # (room left, bin, rows so far), sorted.
    order = np.argsort(-lengths, kind="stable")
    for row, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        tightest = bisect_left(open_bins, (length,))
        room, number, rows = open_bins.pop(tightest) if tightest < len(open_bins) else (width, tightest, 0)
        places[:, row] = number, width - room, rows
        insort(open_bins, (room - length, number, rows + 1))
    return places


def _queries(group: _Group) -> np.ndarray:
    """List each bin's rows. Spare places repeat the bin's first row, so no query has all its keys masked."""
    first_rows = np.empty(group.bins, np.int64)
    first_rows[group.bin_numbers[group.ranks == 0]] = group.rows[group.ranks == 0]
    query_to_row = np.repeat(first_rows[:, None], group.ranks.max() + 1, axis=1)
    query_to_row[group.bin_numbers, group.ranks] = group.rows
    return query_to_row
