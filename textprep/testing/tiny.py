"""A tokenizer for tests."""

from functools import cache

import tokenizers

from textprep.steps.tokenizer import Tokenizer
from textprep.steps.tokenizer_files import byte_level_definition

# Longest first, or the merges for "is" would break up "this".
_WORDS = "great dull film fine good plot this very and bad but not the was an is it a"


@cache
def tiny_tokenizer() -> Tokenizer:
    """Return a small tokenizer for tests, which needs no download.

    It is a byte-level BPE with RoBERTa's special ids: `<s>` is 0, `<pad>` is 1 and `</s>` is 2. It spells out
    any text but these words, which are one token each: a, an, and, bad, but, dull, film, fine, good, great,
    is, it, not, plot, the, this, very, was.
    """
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = [space + word for space in ("Ġ", "") for word in _WORDS.split()]
    merges = dict.fromkeys((word[:end], word[end]) for word in words for end in range(1, len(word)))
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokens = [*specials, *alphabet, *map("".join, merges)]
    definition = byte_level_definition({token: code for code, token in enumerate(tokens)}, list(merges))
    return Tokenizer(definition, {"model_max_length": 512}, False, "tokenizers")
