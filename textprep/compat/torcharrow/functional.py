"""torcharrow.functional: the three functions for text."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from textprep.compat.torcharrow._absent import explain_absent
from textprep.compat.torcharrow._frames import Column
from textprep.compat.torcharrow._torcharrow import GPT2BPEEncoder
from textprep.steps import lists
from textprep.steps.columns import as_strings
from textprep.steps.vocab import Vocab, lookup

__getattr__ = explain_absent(__name__)


def bpe_tokenize(tokenizer: GPT2BPEEncoder, text_col: Any) -> Column:
    """Split each text into tokens, which are GPT-2's ids as strings."""
    if not isinstance(tokenizer, GPT2BPEEncoder):
        raise TypeError("bpe_tokenize expects a GPT2BPEEncoder. For a tp.Tokenizer, use tp.tokenize.")
    rows = tokenizer._tokenizer.split(as_strings(text_col, "bpe_tokenize"))
    # The tokens are places in a dictionary, so no string is made for them.
    return Column(replace(rows, dictionary=tokenizer._spellings).to_arrow())


def lookup_indices(vocab: Vocab, input_col: Any) -> Column:
    """Replace each token with its id, as an int64."""
    return Column(lookup(input_col, vocab).cast(pa.large_list(pa.int64())))


def add_tokens(input_col: Any, tokens: Any, begin: bool) -> Column:
    """Put a list of tokens or ids at the beginning of each row, or else at its end."""
    return Column(lists.add_tokens(input_col, **{"begin" if begin else "end": tokens}))
