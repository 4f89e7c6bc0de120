"""From an encoder's tokens to one vector for each row."""

import torch
from torch import Tensor

from textprep.model.config import Pooling
from textprep.model.packing import Binned, Packed
from textprep.model.transformer import Transformer


def pool(encoder: Transformer, batch: Packed | Binned, pooling: Pooling) -> Tensor:
    """Encode the batch and return each row's first state or mean state, as [rows, width]."""
    if pooling == "first":
        return encoder(batch, first_tokens_only=True)
    return mean_by_row(encoder(batch), batch.token_to_row, len(batch.first_tokens))


def mean_by_row(states: Tensor, to_row: Tensor, rows: int) -> Tensor:
    """Return the mean of each row's tokens, or of its windows."""
    exact = states.to(torch.promote_types(states.dtype, torch.float32))  # bf16 cannot count past 256.
    sums = exact.new_zeros(rows, states.shape[1]).index_add(0, to_row, exact)
    counts = exact.new_zeros(rows).index_add(0, to_row, exact.new_ones(len(states)))
    return (sums / counts[:, None]).to(states.dtype)


def masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    """Average the real tokens in each row of a padded batch, from [rows, tokens, width] to [rows, width]."""
    return states.masked_fill(mask[..., None] == 0, 0).sum(1) / mask.sum(1, keepdim=True)
