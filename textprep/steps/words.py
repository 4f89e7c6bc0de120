"""Tokenizers that need no training: by white space, by a pattern, or by the user's own function."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import TextprepError
from textprep.steps.cleaning import lower
from textprep.steps.ragged import Ragged
from textprep.steps.utf8 import Utf8

WordTokenizer = Literal["whitespace", "basic_english"] | re.Pattern[str] | Callable[[str], Iterable[str]]

_ASCII_SPACES = bytes(byte for byte in range(0x80) if chr(byte).isspace())
_ENGLISH_REPLACEMENTS = [('"', ""), ("<br />", " "), (";", " "), (":", " ")]
_ENGLISH_PUNCTUATION = "'.,()!?"
_GAP, _LETTER, _SINGLE = range(3)


def split_words(texts: pa.LargeStringArray, tokenizer: WordTokenizer) -> Ragged:
    if isinstance(tokenizer, re.Pattern) or callable(tokenizer):
        rows = _apply(texts, tokenizer) if callable(tokenizer) else _find_all(texts, tokenizer)
        return replace(Ragged.of(pa.array(rows, pa.large_list(pa.large_string())), "tokenize"), plain=False)
    if tokenizer == "whitespace":
        return _split(texts)
    if tokenizer == "basic_english":
        texts = lower(texts)
        for old, new in _ENGLISH_REPLACEMENTS:
            texts = pc.replace_substring(texts, old, new)
        return _split(texts, singles=_ENGLISH_PUNCTUATION)
    got = repr(tokenizer) if isinstance(tokenizer, str) else type(tokenizer).__name__
    raise TextprepError(
        'tokenize expects a tokenizer from load_tokenizer, "whitespace", "basic_english", '
        f"a re.compile(...) or a function, got {got}."
    )


def basic_english(text: str) -> list[str]:
    """Split one text by the "basic_english" rules. Building a column would cost more than the work."""
    text = text.lower()
    for old, new in _ENGLISH_REPLACEMENTS:
        text = text.replace(old, new)
    for mark in _ENGLISH_PUNCTUATION:
        text = text.replace(mark, f" {mark} ")
    return text.split()


def _split(texts: pa.LargeStringArray, *, singles: str = "") -> Ragged:
    """Split as `str.split` does. Each of the `singles` is a token of its own."""
    for space in filter(str.isspace, Utf8.of(texts).non_ascii_characters()):
        texts = pc.replace_substring(texts, space, " ")
    text = Utf8.of(texts)
    kind_of_byte = np.full(256, _LETTER, np.uint8)
    kind_of_byte[list(_ASCII_SPACES)] = _GAP
    kind_of_byte[list(singles.encode())] = _SINGLE
    kinds = np.frombuffer(text.data.tobytes().translate(kind_of_byte.tobytes()), np.uint8)

    # Place i lies before byte i. A token may start or stop anywhere but between two letters of one row.
    edges = np.ones(len(kinds) + 1, bool)
    edges[1:-1] = (kinds[:-1] != _LETTER) | (kinds[1:] != _LETTER)
    edges[text.offsets] = True
    kept = kinds != _GAP
    return text.tokens_at(np.flatnonzero(kept & edges[:-1]), np.flatnonzero(kept & edges[1:]) + 1)


def _find_all(texts: pa.LargeStringArray, pattern: re.Pattern[str]) -> list[Any]:
    """Return each row's whole matches, apart from empty ones."""
    if not isinstance(pattern.pattern, str):
        raise TextprepError(f"The pattern {pattern.pattern!r} is for bytes. Compile it from a str.")
    # `findall` is faster, but gives the groups where there are any.
    find = (
        (lambda text: [match[0] for match in pattern.finditer(text)]) if pattern.groups else pattern.findall
    )
    return [None if text is None else tuple(filter(None, find(text))) for text in texts.to_pylist()]


def _apply(texts: pa.LargeStringArray, function: Callable[[str], Iterable[str]]) -> list[Any]:
    rows: list[list[str] | None] = []
    for row, text in enumerate(texts.to_pylist(), 1):
        try:
            rows.append(None if text is None else _as_tokens(function(text)))
        except Exception as error:
            error.add_note(f"While tokenizing row {row}: {text[:80]!r}")
            raise
    return rows


def _as_tokens(result: object) -> list[str]:
    if isinstance(result, tuple | Iterator):
        result = list(result)
    if isinstance(result, list) and all(isinstance(token, str) for token in result):
        return result
    raise TextprepError(f"A tokenizing function must return a list of strings, got {result!r:.80}.")
