"""From an encoder's tokens to one vector for each row."""

from typing import Literal

from torch import Tensor

from textprep.model.packing import Packed
from textprep.model.roberta import RobertaEncoder

Pooling = Literal["first", "mean"]


def pool(encoder: RobertaEncoder, batch: Packed, pooling: Pooling) -> Tensor:
    """[rows, width]"""
    if pooling == "first":
        return encoder(batch, first_tokens_only=True)
    states, rows = encoder(batch)[: len(batch.token_to_row)], len(batch.first_tokens)
    sums = states.new_zeros(rows, states.shape[1]).index_add(0, batch.token_to_row, states)
    return (
        sums / states.new_zeros(rows).index_add(0, batch.token_to_row, states.new_ones(len(states)))[:, None]
    )
