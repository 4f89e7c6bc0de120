"""Attention within each row, for tokens that lie end to end. A layout says where the rows are."""

from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from textprep.model.config import Reach
from textprep.model.cpu_kernels import attention
from textprep.model.half import autocast_dtype
from textprep.model.packing import Packed, Slots, Tokens


class Rotation(NamedTuple):
    """Rotary positions. A channel of a head's first half is paired with its match in the second half."""

    cosines: Tensor  # [tokens, 1, head width]
    sines: Tensor  # [tokens, 1, head width], negated in the first half

    @classmethod
    def of(cls, positions: Tensor, base: float, head_width: int) -> Self:
        exponents = torch.arange(0, head_width, 2, dtype=torch.float32, device=positions.device) / head_width
        angles = positions.flatten()[:, None, None].float() * (1 / base**exponents)
        cosines = angles.cos()
        sines = angles.sin()
        return cls(torch.cat([cosines, cosines], -1), torch.cat([-sines, sines], -1))

    def apply(self, heads: Tensor) -> Tensor:
        """Rotate [tokens, heads, head width]."""
        first, second = heads.chunk(2, -1)
        swapped = torch.cat([second, first], -1)
        return torch.addcmul(heads * self.cosines.to(heads.dtype), swapped, self.sines.to(heads.dtype))


class Layout(Protocol):
    @property
    def rotation(self) -> Rotation | None: ...

    @property
    def first_tokens(self) -> Tensor | None:
        """The first token of each row, if the layer is to give only these."""

    @property
    def query_tokens(self) -> Tensor | None:
        """The tokens that ask queries, unless all do."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        """Return the result of attention, as [tokens to give, width].

        Each of `query`, `key` and `value` is [tokens, heads, head width].
        """


class _Group(NamedTuple):
    queries: Tensor  # [bins, queries in a bin]
    keys: Tensor  # [bins, keys in a bin]
    bias: Tensor  # [bins, 1, queries in a bin, keys in a bin]. It is minus infinity where a key is hidden.


class PackedLayout(NamedTuple):
    """A layout that gathers queries and keys into bins, and finds each query's result again."""

    groups: list[_Group]
    results: Tensor  # [queries]
    rotation: Rotation | None
    first_tokens: Tensor | None = None

    @classmethod
    def of_all_tokens(cls, tokens: Tokens, reach: Reach, head_width: int, hidden: Tensor) -> Self:
        groups = []
        for slot_to_token, slot_to_row in tokens.groups:
            is_hidden = slot_to_row[:, :, None] != slot_to_row[:, None, :]
            if reach.max_distance is not None:
                is_hidden |= _is_too_far(tokens.positions[slot_to_token], reach.max_distance)
            groups.append(_Group(slot_to_token, slot_to_token, _as_bias(is_hidden, hidden)))
        return cls(groups, tokens.token_to_slot, _rotation(tokens.positions, reach, head_width))

    @classmethod
    def of_first_tokens(cls, batch: Packed, reach: Reach, head_width: int, hidden: Tensor) -> Self:
        tokens = batch.tokens
        groups = []
        for (slot_to_token, slot_to_row), query_to_row in zip(tokens.groups, batch.query_to_row, strict=True):
            is_hidden = query_to_row[:, :, None] != slot_to_row[:, None, :]
            if reach.max_distance is not None:
                is_hidden |= tokens.positions[slot_to_token][:, None, :] > reach.max_distance
            groups.append(_Group(query_to_row, slot_to_token, _as_bias(is_hidden, hidden)))
        rotation = _rotation(tokens.positions, reach, head_width)
        return cls(groups, batch.row_to_query, rotation, batch.first_tokens)

    @property
    def query_tokens(self) -> Tensor | None:
        return self.first_tokens

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        parts = []
        for queries, keys, bias in self.groups:
            binned = _binned(query, queries), _binned(key, keys), _binned(value, keys)
            attended = attention(*binned, bias, dropout)
            parts.append(attended.transpose(1, 2).reshape(queries.numel(), -1))
        slots = torch.cat(parts) if len(parts) > 1 else parts[0]
        return slots.index_select(0, self.results)


