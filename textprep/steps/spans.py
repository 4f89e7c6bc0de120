"""Where each token lies in its text, found from the tokens' lengths where those settle it.

`tokenizers` follows every character through its rules, which takes far longer than tokenizing does.
"""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers

from textprep.steps.engines import Encode, encode_either
from textprep.steps.ragged import Ragged
from textprep.steps.utf8 import Utf8

# Spans are the codes of a `Ragged`. They count characters from the start of their row.
SPAN = np.dtype([("start", np.int32), ("end", np.int32)])
Locate = Callable[[pa.LargeStringArray], Ragged]  # For a column that holds no nulls.

_WORDS_AT_ONCE = 2**15  # The arrays for so many stay in the cache, and their memory is used again.
_NO_CHARACTER = "\U0010ffff"  # Unicode will never assign it, so no vocabulary has it.


def spans_of_lists(rows: Iterable[list[tuple[int, int]]]) -> Ragged:
    rows = list(rows)
    numbers = np.fromiter(chain.from_iterable(chain.from_iterable(rows)), np.int32)
    return Ragged(numbers.view(SPAN), np.array([len(row) for row in rows], np.int64))


def spans_to_arrow(rows: Ragged) -> pa.LargeListArray:
    pairs = pa.StructArray.from_arrays([rows.codes["start"], rows.codes["end"]], ["start", "end"])
    nulls = None if rows.nulls is None else pa.array(rows.nulls)
    return pa.LargeListArray.from_arrays(rows.offsets, pairs, mask=nulls)


class ByteSpans:
    """Locates the tokens of a byte-level BPE, which spell out every byte of their text in order."""

    def __init__(self, tokens: pa.Array, reference: tokenizers.Tokenizer, encode: Encode) -> None:
        self._encode = encode
        self._sizes = _lengths(tokens)  # Each character of a token stands for one byte.
        self._spaces_before = self._sizes - _lengths(pc.utf8_ltrim(tokens, "Ġ"))
        self._spaces_after = self._sizes - _lengths(pc.utf8_rtrim(tokens, "Ġ"))
        rules = json.loads(reference.post_processor.__getstate__()) if reference.post_processor else {}
        parts = rules.get("processors", [rules])
        self._trimmers = [part for part in parts if part.get("trim_offsets")]

    def __call__(self, texts: pa.LargeStringArray) -> Ragged:
        ids, text = self._encode(texts), Utf8.of(texts)
        codes = ids.codes.astype(np.intp)  # Otherwise each look-up would convert them again.
        sizes = self._sizes.take(codes)
        ends = sizes.cumsum(dtype=np.int64)
        starts, row_starts = ends - sizes, text.offsets[:-1]
        if text.data.max(initial=0) >= 0x80:
            # A token that holds a part of a character spans all of it.
            begun = text.characters_begun()
            starts, ends, row_starts = begun[starts + 1] - 1, begun[ends], begun[row_starts]
        shifts = row_starts.repeat(ids.lengths)
        starts, ends = starts - shifts, ends - shifts
        for trimmer in self._trimmers:
            before = self._spaces_before.take(codes)
            if trimmer["add_prefix_space"]:  # It takes a text's first space for one that it added.
                before[(starts == 0) & (before == 1)] = 0
            starts = np.minimum(starts + before, ends)
            ends = np.maximum(ends - self._spaces_after.take(codes), starts)
        return _spans(starts, ends, ids.lengths)


class WordSpans:
    """Locates the tokens of WordPiece and Unigram, in each distinct word once.

    The tokens of a word of printable ASCII spell it out, unless one is unknown. `exact` takes other words.
    """

    def __init__(
        self, tokens: pa.Array, reference: tokenizers.Tokenizer, encode: Encode, exact: Locate
    ) -> None:
        self._encode, self._exact, self._normalizer = encode, exact, reference.normalizer
        mark = getattr(reference.model, "continuing_subword_prefix", "▁")
        is_marked = pc.starts_with(tokens, mark).to_numpy(zero_copy_only=False)
        self._sizes = _lengths(tokens) - len(mark) * is_marked
        # The unknown token gets no size, so that the sizes in its word add up to too little.
        with suppress(Exception):  # `tokenizers` raises the bare class if the vocabulary has no such token.
            self._sizes[[token.id for token in reference.model.tokenize(_NO_CHARACTER)]] = 0

    def __call__(self, texts: pa.LargeStringArray) -> Ragged:
        # Where SentencePiece's rules delete a text's first character, `tokenizers` shifts all its spans.
        firsts = pc.utf8_slice_codeunits(texts, 0, 1).dictionary_encode()
        is_deleted = [not self._normalizer.normalize_str(first) for first in firsts.dictionary.to_pylist()]
        is_shifted = np.array(is_deleted, bool)[firsts.indices.to_numpy()]
        return encode_either(texts, is_shifted, self._locate_by_words, self._exact)

    def _locate_by_words(self, texts: pa.LargeStringArray) -> Ragged:
        text = Utf8.of(texts)
        words, rows = text.words()
        numbered = words.to_arrow().dictionary_encode()
        in_words, numbers = self._locate_in(numbered.dictionary), numbered.indices.to_numpy()
        places = words.offsets if text.data.max(initial=0) < 0x80 else text.characters_begun()[words.offsets]

        def in_rows(bounds: np.ndarray) -> Ragged:
            """Return the spans of the rows that lie between these bounds among the words."""
            own = slice(bounds[0], bounds[-1])
            spans = in_words.take(numbers[own])
            shifts = places[own] - places[bounds[:-1]].repeat(np.diff(bounds))
            shifts *= 2**32 + 1  # Added to a span as one number, it moves both the start and the end.
            moved = shifts.repeat(spans.lengths)
            moved += spans.codes.view(np.int64)
            return Ragged(moved.view(SPAN), np.diff(spans.offsets[bounds - bounds[0]]))

        runs = np.array_split(np.arange(len(texts)), min(len(texts), len(numbers) // _WORDS_AT_ONCE + 1))
        return Ragged.concatenate([in_rows(rows[run[0] : run[-1] + 2]) for run in runs])

    def _locate_in(self, words: pa.LargeStringArray) -> Ragged:
        ids = self._encode(words)
        sizes = self._sizes[ids.codes]
        bounds = np.append(0, sizes.cumsum())
        spaces = pc.starts_with(words, " ").to_numpy(zero_copy_only=False)
        starts = bounds[:-1] + (spaces - bounds[ids.offsets[:-1]]).repeat(ids.lengths)
        # A lone "▁" has no size, and spans the character after it.
        spelled = _spans(starts, starts + np.maximum(sizes, 1), ids.lengths)
        is_spelled = pc.ascii_is_printable(words).to_numpy(zero_copy_only=False)
        is_spelled = is_spelled & (spaces + np.diff(bounds[ids.offsets]) == _lengths(words))
        return encode_either(
            words, ~is_spelled, lambda _: spelled.take(np.flatnonzero(is_spelled)), self._exact
        )


def _spans(starts: np.ndarray, ends: np.ndarray, lengths: np.ndarray) -> Ragged:
    codes = np.empty(len(starts), SPAN)
    codes["start"], codes["end"] = starts, ends
    return Ragged(codes, lengths)


def _lengths(strings: pa.Array) -> np.ndarray:
    return pc.utf8_length(strings).to_numpy().astype(np.int32)
