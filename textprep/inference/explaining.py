"""Find the words that support an answer, by leaving out one word at a time. It works on any back end."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from textprep.data.preprocessor import Preprocessor
from textprep.tasks import Task
from textprep.tasks.mistakes import Example

# A text with more distinct words is narrowed down first, by leaving out whole stretches of words.
_MAX_SINGLE_WORDS = 48
_STRETCHES = 16
_WORDS_IN_A_REPORT = 3
_TOKENS_FOR_A_REPORT = 20_000

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"
_HIRAGANA = "\u3041-\u309f"
_KATAKANA = "\u30a1-\u30ff"
_SOUTH_EAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer.
_THEIR_MARKS = "\u0e31\u0e34-\u0e3a\u0e47-\u0e4e\u0eb1\u0eb4-\u0ebc\u0ec8-\u0ecd\u102b-\u103e\u17b6-\u17d3"
# Scripts without spaces are cut into short pieces, which stand in for words.
_PIECE = re.compile(
    f"[{_HAN}]{{1,2}}|[{_HIRAGANA}]{{1,3}}|[{_KATAKANA}]+|(?:[{_SOUTH_EAST_ASIAN}][{_THEIR_MARKS}]*){{1,3}}"
    f"|[^\\s{_HAN}{_HIRAGANA}{_KATAKANA}{_SOUTH_EAST_ASIAN}]+"
)

Span = tuple[int, int]
Words = dict[Span, str]  # The word at each place of a text.


def word_spans(text: str) -> Iterator[Span]:
    """Give the start and the end of each word, without the punctuation around it."""
    for piece in _PIECE.finditer(text):
        start, end = piece.span()
        while start < end and _is_punctuation(text[start]):
            start += 1
        while start < end and _is_punctuation(text[end - 1]):
            end -= 1
        if start < end:
            yield start, end


@dataclass(frozen=True)
class Explainer:
    task: Task
    preprocessor: Preprocessor
    logits: Callable[[pa.Array], np.ndarray]

    def top_words(
        self, texts: Sequence[str], count: int, answer: np.ndarray | None = None
    ) -> dict[str, float]:
        """Return the words of one row that most support `answer`, which by default is the model's own.

        A word's weight is how far `Task.support` falls when every occurrence of the word is left out.
        Words that count against a class are left out, so there may be fewer than `count`.
        """
        spans = self._words(texts)
        words = list(dict.fromkeys(word for own in spans for word in own.values()))
        while True:
            size = (
                1 if len(words) <= max(_MAX_SINGLE_WORDS, 2 * count) else math.ceil(len(words) / _STRETCHES)
            )
            stretches = [words[start : start + size] for start in range(0, len(words), size)]
            weights = self._weights(texts, spans, stretches, answer)
            strengths = weights if self.task.has_classes else np.abs(weights)
            order = np.argsort(-np.nan_to_num(strengths, nan=-np.inf), kind="stable")
            if size == 1:
                return {words[n]: float(weights[n]) for n in order[:count] if strengths[n] >= 0}
            kept = max(_STRETCHES // 4, math.ceil(count / size) + 1)
            words = [word for number in np.sort(order[:kept]) for word in stretches[number]]

    def columns(
        self, texts: Sequence[pa.Array], count: int, on_rows: Callable[[int], None] | None
    ) -> dict[str, pa.Array]:
        """Return the columns that `predict --explain` adds."""
        rows = []
        for row in zip(*(column.to_pylist() for column in texts), strict=True):
            rows.append(self.top_words(row, count))
            if on_rows:
                on_rows(1)
        return {
            "top_words": pa.array([list(row) for row in rows], pa.large_list(pa.string())),
            "word_weights": pa.array([list(row.values()) for row in rows], pa.large_list(pa.float32())),
        }

    def highlighted(self, examples: Sequence[Example], answers: Sequence[np.ndarray]) -> list[Example]:
        """Mark the words that most support each answer, for as many examples as a few seconds allow."""
        found = []
        tokens_left = _TOKENS_FOR_A_REPORT
        for example, answer in zip(examples, answers, strict=True):
            words = set()
            if (tokens := self._tokens_to_read(example.texts)) <= tokens_left:
                tokens_left -= tokens
                weights = self.top_words(example.texts, _WORDS_IN_A_REPORT, answer)
                words = {word for word, weight in weights.items() if weight}
            by_text = self._words(example.texts) if words else []
            spans = [[span for span, word in own.items() if word in words] for own in by_text]
            found.append(example._replace(highlights=spans))
        return found

    def _words(self, texts: Sequence[str]) -> list[Words]:
        """Find each text's words. Spellings that the model cannot tell apart all go by the first of them."""
        found = [{(start, end): text[start:end] for start, end in word_spans(text)} for text in texts]
        spellings = list(dict.fromkeys(word for own in found for word in own.values()))
        nothing, *all_ids = self.preprocessor([pa.array(["", *spellings])], truncate=False).to_pylist()
        vocab = self.preprocessor.tokenizer.vocab
        unknown_id = None if vocab.default is None else vocab[vocab.default]
        first_spellings: dict[object, str] = {}
        names = {}
        for spelling, ids in zip(spellings, all_ids, strict=True):
            # Different words also share their ids if the vocabulary lacks them, or a text step removes them.
            is_unread = ids == nothing or unknown_id in ids
            key = (spelling.casefold() if is_unread else None, *ids)
            names[spelling] = first_spellings.setdefault(key, spelling)
        return [{span: names[word] for span, word in own.items()} for own in found]

    def _tokens_to_read(self, texts: Sequence[str]) -> int:
        """Estimate the work of explaining a row."""
        words = sum(1 for text in texts for _ in word_spans(text))
        tokens = len(self.preprocessor([pa.array([text]) for text in texts])[0])
        return tokens * (1 + min(words, _MAX_SINGLE_WORDS + _STRETCHES))

    def _weights(
        self,
        texts: Sequence[str],
        spans: list[Words],
        stretches: list[list[str]],
        answer: np.ndarray | None,
    ) -> np.ndarray:
        """Return how much support the answer loses when each stretch of words is left out.

        A stretch gets NaN if the model never sees it, as when it lies beyond --max-length.
        """
        left_out = [set(), *map(set, stretches)]
        columns = [
            pa.array([_without(text, own, words) for words in left_out], pa.large_string())
            for text, own in zip(texts, spans, strict=True)
        ]
        ids = self.preprocessor(columns)
        is_seen = np.array([row != ids[0] for row in ids[1:]], bool)
        logits = self.logits(ids.filter(np.append(True, is_seen)))
        support = self.task.support(
            logits, self.task.answers_as_targets(logits[:1])[0] if answer is None else answer
        )
        weights = np.full(len(stretches), np.nan)
        weights[is_seen] = support[0] - support[1:]
        return weights


def _without(text: str, spans: Words, words: Collection[str]) -> str:
    """Take a space out with each word, since some tokenizers make a token of a doubled space."""
    parts = []
    position = 0
    for (start, end), word in spans.items():
        if word in words:
            has_space_before = start > position and text[start - 1] == " "
            parts.append(text[position : start - has_space_before])
            position = end + (not has_space_before and text[end : end + 1] == " ")
    return "".join([*parts, text[position:]])


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")
