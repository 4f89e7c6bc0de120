"""Byte-level BPE on gigatoken. No other module imports that library."""

import json
import re
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import pre_tokenizers

from textprep.steps.engines import Encode, Engine, encode_either, joined, separated
from textprep.steps.ragged import Ragged
from textprep.steps.threads import thread_count
from textprep.steps.utf8 import Utf8, byte_size

# Up to here, Python lists cost less than joining the rows and splitting their ids.
_FEW_BYTES = 2**12
_BYTES_ON_ONE_THREAD = 2**20  # gigatoken's own limit.
# Rows are joined by this. GPT-2's pattern splits it from any neighbour: whitespace before a non-space gives
# up its last character, and a contraction ends where it ends.
_SEPARATOR = "\v's"
_OTHER_RULES = [
    "dropout",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "byte_fallback",
    "ignore_merges",
]
_SPLITTER = pre_tokenizers.ByteLevel(add_prefix_space=False)
# The bytes in which no white space ends, whether it is ASCII or not.
_ENDS_WORD = ~np.isin(np.arange(256), [*range(0x21), *range(0x80, 0x8B), 0x9F, 0xA0, 0xA8, 0xA9, 0xAF])


class FastBpe:
    library = "gigatoken"
    runs = "plain byte-level BPE"
    part_bytes = 2**19  # It fits the processor's cache.

    @staticmethod
    def supports(definition: dict[str, Any]) -> bool:
        """Tell whether a tokenizer.json is plain GPT-2-style BPE, on which gigatoken equals `tokenizers`."""
        model, splitter = definition["model"], definition["pre_tokenizer"] or {}
        return (
            model["type"] == "BPE"
            and not any(model.get(option) for option in _OTHER_RULES)
            and definition["normalizer"] is None
            and splitter.get("type") == "ByteLevel"
            and splitter["use_regex"]
            and not splitter["add_prefix_space"]
            and sum(len(token) == 1 for token in model["vocab"]) == 256  # A token for every byte.
        )

    def __init__(self, definition: dict[str, Any]) -> None:
        import gigatoken

        text = json.dumps({**definition, "added_tokens": []})  # So "<pad>" in a text is just text.
        self._engine = Engine(lambda: gigatoken.Tokenizer.from_json(text))
        self._separator: list[int] = []

    def encode(self, texts: pa.LargeStringArray, exact: Encode) -> Ragged:
        """Encode the texts with gigatoken, leaving the words that it may get wrong to `exact`."""
        if byte_size(texts) <= _FEW_BYTES and all(map(str.isascii, rows := texts.to_pylist())):
            return Ragged.of_lists(self._encode_lists(rows))
        text = Utf8.of(texts)
        if not (places := _mismatch_offsets(text)):
            return self._encode(texts)
        bounds = _word_bounds(text, places)
        is_unsafe = np.zeros(len(bounds) - 1, bool)
        is_unsafe[np.searchsorted(bounds, places, side="right") - 1] = True
        ids = encode_either(Utf8(text.data, bounds).to_arrow(), is_unsafe, self._encode, exact)
        return ids.grouped(np.searchsorted(bounds, text.offsets))

    def clear_word_cache(self) -> None:
        self._engine.expire()

    def _encode(self, texts: pa.LargeStringArray) -> Ragged:
        if texts.nbytes > _FEW_BYTES:
            text = joined(texts, _SEPARATOR).as_buffer().to_pybytes()
            # `parallel` gives each of our threads its own cache. It would share out only a longer text.
            parallel = thread_count() > 1 and len(text) < _BYTES_ON_ONE_THREAD
            (ids,), _ = self._engine.run(
                lambda giga: giga.encode_batch_padded(_documents([text]), 0, parallel=parallel),
                exclusive=not parallel,
            )
            self._separator = self._separator or self._encode_lists([_SEPARATOR])[0]
            rows = separated(ids, self._separator)
            if len(rows.lengths) == len(texts):  # Else a text holds a vertical tab of its own.
                return rows
        return Ragged.of_lists(self._encode_lists(texts.to_pylist()))

    def _encode_lists(self, texts: list[str]) -> list[list[int]]:
        rows = _documents([text.encode() for text in texts])
        return self._engine.run(lambda giga: giga.encode_batch_list(rows, parallel=False), exclusive=True)


def _documents(texts: list[bytes]) -> Any:
    """Wrap texts for gigatoken, which would import the large library awkward to look at a plain list."""
    import gigatoken

    return gigatoken.BytesSource(texts)


@lru_cache(maxsize=2**16)
def _splits_differently(character: str) -> bool:
    """Tell whether gigatoken and `tokenizers` split the text around this character differently.

    The two libraries know different Unicode versions, so only one may take a new letter for a letter.
    """
    import gigatoken

    probe = f"a{character}a1{character}1!{character}!"
    theirs = [probe[start:stop].encode() for _, (start, stop) in _SPLITTER.pre_tokenize_str(probe)]
    return list(gigatoken.pretokenizer(probe.encode())) != theirs


def _mismatch_offsets(text: Utf8) -> list[int]:
    """Return the offset of the first byte of each character that gigatoken splits differently."""
    if text.data.max(initial=0) < 0xE0:  # None is below U+0800, where three-byte UTF-8 starts.
        return []
    either = b"|".join(re.escape(c.encode()) for c in text.non_ascii_characters() if _splits_differently(c))
    return [match.start() for match in re.finditer(either, text.data.data)] if either else []


def _word_bounds(text: Utf8, places: list[int]) -> np.ndarray:
    """Return the rows' offsets, with cuts around the words that hold these bytes. No token spans a cut."""
    is_space = (text.data[1:] == 0x20) | (text.data[1:] == 0x0A)
    gaps = np.flatnonzero(is_space & _ENDS_WORD[text.data[:-1]]) + 1
    cuts = np.sort(np.concatenate([gaps, text.offsets]))
    after = np.searchsorted(cuts, places, side="right")
    return np.unique(np.concatenate([text.offsets, cuts[after - 1], cuts[after]]))
