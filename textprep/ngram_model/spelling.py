"""The character n-grams of a vocabulary's tokens, through which tokens that are spelt alike share weights."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from textprep.steps.tokenizer import Tokenizer

_LENGTHS = (3, 4, 5)
_HASH_BITS = 22
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Spellings(NamedTuple):
    ngrams: csr_array  # Tokens by hashed character n-grams. Its rows have unit length.
    # For each token, a sum of one number for each letter. A text's total ignores its case and its spacing.
    letter_sums: np.ndarray


def character_ngrams(tokenizer: Tokenizer) -> Spellings:
    """Return the character n-grams of each token, and the sum of its letters."""
    tokens = tokenizer.vocab.tokens.to_pylist()
    marks_continuations = "##s" in tokenizer.vocab
    spellings = [f"{_spelling(token, marks_continuations)} " for token in tokens]
    characters = np.frombuffer("".join(spellings).encode("utf-32-le"), np.uint32)
    owners = np.repeat(np.arange(len(tokens)), list(map(len, spellings)))
    hashes = characters * _MIXER
    rows = []
    columns = []
    for length in range(2, max(_LENGTHS) + 1):
        hashes = (hashes[:-1] + characters[length - 1 :]) * _MIXER
        if length in _LENGTHS:
            is_inside_a_token = owners[length - 1 :] == owners[: len(hashes)]
            rows.append(owners[length - 1 :][is_inside_a_token])
            columns.append(hashes[is_inside_a_token] >> np.uint64(64 - _HASH_BITS))
    all_rows = np.concatenate(rows)
    values = 1 / np.sqrt(np.bincount(all_rows)[all_rows], dtype=np.float32)
    # Only the hashes that occur get a column, since each fit pays for the matrix's width.
    distinct, all_columns = np.unique(np.concatenate(columns), return_inverse=True)
    ngrams = csr_array((values, (all_rows, all_columns)), shape=(len(tokens), max(len(distinct), 1)))
    return Spellings(ngrams, _letter_sums(characters, owners))


def _letter_sums(characters: np.ndarray, owners: np.ndarray) -> np.ndarray:
    numbers = np.random.default_rng(0).integers(2**32, size=int(characters.max()) + 1, dtype=np.uint32)
    numbers[ord(" ")] = 0
    sums = np.zeros(owners[-1] + 1, np.uint32)
    np.add.at(sums, owners, numbers[characters])
    return sums


def _spelling(token: str, marks_continuations: bool) -> str:
    """Write a token in lower case, with a space before it if it starts a word."""
    if marks_continuations:
        return token[2:].lower() if token.startswith("##") else f" {token.lower()}"
    return token.replace("Ġ", " ").replace("▁", " ").lower()
