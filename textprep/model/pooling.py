"""From an encoder's tokens to one vector for each row."""

from typing import Literal

import torch
from torch import Tensor

from textprep.model.packing import Packed
from textprep.model.transformer import Transformer

Pooling = Literal["first", "mean"]


def pool(encoder: Transformer, batch: Packed, pooling: Pooling) -> Tensor:
    """[rows, width]"""
    if pooling == "first":
        return encoder(batch, first_tokens_only=True)
    states, rows = encoder(batch)[: len(batch.token_to_row)], len(batch.first_tokens)
    exact = states.to(torch.promote_types(states.dtype, torch.float32))  # bf16 cannot count past 256.
    sums = exact.new_zeros(rows, states.shape[1]).index_add(0, batch.token_to_row, exact)
    counts = exact.new_zeros(rows).index_add(0, batch.token_to_row, exact.new_ones(len(states)))
    return (sums / counts[:, None]).to(states.dtype)
