"""WordPiece and Unigram, one distinct word at a time, on tokie. No other module imports that library.

These models encode each word alone, so a column's distinct words are all that need encoding. tokie takes the
words whose every character it treats as `tokenizers` does, and `tokenizers` the rest, or all without tokie.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers

from textprep.steps import rules
from textprep.steps.engines import Encode, Engine, encode_either, is_installed, joined, separated
from textprep.steps.ragged import Ragged
from textprep.steps.utf8 import Utf8, byte_size

_FEW_BYTES = 2**9  # Up to here, finding the distinct words costs more than it saves.
# Loading tokie takes about as long as `tokenizers` does on so many bytes for each token of the vocabulary.
_BYTES_TO_LOAD = 4
_MAX_KNOWN_BYTES = 2**19  # Of the words whose ids are kept from one call to the next.
_LONGEST_WORD = 2**12  # In characters. On a far longer one, tokie would start threads.
_SEPARATOR = "\x00"  # An added token of tokie's, and so never safe in a word.
_METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
_UNTESTED, _SAFE, _UNSAFE = range(3)


class FastWords:
    library = "tokie"
    runs = "BERT's WordPiece and XLM-R's Unigram"
    part_bytes = 2**22  # The larger a part, the more of its words are repeats.

    @staticmethod
    def supports(definition: dict[str, Any]) -> bool:
        """Tell whether a tokenizer.json has BERT's or XLM-R's rules, where a space always ends a word."""
        model, splitter = definition["model"], definition["pre_tokenizer"] or {}
        normalizer = definition["normalizer"] or {}
        kinds = [part.get("type") for part in normalizer.get("normalizers", [normalizer])]
        if model["type"] == "WordPiece":
            is_bert = kinds == ["BertNormalizer"] and splitter.get("type") == "BertPreTokenizer"
            settings = model["continuing_subword_prefix"], model["max_input_chars_per_word"]
            return is_bert and settings == ("##", 100) and model["unk_token"] in model["vocab"]
        splitters = splitter.get("pretokenizers", [])
        pattern = {"Regex": rules.start_of_any(token["content"] for token in definition["added_tokens"])}
        return (
            model["type"] == "Unigram"
            and kinds == ["Precompiled"]
            and splitters[:2] == [{"type": "WhitespaceSplit"}, _METASPACE]
            and all(part.get("pattern") == pattern for part in splitters[2:])
        )

    def __init__(self, definition: dict[str, Any], stored: str, reference: tokenizers.Tokenizer) -> None:
        """Prepare to encode as `reference` does. `stored` is the JSON from which it took its model."""
        self._stored, self._reference = stored, reference
        self._rules = {part: definition[part] for part in ("normalizer", "pre_tokenizer")}
        self._prefix = definition["model"].get("continuing_subword_prefix", "")
        self._reserved = {_SEPARATOR}
        if not self._prefix:  # Unigram, whose rules break up the control tokens.
            self._reserved |= {"▁", *(token["content"][0] for token in definition["added_tokens"])}
        self._separator_id = len(definition["model"]["vocab"])
        self._engine = Engine(self._load) if is_installed(self.library) else None
        self._verdicts = np.full(0x110000, _UNTESTED, np.int8)  # By code point.
        self._bytes_seen = 0
        # The first words that it met, which include the common ones, and their ids. Threads replace the pair.
        self._known = pa.array([], pa.large_string()), Ragged.of_lists([])

    def encode(self, texts: pa.LargeStringArray, exact: Encode) -> Ragged:
        if byte_size(texts) <= _FEW_BYTES:
            return exact(texts)
        words, rows = Utf8.of(texts).words()
        return self._encode_words(words.to_arrow(), exact).grouped(rows)

    def _encode_words(self, words: pa.LargeStringArray, exact: Encode) -> Ragged:
        """Return each word's ids, encoding only the distinct words that are not yet known.

        Arrow numbers the distinct words in order. With the known words first, the new ones come last.
        """
        known, ids = self._known
        uses_known = len(known) <= 2 * len(words)  # Otherwise, hashing them would cost more than it saves.
        if not uses_known:
            known = known[:0]
            ids = Ragged.of_lists([])
        numbered = pa.chunked_array([known, words]).dictionary_encode().chunks[-1]
        new_words = numbered.dictionary[len(known) :]
        if len(new_words):
            ids = Ragged.concatenate([ids, self._encode_distinct(new_words, exact)])
            if uses_known and byte_size(numbered.dictionary) <= _MAX_KNOWN_BYTES:
                self._known = numbered.dictionary, ids
        return ids.take(numbered.indices.to_numpy())

    def _encode_distinct(self, words: pa.LargeStringArray, exact: Encode) -> Ragged:
        self._bytes_seen += byte_size(words)
        if self._engine is None or self._bytes_seen < _BYTES_TO_LOAD * self._separator_id:
            return exact(words)
        try:
            return encode_either(words, self._find_unsafe(words, exact), self._encode_with_tokie, exact)
        except _UnusableError:
            self._bytes_seen = -(2**62)
            return exact(words)

    def _encode_with_tokie(self, words: pa.LargeStringArray) -> Ragged:
        assert self._engine is not None
        text = joined(words, _SEPARATOR).as_py()  # Given several texts, tokie would use every core.
        ids, _ = self._engine.run(lambda tokie: tokie.encode_batch_flat([text], add_special_tokens=False))
        rows = separated(ids, [self._separator_id])
        if self._prefix:
            return rows
        # Of a blank word, tokie's Unigram makes a lone "▁", and `tokenizers` nothing.
        single = np.flatnonzero(rows.lengths == 1)
        lengths = rows.lengths.copy()
        lengths[single] = rows.codes[rows.offsets[single]] != self._reference.token_to_id("▁")
        return rows.shorten(lengths, "head")

    def _find_unsafe(self, words: pa.LargeStringArray, exact: Encode) -> np.ndarray:
        points = np.frombuffer(Utf8.of(words).data.tobytes().decode().encode("utf-32-le"), "<u4")
        untested = np.unique(points[self._verdicts.take(points) == _UNTESTED])
        if len(untested):
            self._verdicts[untested] = self._test_characters(list(map(chr, untested.tolist())), exact)
        lengths = pc.utf8_length(words).to_numpy()
        is_unsafe = lengths > _LONGEST_WORD
        unsafe_places = np.flatnonzero(self._verdicts.take(points) != _SAFE)
        is_unsafe[lengths.cumsum().searchsorted(unsafe_places, "right")] = True
        return is_unsafe

    def _test_characters(self, characters: list[str], exact: Encode) -> np.ndarray:
        """Mark each character as safe if the libraries agree on it, and otherwise as unsafe.

        They differ in their Unicode tables and their white space.
        """
        probes = pa.array([f"{c} a{c}a a{c} {c}{c}1 .{c}" for c in characters], pa.large_string())
        is_safe = np.array([self._is_spelled(probe) for probe in probes.to_pylist()])
        if len(probes := probes.filter(is_safe)):
            ours, theirs = (run(probes).to_arrow().to_pylist() for run in (self._encode_with_tokie, exact))
            is_safe[is_safe] = [first == second for first, second in zip(ours, theirs, strict=True)]
        return np.where(is_safe, _SAFE, _UNSAFE)

    def _is_spelled(self, text: str) -> bool:
        """Tell whether each character of the text is a token of its own, and none is reserved.

        Where one is unknown, tokie may drop a word's end.
        """
        reference = self._reference
        normalized = reference.normalizer.normalize_str(text)
        return self._reserved.isdisjoint(text + normalized) and all(
            reference.model.token_to_id(self._prefix + character if place else character) is not None
            for word, _ in reference.pre_tokenizer.pre_tokenize_str(normalized)
            for place, character in enumerate(word)
        )

    def _load(self) -> Any:
        import tokie

        # Not the reference's own JSON: parsing moves a score's last bit, and that bit breaks Unigram's ties.
        model = json.loads(self._stored)["model"]
        if self._prefix:
            model |= json.loads(self._reference.model.__getstate__())  # The config may have changed it.
            is_regular = sorted(model["vocab"].values()) == list(range(self._separator_id))
        else:
            model["type"] = "Unigram"
            # tokie has its own rules for tokens that span words, occur twice, or stand for a byte.
            plain = {token for token, _ in model["vocab"] if "▁" not in token[1:] and token[:3] != "<0x"}
            is_regular = len(plain) == self._separator_id
        if not is_regular:
            raise _UnusableError
        added = [{"id": self._separator_id, "content": _SEPARATOR, "special": True, "normalized": False}]
        try:
            with tempfile.TemporaryDirectory() as folder:  # tokie reads only files.
                path = Path(folder, "tokenizer.json")
                path.write_text(json.dumps({**self._rules, "model": model, "added_tokens": added}))
                return tokie.Tokenizer.from_json(str(path))
        except (OSError, tokie.TokieError) as error:
            raise _UnusableError from error


class _UnusableError(Exception):
    """The error for a vocabulary that tokie cannot load, or might misread."""
