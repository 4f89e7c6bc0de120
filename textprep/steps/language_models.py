"""Steps that make a language model's training rows: packing and masking."""

from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError
from textprep.steps.columns import Column
from textprep.steps.encoding import check_ids, check_tokenizer
from textprep.steps.lists import NO_LABEL, check_count
from textprep.steps.ragged import Ragged, widest
from textprep.steps.tokenizer import Tokenizer

# BERT's shares of the chosen tokens. The remaining tenth stays as it is.
_HIDDEN, _SWAPPED = 0.8, 0.1


class Packed(NamedTuple):
    ids: pa.LargeListArray
    positions: pa.LargeListArray


class Masked(NamedTuple):
    ids: pa.LargeListArray
    labels: pa.LargeListArray


def pack(ids: Column, length: int) -> Packed:
    """Join all the rows end to end, and cut them into rows of one length.

    No token is dropped or added, so the last row holds what is left over and may be shorter.

    Args:
        ids: Lists of ids, as `encode` returns with `max_length=None`. A null row adds nothing.
        length: The number of ids in a packed row.

    Returns:
        A named tuple of two Arrow columns: the packed `ids`, and their `positions`. Positions count from 0 at
        the start of each text, and again where a text goes on in the next row, so they stay below `length`.
    """
    check_count("length", length, minimum=1)
    texts = Ragged.of(ids, "pack", "ids")
    total = len(texts.codes)
    row_bounds = np.append(np.arange(0, total, length), total)
    run_bounds = np.union1d(row_bounds, texts.offsets)
    positions = np.arange(total) - run_bounds[:-1].repeat(np.diff(run_bounds))
    lengths = np.diff(row_bounds)
    return Packed(
        Ragged(texts.codes, lengths).to_arrow(), Ragged(positions.astype(np.int32), lengths).to_arrow()
    )


def mask_tokens(ids: Column, tokenizer: Tokenizer, rng: np.random.Generator, rate: float = 0.15) -> Masked:
    """Choose tokens at random for a masked language model to predict, as BERT does.

    Of the chosen tokens, 80% become the mask token, 10% become a random token, and 10% stay as they are. A
    special token is never chosen, and is never the random token.

    Args:
        ids: Lists of ids, as `encode` and `pack` return. A null row stays null.
        tokenizer: The tokenizer that made the ids. It must have a mask token.
        rng: The NumPy generator to draw from, such as the one that `map_random` supplies.
        rate: The chance that a token is chosen, from 0 to 1.

    Returns:
        A named tuple of two Arrow columns: the changed `ids`, and `labels`, which have the original id at
        each chosen token and -100 elsewhere.
    """
    check_tokenizer(tokenizer, "mask_tokens")
    if not isinstance(rng, np.random.Generator):
        raise TextprepError(
            f"mask_tokens expects a NumPy Generator, got {type(rng).__name__}. Pass the one that map_random "
            "supplies, or numpy.random.default_rng(seed)."
        )
    if not isinstance(rate, Real) or not 0 <= rate <= 1:
        raise TextprepError(f"rate must be a number from 0 to 1, got {rate!r}.")
    try:
        mask_id = tokenizer.mask_id
    except TextprepError:
        raise TextprepError(
            "This tokenizer has no mask_token, so its model cannot learn from masked rows. Load the "
            "tokenizer of a masked language model, such as RoBERTa. For a model that predicts the next "
            "token, such as GPT-2, use the ids as the labels."
        ) from None
    rows = Ragged.of(ids, "mask_tokens", "ids")
    check_ids(rows, tokenizer)
    special, count = np.array(tokenizer.special_ids), len(tokenizer.vocab)

    chosen = np.flatnonzero(rng.random(len(rows.codes), np.float32) < rate)
    chosen = chosen[~np.isin(rows.codes[chosen], special)]
    labels = np.full(len(rows.codes), NO_LABEL, np.int64)
    labels[chosen] = rows.codes[chosen]

    fates = rng.random(len(chosen))
    swapped = chosen[fates >= 1 - _SWAPPED]
    # Each draw numbers an ordinary token. Its id is higher by the number of special ids below it.
    draws = rng.integers(count - len(special), size=len(swapped))
    codes = rows.codes.astype(widest(rows.codes.dtype, [count]))
    codes[chosen[fates < _HIDDEN]] = mask_id
    codes[swapped] = draws + np.searchsorted(special - np.arange(len(special)), draws, side="right")
    return Masked(replace(rows, codes=codes).to_arrow(), replace(rows, codes=labels).to_arrow())
