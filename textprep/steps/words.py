"""Tokenizers that need no training: by white space, by a pattern, or by the user's own function."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import TextprepError
from textprep.steps.cleaning import lower
from textprep.steps.ragged import Ragged, null_rows
from textprep.steps.spans import spans_of_lists
from textprep.steps.utf8 import Utf8

WordTokenizer = Literal["whitespace", "basic_english"] | re.Pattern[str] | Callable[[str], Iterable[str]]

_ASCII_SPACES = bytes(byte for byte in range(0x80) if chr(byte).isspace())
_ENGLISH_REPLACEMENTS = [('"', ""), ("<br />", " "), (";", " "), (":", " ")]
_ENGLISH_PUNCTUATION = "'.,()!?"
_GAP, _LETTER, _SINGLE = range(3)
# The same rules as patterns, whose first group is a token. "basic_english" deletes quotes wherever they are.
_LINE_BREAK = '"*'.join(["<", "[bB]", "[rR]", " ", "/", ">"])
_ENGLISH_LETTER = rf'(?!{_LINE_BREAK})[^\s";:{_ENGLISH_PUNCTUATION}]'
_NAMED_PATTERNS = {
    "whitespace": re.compile(r"(\S+)"),
    "basic_english": re.compile(
        rf'{_LINE_BREAK}|([{_ENGLISH_PUNCTUATION}]|{_ENGLISH_LETTER}(?:"*{_ENGLISH_LETTER})*)'
    ),
}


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
    raise _unknown_tokenizer(tokenizer, "tokenize")


def locate_words(texts: pa.LargeStringArray, tokenizer: WordTokenizer) -> Ragged:
    """Return the spans of the tokens that `split_words` gives."""
    rows = texts.fill_null("").to_pylist()
    if callable(tokenizer):
        spans: Iterable[list[tuple[int, int]]] = map(_places_of, _apply(texts, tokenizer), rows, count(1))
    elif isinstance(tokenizer, re.Pattern):
        _check_pattern(tokenizer)
        spans = ([match.span() for match in tokenizer.finditer(text) if match[0]] for text in rows)
    elif isinstance(tokenizer, str) and (pattern := _NAMED_PATTERNS.get(tokenizer)):
        spans = ([match.span() for match in pattern.finditer(text) if match[1]] for text in rows)
    else:
        raise _unknown_tokenizer(tokenizer, "token_spans")
    return replace(spans_of_lists(spans), nulls=null_rows(texts))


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
    _check_pattern(pattern)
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


def _places_of(tokens: list[str] | None, text: str, row: int) -> list[tuple[int, int]]:
    """Find each token in the text, after the one before it."""
    spans, end = [], 0
    for token in tokens or []:
        start = text.find(token, end)
        if start < 0:
            raise TextprepError(
                f"The token {token!r:.80} is not a piece of row {row} after the tokens before it, so it has "
                "no span. Clean the texts in a step of their own, and let the function only split them."
            )
        end = start + len(token)
        spans.append((start, end))
    return spans


def _check_pattern(pattern: re.Pattern[str]) -> None:
    if not isinstance(pattern.pattern, str):
        raise TextprepError(f"The pattern {pattern.pattern!r} is for bytes. Compile it from a str.")


def _unknown_tokenizer(tokenizer: object, step: str) -> TextprepError:
    got = repr(tokenizer) if isinstance(tokenizer, str) else type(tokenizer).__name__
    return TextprepError(
        f'{step} expects a tokenizer from load_tokenizer, "whitespace", "basic_english", '
        f"a re.compile(...) or a function, got {got}."
    )


def _as_tokens(result: object) -> list[str]:
    if isinstance(result, tuple | Iterator):
        result = list(result)
    if isinstance(result, list) and all(isinstance(token, str) for token in result):
        return result
    raise TextprepError(f"A tokenizing function must return a list of strings, got {result!r:.80}.")
