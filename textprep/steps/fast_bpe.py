"""Byte-level BPE on gigatoken. No other module imports that library."""

import json
import os
import re
import threading
from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import pre_tokenizers

from textprep.steps.ragged import Ragged
from textprep.steps.utf8 import Utf8

# gigatoken caches every word it meets. Starting afresh after this much text keeps memory flat.
_BYTES_PER_ENGINE = 32 * 2**20
_BYTES_PER_CALL = 2**19
# Up to here, Python lists cost less than joining the rows and splitting their ids.
_FEW_BYTES = 2**12
# gigatoken is four times as fast on one long text as on many short ones, so rows are joined by this.
# GPT-2's pattern splits it from any neighbour: whitespace before a non-space gives up its last character,
# and a contraction ends where it ends.
_SEPARATOR = "\v's"
_SPLITTER = pre_tokenizers.ByteLevel(add_prefix_space=False)
# The bytes in which no white space ends, whether it is ASCII or not.
_ENDS_WORD = ~np.isin(np.arange(256), [*range(0x21), *range(0x80, 0x8B), 0x9F, 0xA0, 0xA8, 0xA9, 0xAF])


def is_installed() -> bool:
    try:
        import gigatoken  # noqa: F401
    except ImportError:
        return False
    return True


def supports(definition: dict[str, Any]) -> bool:
    """Whether a tokenizer.json is plain GPT-2-style BPE, on which gigatoken equals `tokenizers`."""
    model, splitter = definition["model"], definition["pre_tokenizer"] or {}
    options = ["dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "ignore_merges"]
    return (
        model["type"] == "BPE"
        and not any(model.get(option) for option in options)
        and definition["normalizer"] is None
        and splitter.get("type") == "ByteLevel"
        and splitter["use_regex"]
        and not splitter["add_prefix_space"]
        and all(token["special"] for token in definition["added_tokens"])
        and sum(len(token) == 1 for token in model["vocab"]) == 256  # A token for every byte.
    )


class FastBpe:
    def __init__(self, definition: dict[str, Any]) -> None:
        # With no added tokens, "<pad>" in a text is just text.
        self._json = json.dumps({**definition, "added_tokens": []})
        self._engine: Any = None
        self._bytes_seen = 0
        self._lock, self._pid = threading.Lock(), os.getpid()

    def encode(self, texts: pa.LargeStringArray, exact: Callable[[pa.Array], Ragged]) -> Ragged:
        """The ids of a column that holds no nulls. `exact` encodes the words that gigatoken may get wrong."""
        text = Utf8.of(texts)
        if not (places := _mismatch_offsets(text)):
            return self._encode(texts)
        bounds = _word_bounds(text, places)
        pieces = Utf8(text.data, bounds).to_arrow()
        affected = np.unique(np.searchsorted(bounds, places, side="right") - 1)
        order = np.arange(len(pieces))
        order[affected] = len(pieces) + np.arange(len(affected))
        both = pa.concat_arrays([self._encode(pieces).to_arrow(), exact(pieces.take(affected)).to_arrow()])
        ids = Ragged.of(both.take(order), "tokenize")
        return Ragged(ids.codes, np.diff(ids.offsets[np.searchsorted(bounds, text.offsets)]))

    def _encode(self, texts: pa.LargeStringArray) -> Ragged:
        if self._pid != os.getpid() and self._lock.locked():  # Forked while another thread was encoding.
            self._lock, self._engine = threading.Lock(), None
        self._pid = os.getpid()
        with self._lock:
            parts = [self._encode_part(part, size) for part, size in _in_parts(texts)]
        return Ragged(*(parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))))

    def _encode_part(self, texts: pa.LargeStringArray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """All ids end to end, and each row's length."""
        engine = self._engine_for(size)
        if size > _FEW_BYTES:
            ids, separator = engine.encode(_joined(texts)), engine.encode(_SEPARATOR)
            cuts = np.flatnonzero(ids == separator[0])
            if len(cuts) == len(texts) - 1:  # Else a text holds a vertical tab of its own.
                is_text = np.ones(len(ids), bool)
                for place in range(len(separator)):
                    is_text[cuts + place] = False
                lengths = np.diff(cuts, prepend=-len(separator), append=len(ids)) - len(separator)
                return ids.compress(is_text).view(np.int32), lengths
        rows = engine.encode_batch_list(texts.to_pylist(), parallel=False)
        return np.fromiter(chain.from_iterable(rows), np.int32), np.fromiter(map(len, rows), np.int64)

    def _engine_for(self, size: int) -> Any:
        if self._engine is None or self._bytes_seen > _BYTES_PER_ENGINE:
            import gigatoken

            self._engine, self._bytes_seen = None, 0  # Free the old cache first.
            self._engine = gigatoken.Tokenizer.from_json(self._json)
        self._bytes_seen += size
        return self._engine


@lru_cache(maxsize=2**16)
def _splits_differently(character: str) -> bool:
    """The two libraries know different Unicode versions, so only one may take a new letter for a letter."""
    import gigatoken

    probe = f"a{character}a1{character}1!{character}!"
    theirs = [probe[start:stop].encode() for _, (start, stop) in _SPLITTER.pre_tokenize_str(probe)]
    return list(gigatoken.pretokenizer(probe.encode())) != theirs


def _mismatch_offsets(text: Utf8) -> list[int]:
    """The first byte of each character that gigatoken splits differently."""
    if text.data.max(initial=0) < 0xE0:  # None is below U+0800, where three-byte UTF-8 starts.
        return []
    either = b"|".join(re.escape(c.encode()) for c in text.non_ascii_characters() if _splits_differently(c))
    return [match.start() for match in re.finditer(either, text.data.data)] if either else []


def _word_bounds(text: Utf8, places: list[int]) -> np.ndarray:
    """The rows' offsets, with cuts around the words that hold these bytes. No token spans a cut."""
    is_space = (text.data[1:] == 0x20) | (text.data[1:] == 0x0A)
    gaps = np.flatnonzero(is_space & _ENDS_WORD[text.data[:-1]]) + 1
    cuts = np.sort(np.concatenate([gaps, text.offsets]))
    after = np.searchsorted(cuts, places, side="right")
    return np.unique(np.concatenate([text.offsets, cuts[after - 1], cuts[after]]))


def _in_parts(texts: pa.LargeStringArray) -> list[tuple[pa.LargeStringArray, int]]:
    """Runs of rows that fit the processor's cache, with their sizes in bytes."""
    size = texts.nbytes
    if size <= _BYTES_PER_CALL or len(texts) == 1:
        return [(texts, size)]
    return _in_parts(texts[: len(texts) // 2]) + _in_parts(texts[len(texts) // 2 :])


def _joined(texts: pa.LargeStringArray) -> bytes:
    as_one_row = pa.LargeListArray.from_arrays([0, len(texts)], texts)
    return pc.binary_join(as_one_row, pa.scalar(_SEPARATOR, texts.type))[0].as_buffer().to_pybytes()