class BinnedLayout(NamedTuple):
    """A layout for tokens that lie in their bins already.

    All of them ask queries, so nothing has to be gathered.
    """

    bias: Tensor  # [bins, 1, width, width]
    rotation: Rotation | None
    first_tokens: Tensor | None = None

    @classmethod
    def of_all_tokens(cls, slots: Slots, reach: Reach, head_width: int, hidden: Tensor) -> Self:
        is_hidden = slots.slot_to_row[:, :, None] != slots.slot_to_row[:, None, :]
        if reach.max_distance is not None:
            is_hidden |= _is_too_far(slots.positions.view_as(slots.slot_to_row), reach.max_distance)
        return cls(_as_bias(is_hidden, hidden), _rotation(slots.positions, reach, head_width))

    @property
    def query_tokens(self) -> None:
        return None

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        bins, _, width, _ = self.bias.shape
        query, key, value = (part.unflatten(0, (bins, width)).transpose(1, 2) for part in (query, key, value))
        slots = attention(query, key, value, self.bias, dropout).transpose(1, 2).reshape(bins * width, -1)
        return slots if self.first_tokens is None else slots.index_select(0, self.first_tokens)


class PaddedLayout(NamedTuple):
    """An exporter's layout: rows of one length, in the few operations that ONNX Runtime is fastest with."""

    bias: Tensor  # [rows, 1, 1 or tokens, tokens]. It hides the padding, and keys that are out of reach.
    rotation: Rotation | None
    first_tokens: Tensor | None = None

    @classmethod
    def of(cls, mask: Tensor, positions: Tensor, reach: Reach, head_width: int) -> Self:
        is_hidden = mask[:, None, None, :] == 0
        if reach.max_distance is not None:
            columns = torch.arange(mask.shape[1], device=mask.device)
            is_hidden = is_hidden | ((columns[:, None] - columns).abs() > reach.max_distance)
        # The bias stays finite, since a query in the padding may have no key in reach.
        bias = is_hidden.float() * torch.finfo(torch.float32).min
        return cls(bias, _rotation(positions, reach, head_width))

    @property
    def query_tokens(self) -> Tensor | None:
        return self.first_tokens

    def for_first_tokens(self) -> Self:
        rows, tokens = self.bias.shape[0], self.bias.shape[3]
        first_tokens = torch.arange(rows, device=self.bias.device) * tokens
        return self._replace(bias=self.bias[:, :, :1], first_tokens=first_tokens)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        _, heads, head_width = query.shape
        rows, tokens = self.bias.shape[0], self.bias.shape[3]
        queries = tokens if self.first_tokens is None else 1
        query = query.reshape(rows, queries, heads, head_width).transpose(1, 2)
        key = key.reshape(rows, tokens, heads, head_width).permute(0, 2, 3, 1)
        value = value.reshape(rows, tokens, heads, head_width).transpose(1, 2)
        scores = query @ key * head_width**-0.5 + self.bias
        return (scores.softmax(-1) @ value).transpose(1, 2).reshape(-1, heads * head_width)


def _rotation(positions: Tensor, reach: Reach, head_width: int) -> Rotation | None:
    return None if reach.rotary_base is None else Rotation.of(positions, reach.rotary_base, head_width)


def _is_too_far(positions: Tensor, max_distance: int) -> Tensor:
    """Mark the pairs of slots that are out of each other's reach: [bins, width] to [bins, width, width]."""
    positions = positions.int()
    return (positions[:, :, None] - positions[:, None, :]).abs() > max_distance


def _as_bias(is_hidden: Tensor, states: Tensor) -> Tensor:
    """Turn a mask into a bias for the scores. Given booleans, attention would do that in every layer."""
    dtype = autocast_dtype(states) or states.dtype
    return torch.zeros_like(is_hidden, dtype=dtype).masked_fill_(is_hidden, -torch.inf)[:, None]


def _binned(heads: Tensor, index: Tensor) -> Tensor:
    """Turn [tokens, heads, head width] into [bins, heads, slots, head width]."""
    return heads.index_select(0, index.flatten()).unflatten(0, index.shape).transpose(1, 2)
