"""A pretrained subword tokenizer, on whichever library is fastest for it."""

import hashlib
import json
import multiprocessing
import os
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import tokenizers

from textprep.errors import TextprepError
from textprep.steps import fast_bpe
from textprep.steps.ragged import Keep, Ragged, null_rows
from textprep.steps.vocab import Vocab
from textprep.storage import StrPath, write_json

Backend = Literal["auto", "gigatoken", "tokenizers"]

# `tokenizers` builds a large object for each row, so it gets a long column in parts.
_ROWS_PER_CALL = 8192
_IMPORTING_PROCESS = os.getpid()
_USUAL_NAMES = {
    "pad_token": ["<pad>", "[PAD]"],
    "unk_token": ["<unk>", "[UNK]"],
    "mask_token": ["<mask>", "[MASK]"],
}


@dataclass(frozen=True)
class Template:
    """The special ids that a model wants before, between and after its texts."""

    begin: list[int]
    between: list[int]
    end: list[int]

    def __len__(self) -> int:
        return len(self.begin) + len(self.between) + len(self.end)


class Tokenizer:
    """Made by `load_tokenizer`. It never changes, and it pickles."""

    def __init__(
        self, definition: str, config: dict[str, Any], control_tokens: bool, backend: Backend
    ) -> None:
        self._arguments = definition, json.dumps(config), control_tokens, backend
        self._config = config
        self.control_tokens = control_tokens
        limit = config.get("model_max_length")
        # transformers writes 1e30 for "no limit".
        self.max_length: int | None = int(limit) if limit and limit < 1e9 else None

        self._reference = tokenizers.Tokenizer.from_str(definition)
        self._reference.no_padding()
        self._reference.no_truncation()
        self._reference.encode_special_tokens = not control_tokens
        if not control_tokens:
            _keep_control_pieces_out(self._reference)
        self._definition = self._reference.to_str()

        if backend == "gigatoken" and not fast_bpe.is_installed():
            raise TextprepError("gigatoken is not installed. Install it, or leave `backend` at 'auto'.")
        wants_fast = backend != "tokenizers" and not control_tokens and fast_bpe.is_installed()
        parsed = json.loads(self._definition) if wants_fast else None
        self._fast = fast_bpe.FastBpe(parsed) if parsed and fast_bpe.supports(parsed) else None
        if backend == "gigatoken" and self._fast is None:
            raise TextprepError("gigatoken runs only plain byte-level BPE. Leave `backend` at 'auto'.")

    @property
    def backend(self) -> str:
        return "gigatoken" if self._fast else "tokenizers"

    @cached_property
    def vocab(self) -> Vocab:
        tokens = {code: token for token, code in self._reference.get_vocab().items()}
        numbered = [tokens.get(code, f"<unused id {code}>") for code in range(max(tokens) + 1)]
        return Vocab(numbered, default=self._named("unk_token"))

    @property
    def bos_id(self) -> int:
        """The id that starts a row: <s> or [CLS]."""
        return self._special_id(self._single.begin[:1], "bos_token")

    @property
    def eos_id(self) -> int:
        """The id that ends a row: </s> or [SEP]."""
        return self._special_id(self._single.end[-1:], "eos_token")

    @property
    def pad_id(self) -> int:
        return self._special_id([], "pad_token")

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers with the same vocabulary, rules and special tokens."""
        # Taken from what it does, since the JSON's layout changes between releases of `tokenizers`.
        merges = json.loads(self._definition)["model"].get("merges", [])
        probe = self._encode_with_reference(pa.array(["The  CAFÉ's ﬁrst 12,345 中文\n"])).codes.tolist()
        facts = [list(self.vocab), merges, probe, vars(self._pair), self.control_tokens]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def save(self, folder: StrPath, *, max_length: int | None = None, keep: Keep = "head") -> None:
        """Write the files from which `load_tokenizer` and transformers both give our ids."""
        config = {
            key: token for key in [*_USUAL_NAMES, "bos_token", "eos_token"] if (token := self._named(key))
        }
        if self._single.begin and self._single.end:
            first, last = (self._reference.id_to_token(code) for code in (self.bos_id, self.eos_id))
            config |= {"cls_token": first, "sep_token": last}
        inputs = ["input_ids", *(["token_type_ids"] if self.marks_second_text else []), "attention_mask"]
        write_json(
            Path(folder, "tokenizer_config.json"),
            {
                **config,
                # The generic class uses tokenizer.json as it is; the others rebuild parts of it.
                "tokenizer_class": "PreTrainedTokenizerFast",
                "model_input_names": inputs,
                "model_max_length": max_length or self.max_length or int(1e30),
                "truncation_side": "left" if keep == "tail" else "right",
                "split_special_tokens": not self.control_tokens,
                "textprep_control_tokens": self.control_tokens,
            },
        )
        Path(folder, "tokenizer.json").write_text(self._definition, encoding="utf-8")

    @property
    def marks_second_text(self) -> bool:
        """Whether the second text of a pair has a token type of its own, as in BERT."""
        return bool(self._pair.between) and any(self._reference.encode("a", "b").type_ids)

    def template(self, *, pair: bool) -> Template:
        return self._pair if pair else self._single

    def split(self, texts: pa.LargeStringArray) -> Ragged:
        """Each text's tokens, as ids into this tokenizer's vocabulary."""
        nulls = null_rows(texts)
        texts = texts if nulls is None else texts.fill_null("")
        rows = self._encode_fast(self._fast, texts) if self._fast else self._encode_with_reference(texts)
        return replace(rows, nulls=nulls, dictionary=self.vocab.tokens)

    def join(self, rows: list[list[int]], *, skip_special: bool) -> list[str]:
        if _in_worker():
            return [self._reference.decode(row, skip_special_tokens=skip_special) for row in rows]
        return self._reference.decode_batch(rows, skip_special_tokens=skip_special)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, self._arguments

    def __repr__(self) -> str:
        return f"Tokenizer({len(self.vocab):,} tokens, on {self.backend})"

    def _encode_fast(self, fast: fast_bpe.FastBpe, texts: pa.LargeStringArray) -> Ragged:
        rows = fast.encode(texts)
        doubtful = fast_bpe.rows_with_new_characters(texts)
        if not len(doubtful):
            return rows
        corrected = self._encode_with_reference(texts.take(doubtful))
        order = np.arange(len(texts))
        order[doubtful] = len(texts) + np.arange(len(doubtful))
        return Ragged.of(pa.concat_arrays([rows.to_arrow(), corrected.to_arrow()]).take(order), "tokenize")

    def _encode_with_reference(self, texts: pa.Array) -> Ragged:
        kind = pa.large_list(pa.int32())
        parts = []
        for start in range(0, len(texts), _ROWS_PER_CALL):
            part = texts.slice(start, _ROWS_PER_CALL).to_pylist()
            if _in_worker():
                encodings = [self._reference.encode(text, add_special_tokens=False) for text in part]
            else:
                encodings = self._reference.encode_batch_fast(part, add_special_tokens=False)
            parts.append(pa.array([encoding.ids for encoding in encodings], kind))
        return Ragged.of(pa.chunked_array(parts, kind), "tokenize")

    @cached_property
    def _single(self) -> Template:
        return self._find_template(texts=1)

    @cached_property
    def _pair(self) -> Template:
        return self._find_template(texts=2)

    def _find_template(self, texts: int) -> Template:
        """Watch the post-processor at work, which serves for every kind of it."""
        marker = 2**31 - 1
        stand_ins = [self._reference.encode("", add_special_tokens=False) for _ in range(texts)]
        for stand_in in stand_ins:
            stand_in.pad(1, pad_id=marker)
        ids = self._reference.post_process(*stand_ins).ids
        places = [place for place, code in enumerate(ids) if code == marker]
        return Template(ids[: places[0]], ids[places[0] + 1 : places[-1]], ids[places[-1] + 1 :])

    def _named(self, role: str) -> str | None:
        stated = self._config.get(role)
        stated = stated.get("content") if isinstance(stated, dict) else stated
        candidates = [stated, *_USUAL_NAMES.get(role, [])]
        return next((t for t in candidates if t and self._reference.token_to_id(t) is not None), None)

    def _special_id(self, from_template: list[int], role: str) -> int:
        if from_template:
            return from_template[0]
        if token := self._named(role):
            return self._reference.token_to_id(token)
        raise TextprepError(f"This tokenizer has no {role}. Choose an id yourself, from tokenizer.vocab.")


@lru_cache(maxsize=4)  # A cluster's worker gets the same tokenizer with every task.
def _unpickle(definition: str, config: str, control_tokens: bool, backend: Backend) -> Tokenizer:
    return Tokenizer(definition, json.loads(config), control_tokens, backend)


def _in_worker() -> bool:
    """A forked child has no thread pool, yet with TOKENIZERS_PARALLELISM=true batch calls wait on it."""
    return os.getpid() != _IMPORTING_PROCESS or multiprocessing.parent_process() is not None


def _keep_control_pieces_out(tokenizer: tokenizers.Tokenizer) -> None:
    """Unigram (XLM-R) finds "<pad>" in its vocabulary even with control tokens off, so break such text up."""
    if not isinstance(tokenizer.model, tokenizers.models.Unigram):
        return
    controls = [token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special]
    if not controls:
        return
    splitters = tokenizers.pre_tokenizers
    current = tokenizer.pre_tokenizer
    if current and all(len(current.pre_tokenize_str(f"a{control}")) > 1 for control in controls):
        return
    escaped = ["".join(f"\\x{{{ord(character):x}}}" for character in control) for control in controls]
    first_character = splitters.Split(tokenizers.Regex(f"(?={'|'.join(escaped)})."), "isolated")
    tokenizer.pre_tokenizer = splitters.Sequence([current, first_character]) if current else first_character
