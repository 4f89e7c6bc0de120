"""Cuts documents into pieces of their own text that each fit a model.

A document's tokens tell how far a chunk may reach. A chunk can have more tokens alone than it had inside its
document, so doubtful chunks are encoded again, and a document with one that is too long is cut anew.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError
from textprep.steps.columns import Column, as_strings
from textprep.steps.encoding import check_tokenizer
from textprep.steps.lists import check_count
from textprep.steps.tokenizer import Tokenizer

_CLOSERS = r"""["'”’»)\]」』）]*+"""
# From the best place to end a chunk to the worst. Each pattern matches up to the last such place in a text.
_BREAKS = [
    re.compile(f"(?s:.*){pattern}")
    for pattern in (
        r"\n[^\S\n]*\n",  # A paragraph.
        rf"[.!?…।؟۔。！？](?:{_CLOSERS}\s|(?<=[。！？]){_CLOSERS}(?=.))",  # A sentence.
        r"\n",  # A line.
        r"\s",  # A word.
        r"[，、；：](?=.)",  # A clause, in a script without spaces.
    )
]
_BREAKS_IN_A_LINE = [pattern for pattern in _BREAKS if r"\n" not in pattern.pattern]
_LEAST_SHARE = 0.25  # Of the characters in its reach. A chunk with fewer is nearly empty.
_SPACE = re.compile(r"\s")
_GAP = re.compile(r"\s{0,64}")  # Without a bound, a long run would be read again for each of its chunks.
_SEAM = re.compile(r"\A|(?<=[!-~])(?: |\Z)")  # Where a tokenizer that splits at spaces surely splits.
_JOINER = "\u200d"


class Chunks(NamedTuple):
    texts: pa.LargeStringArray
    rows: np.ndarray  # The row of the input that each chunk is from.
    starts: np.ndarray  # Where in that row it starts, in characters.


def chunk(texts: Column, tokenizer: Tokenizer, size: int, overlap: int = 0) -> Chunks:
    """Cut each text into pieces of at most `size` tokens, at a paragraph, a sentence or a word where it can.

    Each chunk is a piece of its text, and no character is lost. Every row gives at least one chunk: an empty
    row gives an empty chunk, and a null row a null chunk. The white space at a cut begins the next chunk.

    A chunk ends at the last blank line in its reach, or else at the last end of a sentence, a line or a word.
    Text without spaces is cut at a mark such as `。` or `，`, or else between two tokens. A place that would
    leave the chunk under about a quarter full gives way to a weaker one, unless what follows it fits whole in
    a chunk. So a heading stays with its text.

    Args:
        texts: The texts, as a list, an Arrow or NumPy array, or a Polars or pandas Series.
        tokenizer: The model's tokenizer, from `load_tokenizer`.
        size: The most ids that `encode` may give for a chunk, counting the special tokens.
        overlap: The most tokens that a chunk repeats from the end of the one before it. It repeats whole
            words, where the text has spaces.

    Returns:
        A named tuple with one entry for each chunk in each field: `texts` holds the chunk, `rows` the index
        of its input row, and `starts` its offset in that row, in characters.
    """
    check_tokenizer(tokenizer, "chunk")
    specials = len(tokenizer.template(pair=False))
    check_count("size, which counts the special tokens,", size, minimum=specials + 1)
    check_count("overlap", overlap, minimum=0)
    room = size - specials
    if overlap >= room:
        raise TextprepError(
            f"overlap must be less than the {room} tokens that size={size} leaves for text, got {overlap}."
        )
    column = as_strings(texts, "chunk")
    spans = tokenizer.locate(column)
    token_starts, offsets = np.ascontiguousarray(spans.codes["start"]).data, spans.offsets.tolist()
    documents = [
        _Document(text, token_starts[offsets[row] : offsets[row + 1]], row, room, overlap)
        for row, text in enumerate(column.to_pylist())
    ]

    def count(text: str) -> int:
        return len(tokenizer.split(as_strings([text], "chunk")).codes)

    pieces = [list(document.cut()) for document in documents]
    doubtful = [
        (document.row, piece)
        for document, own in zip(documents, pieces, strict=True)
        for start, piece in own
        if document.may_overflow(start, piece, tokenizer.splits_at_spaces)
    ]
    counts = tokenizer.split(pa.array([piece for _, piece in doubtful], pa.large_string())).lengths
    for row in {doubtful[number][0] for number in np.flatnonzero(counts > room)}:
        pieces[row] = list(documents[row].cut(count))
    return Chunks(
        pa.array([piece for own in pieces for _, piece in own], pa.large_string()),
        np.arange(len(pieces)).repeat([len(own) for own in pieces]),
        np.array([start for own in pieces for start, _ in own], np.int64),
    )


@dataclass
class _Document:
    text: str  # None for a null row, which has no tokens and so is never read.
    token_starts: Sequence[int]
    row: int
    room: int
    overlap: int

    def __post_init__(self) -> None:
        self.has_lines = "\n" in (self.text or "")

    def cut(self, count: Callable[[str], int] | None = None) -> Iterator[tuple[int, str]]:
        """Yield each chunk with its start. With `count`, each is measured, and shortened until it fits."""
        if len(self.token_starts) <= self.room:
            yield 0, self.text
            return
        start = done = 0
        while done < len(self.text):
            start, end = self._span(start, done, self._reach(start))
            while count and count(self.text[start:end]) > self.room:
                if end == start + 1:
                    raise TextprepError(
                        f"Row {self.row + 1} has the character {self.text[start]!r}, which alone takes more "
                        f"than the {self.room} tokens that a chunk has room for. Choose a larger size."
                    )
                start, end = self._span(start, done, self._token_before(end, done))
            yield start, self.text[start:end]
            done = end
            start = self._overlap_start(start, end) if self.overlap and end < len(self.text) else end

    def may_overflow(self, start: int, piece: str, splits_at_spaces: bool) -> bool:
        """Tell whether a chunk might have more tokens alone than were counted for it in its document."""
        if len(self.token_starts) <= self.room:
            return False
        end = start + len(piece)
        # A text that begins with a control character may have shifted spans.
        is_counted = self.text[0].isprintable() and end <= self._reach(start)
        return not (
            splits_at_spaces and is_counted and _SEAM.match(self.text, start) and _SEAM.match(self.text, end)
        )

    def _span(self, start: int, done: int, limit: int) -> tuple[int, int]:
        """Return the start and end of a chunk that adds text after `done`, and reaches at most to `limit`."""
        if end := self._last_break(done, limit):
            return start, end
        if start < done and (limit <= done or _SPACE.match(self.text, done)):
            return self._span(done, done, self._reach(done))  # The overlap left no room for a new word.
        whole = (place for place in range(limit, done, -1) if not _splits_a_symbol(self.text, place))
        return start, next(whole, max(limit, done + 1))

    def _last_break(self, done: int, limit: int) -> int | None:
        """Return the best place after `done` and up to `limit` to end a chunk, if there is one.

        A place that leaves the chunk nearly empty is taken only if that keeps whole what follows it.
        """
        least = done + _LEAST_SHARE * (limit - done)
        for pattern in _BREAKS if self.has_lines else _BREAKS_IN_A_LINE:
            end = self._last_match(pattern, done, limit)
            if end and (end >= least or self._last_match(pattern, end, self._reach(end))):
                return end
        return None

    def _last_match(self, pattern: re.Pattern[str], done: int, limit: int) -> int | None:
        """Return the last break of one kind after `done` and up to `limit`. The text's end is of every kind.

        White space goes with the text that follows it, as it does in most tokenizers' tokens.
        """
        if limit == len(self.text):
            return limit
        gap: Any = _GAP.match(self.text, limit)  # It shows what ends at the limit.
        match = pattern.match(self.text[done : gap.end() + 1].rstrip())
        length = len(match[0].rstrip()) if match else 0
        return done + length if 0 < length <= limit - done else None

    def _reach(self, start: int) -> int:
        """Return where the first token starts that a chunk from `start` has no room for."""
        beyond = bisect_left(self.token_starts, start) + self.room
        return self.token_starts[beyond] if beyond < len(self.token_starts) else len(self.text)

    def _token_before(self, end: int, done: int) -> int:
        """Return where the last token between `done` and `end` starts, or else the last character."""
        last = bisect_left(self.token_starts, end) - 1
        return self.token_starts[last] if last >= 0 and done < self.token_starts[last] < end else end - 1

    def _overlap_start(self, start: int, end: int) -> int:
        """Return where the next chunk starts: at the first whole word among this chunk's last tokens."""
        first = self.token_starts[max(bisect_left(self.token_starts, end) - self.overlap, 0)]
        first = max(first - (self.text[first - 1] == " "), start + 1)
        if space := _SPACE.search(self.text, first, end):
            return space.start()
        if _SPACE.match(self.text, end):  # The last word is longer than the overlap.
            return end
        return next((place for place in range(first, end) if not _splits_a_symbol(self.text, place)), end)


def _splits_a_symbol(text: str, place: int) -> bool:
    """Tell whether a cut would part a letter from its accent, or an emoji from what modifies it."""
    is_joined = _JOINER in text[place - 1 : place + 1]
    return is_joined or unicodedata.category(text[place]) in ("Mn", "Mc", "Me", "Sk")
