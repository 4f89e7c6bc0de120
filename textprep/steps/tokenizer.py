"""A pretrained subword tokenizer, on whichever library is fastest for it."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import tokenizers

from textprep.base.hub import VOCABULARY_FILES, ModelFiles, read_object
from textprep.base.storage import StrPath, atomic_path, write_json
from textprep.errors import TextprepError
from textprep.steps import rules
from textprep.steps.engines import Encode, is_installed
from textprep.steps.fast_bpe import FastBpe
from textprep.steps.fast_words import FastWords
from textprep.steps.ragged import Keep, Ragged, null_rows
from textprep.steps.spans import ByteSpans, Locate, WordSpans, spans_of_lists
from textprep.steps.threads import in_worker, map_parts
from textprep.steps.tokenizer_files import config_of, definition_in, explaining_faults
from textprep.steps.vocab import Vocab

Backend = Literal["auto", "gigatoken", "tokie", "tokenizers"]

# `tokenizers` builds a large object for each row, so it gets a long column in parts.
_ROWS_PER_CALL = 8192
_TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"]
_USUAL_NAMES: dict[str, list[str]] = {
    "pad_token": ["<pad>", "[PAD]"],
    "unk_token": ["<unk>", "[UNK]"],
    "mask_token": ["<mask>", "[MASK]"],
    "bos_token": [],
    "eos_token": [],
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
    """A pretrained model's tokenizer, for `tokenize`, `encode` and `decode`.

    Get one from `load_tokenizer` rather than calling this class. A tokenizer never changes, and it can be
    pickled.

    Args:
        definition: The text of a `tokenizer.json`.
        config: The entries of the `tokenizer_config.json` that goes with it.
        control_tokens: Whether a control token such as `<pad>` inside a text gets its special id.
        backend: The library that does the work, or `"auto"` for the fastest.

    Attributes:
        max_length: The model's limit in tokens, or `None` if it has no limit.
        keep: The part of a long text that `encode` keeps by default.
    """

    def __init__(
        self, definition: str, config: dict[str, Any], control_tokens: bool, backend: Backend
    ) -> None:
        self._arguments = definition, json.dumps(config), control_tokens, backend
        self.control_tokens = control_tokens
        limit = config.get("model_max_length")
        # transformers writes 1e30 for "no limit".
        self.max_length: int | None = int(limit) if limit and limit < 1e9 else None

        stored = tokenizers.Tokenizer.from_str(definition)
        side = config.get("truncation_side") or (stored.truncation or {}).get("direction")
        self.keep: Keep = "tail" if side == "left" else "head"
        stored.no_padding()
        stored.no_truncation()
        self._reference, self._markers = rules.apply_config(stored, config)
        self._marker_ids = set(map(self._reference.token_to_id, self._markers))
        self._reference.encode_special_tokens = not control_tokens
        if not control_tokens:
            rules.keep_control_pieces_out(self._reference)
        self._definition = self._reference.to_str()
        self._single, self._pair = self._find_template(texts=1), self._find_template(texts=2)
        self._names = {role: name for role in _USUAL_NAMES if (name := self._find_name(role, config))}
        # Not cached_property: before Python 3.12 it takes a lock, which a forked child may never get.
        self._vocab: Vocab | None = None
        self._locator: Locate | None = None
        self._fingerprint = ""
        self._fast = None if backend == "tokenizers" else self._fast_route(definition)
        library = self._fast.library if self._fast else ""
        self._backend = library if library and is_installed(library) else "tokenizers"
        if backend not in ("auto", self._backend):
            if not is_installed(backend):
                raise TextprepError(f"{backend} is not installed. Install it, or leave `backend` at 'auto'.")
            runs = {route.library: route.runs for route in (FastBpe, FastWords)}[backend]
            raise TextprepError(f"{backend} runs only {runs}. Leave `backend` at 'auto'.")

    @property
    def backend(self) -> str:
        """The library that does the work: `"gigatoken"`, `"tokie"` or `"tokenizers"`."""
        return self._backend

    @property
    def vocab(self) -> Vocab:
        """The tokenizer's vocabulary, for `lookup`."""
        if self._vocab is None:
            tokens = {code: token for token, code in self._reference.get_vocab().items()}
            numbered = [
                tokens.get(code, f"<unused id {code}>") for code in range(max(tokens, default=-1) + 1)
            ]
            self._vocab = Vocab(numbered, default=self._names.get("unk_token"))
        return self._vocab

    @property
    def bos_id(self) -> int:
        """The id that starts a row: that of `<s>` or `[CLS]`."""
        return self._special_id(self._single.begin[:1], "bos_token")

    @property
    def eos_id(self) -> int:
        """The id that ends a row: that of `</s>` or `[SEP]`."""
        return self._special_id(self._single.end[-1:], "eos_token")

    @property
    def pad_id(self) -> int:
        """The id to pad rows with: that of `<pad>` or `[PAD]`."""
        return self._special_id([], "pad_token")

    @property
    def mask_id(self) -> int:
        """The id that hides a token from the model: that of `<mask>` or `[MASK]`."""
        return self._special_id([], "mask_token")

    @property
    def special_ids(self) -> list[int]:
        """The ids of all the special tokens, such as `<s>`, `<pad>` and `<unk>`, in order."""
        added = self._reference.get_added_tokens_decoder()
        named = map(self._reference.token_to_id, self._names.values())
        around = [*self._pair.begin, *self._pair.between, *self._pair.end]
        return sorted({*(code for code in added if added[code].special), *named, *around, *self._marker_ids})

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for tokenizers with the same vocabulary, rules and special tokens."""
        if not self._fingerprint:
            # Taken from what it does, since the JSON's layout changes between releases of `tokenizers`.
            merges = json.loads(self._definition)["model"].get("merges", [])
            probe = self._encode_with_reference(pa.array(["The  CAFÉ's ﬁrst 12,345 中文\n"])).codes.tolist()
            facts = [list(self.vocab), merges, probe, vars(self._pair), self.control_tokens]
            facts += [] if self.control_tokens else self._markers
            self._fingerprint = hashlib.sha256(json.dumps(facts).encode()).hexdigest()
        return self._fingerprint

    def save(self, folder: StrPath, *, max_length: int | None = None, keep: Keep | None = None) -> None:
        """Write files from which `load_tokenizer` and transformers both give this tokenizer's ids.

        Args:
            folder: The folder to write to. It is refused if it holds another program's tokenizer files, or a
                model with another tokenizer.
            max_length: The limit in tokens to store. `None` keeps the limit of the model in `folder`, or else
                that of this tokenizer.
            keep: Which end of a long text to keep, stored as `truncation_side`. `"both"` is stored as
                `"head"`. `None` keeps the present choice, as for `max_length`.
        """
        folder = Path(folder).expanduser()
        stored = self._check_target(folder)
        config = dict(self._names)
        if self._single.begin and self._single.end:
            first, last = (self._reference.id_to_token(code) for code in (self.bos_id, self.eos_id))
            config |= {"cls_token": first, "sep_token": last}
        inputs = ["input_ids", *(["token_type_ids"] if self.marks_second_text else []), "attention_mask"]
        settings = {
            # The generic class uses tokenizer.json as it is; the others rebuild parts of it.
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": inputs,
            "model_max_length": max_length or stored.max_length or int(1e30),
            "truncation_side": "left" if (keep or stored.keep) == "tail" else "right",
            "split_special_tokens": not self.control_tokens,
            "textprep_control_tokens": self.control_tokens,
            "textprep_markers": self._markers,
        }
        write_json(folder / "tokenizer_config.json", config | settings)
        with atomic_path(folder / "tokenizer.json") as draft:
            draft.write_text(self._definition, encoding="utf-8")

    @property
    def marks_second_text(self) -> bool:
        """Whether the second text of a pair has a token type of its own, as in BERT."""
        return bool(self._pair.between) and any(self._reference.encode("a", "b").type_ids)

    @property
    def splits_at_spaces(self) -> bool:
        """Whether a text that is cut just before a space is known to keep its tokens."""
        return self._fast is not None

    @property
    def takes_more_normalizers(self) -> bool:
        """Whether a normalizer gives the same ids as a step that makes the same change beforehand.

        Added tokens are found, and a text's first word is marked, by what the text was before that change.
        """
        marks_first_word = '"prepend_scheme":"first"' in self._definition
        return not (self._finds_added_tokens or marks_first_word)

    def template(self, *, pair: bool) -> Template:
        """Return the special ids that the model expects around its texts.

        Args:
            pair: Whether the input is a pair of texts rather than a single text.

        Returns:
            An object with three lists of ids: `begin`, `between` and `end`.
        """
        return self._pair if pair else self._single

    def split(self, texts: pa.LargeStringArray, then: Callable[[Ragged], Ragged] | None = None) -> Ragged:
        """Split texts into ids, as the low-level work behind `tokenize` and `encode`.

        Args:
            texts: The texts, as an Arrow array of large strings.
            then: A function to apply to each run of tokenized rows, in the threads that tokenize them.

        Returns:
            Each text's ids without special tokens, in flat buffers. Its `to_arrow()` gives a column.
        """

        def split_part(part: pa.LargeStringArray) -> Ragged:
            nulls = null_rows(part)
            ids = self._encode(part if nulls is None else part.fill_null(""))
            rows = Ragged(ids.codes, ids.lengths, nulls, tokens)
            return then(rows) if then else rows

        tokens = self.vocab.tokens
        return self._map_texts(split_part, texts)

    def locate(self, texts: pa.LargeStringArray) -> Ragged:
        """Find the tokens' places in their texts, as the low-level work behind `token_spans` and `chunk`.

        Args:
            texts: The texts, as an Arrow array of large strings.

        Returns:
            The `start` and `end` of each token that `split` gives, in flat buffers.
        """
        self._locator = self._locator or self._choose_locator()
        return replace(self._map_texts(self._locator, texts.fill_null("")), nulls=null_rows(texts))

    def join(self, rows: list[list[int]], *, skip_special: bool) -> list[str]:
        """Join lists of ids into texts, as the low-level work behind `decode`.

        Args:
            rows: A list of ids for each text.
            skip_special: Whether to leave out special tokens such as `<s>` and `<pad>`.

        Returns:
            The text of each row.
        """
        if skip_special and self._marker_ids:
            rows = [[code for code in row if code not in self._marker_ids] for row in rows]
        if in_worker():
            return [self._reference.decode(row, skip_special_tokens=skip_special) for row in rows]
        return self._reference.decode_batch(rows, skip_special_tokens=skip_special)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, self._arguments

    def __repr__(self) -> str:
        return f"Tokenizer({len(self.vocab):,} tokens, on {self.backend})"

    @property
    def _finds_added_tokens(self) -> bool:
        added = self._reference.get_added_tokens_decoder().values()
        return self.control_tokens or not all(token.special for token in added)

    def _fast_route(self, stored: str) -> FastBpe | FastWords | None:
        """Return the fast encoder for this tokenizer, or None. Neither finds added tokens in a text."""
        if self._finds_added_tokens:
            return None
        definition = json.loads(self._definition)
        if FastBpe.supports(definition) and is_installed(FastBpe.library):
            return FastBpe(definition)
        return FastWords(definition, stored, self._reference) if FastWords.supports(definition) else None

    def _check_target(self, folder: Path) -> "Tokenizer":
        """Refuse a folder that saving would break, and return the tokenizer whose limits `folder` keeps."""
        settings = folder / "tokenizer_config.json"
        is_ours = settings.is_file() and "textprep_control_tokens" in read_object(settings)
        if not is_ours and any((folder / name).exists() for name in _TOKENIZER_FILES):
            raise TextprepError(f"{folder} holds another program's tokenizer files. Save to a new folder.")
        if not ((folder / "config.json").exists() and any((folder / n).exists() for n in VOCABULARY_FILES)):
            return self
        files = ModelFiles(str(folder), folder)
        with explaining_faults(folder):
            config = config_of(files)
            control_tokens = bool(config.get("textprep_control_tokens"))
            present = Tokenizer(definition_in(files, config), config, control_tokens, "tokenizers")
        if present.fingerprint != self.fingerprint:
            raise TextprepError(f"{folder} holds a model with another tokenizer. Save to a new folder.")
        return present

    def _map_texts(self, function: Encode, texts: pa.LargeStringArray) -> Ragged:
        """Return `function(texts)`, in threads where that helps. `tokenizers` has threads of its own."""
        return map_parts(function, texts, self._fast.part_bytes) if self._fast else function(texts)

    def _encode(self, texts: pa.LargeStringArray) -> Ragged:
        exact = self._encode_with_reference
        return self._fast.encode(texts, exact) if self._fast else exact(texts)

    def _encode_with_reference(self, texts: pa.Array) -> Ragged:
        parts = self._reference_parts(texts, self._reference.encode_batch_fast)
        return Ragged.concatenate([Ragged.of_lists([row.ids for row in part]) for part in parts])

    def _locate_with_reference(self, texts: pa.Array) -> Ragged:
        parts = self._reference_parts(texts, self._reference.encode_batch)
        return Ragged.concatenate([spans_of_lists(row.offsets for row in part) for part in parts])

    def _reference_parts(self, texts: pa.Array, encode_batch: Callable[..., Any]) -> Iterator[list[Any]]:
        """Yield the encodings that `tokenizers` gives, for one run of rows at a time."""
        for start in range(0, len(texts) or 1, _ROWS_PER_CALL):
            part = texts.slice(start, _ROWS_PER_CALL).to_pylist()
            try:
                if len(part) == 1 or in_worker():  # Waking its threads takes longer than one text does.
                    yield [self._reference.encode(text, add_special_tokens=False) for text in part]
                else:
                    yield encode_batch(part, add_special_tokens=False)
            except Exception as error:  # `tokenizers` raises the bare class, as for a missing [UNK].
                raise TextprepError(f"This tokenizer failed: {error}. Fix its files.") from error

    def _choose_locator(self) -> Locate:
        if isinstance(self._fast, FastBpe):
            return ByteSpans(self.vocab.tokens, self._reference, self._encode)
        if isinstance(self._fast, FastWords):
            return WordSpans(self.vocab.tokens, self._reference, self._encode, self._locate_with_reference)
        return self._locate_with_reference

    def _find_template(self, texts: int) -> Template:
        """Post-process placeholder texts, which works for every kind of post-processor."""
        placeholder_id = 2**31 - 1
        placeholders = [self._reference.encode("", add_special_tokens=False) for _ in range(texts)]
        for placeholder in placeholders:
            placeholder.pad(1, pad_id=placeholder_id)
        ids = self._reference.post_process(*placeholders).ids
        places = [place for place, code in enumerate(ids) if code == placeholder_id]
        return Template(ids[: places[0]], ids[places[0] + 1 : places[-1]], ids[places[-1] + 1 :])

    def _find_name(self, role: str, config: dict[str, Any]) -> str | None:
        candidates = [rules.content_of(config.get(role)), *_USUAL_NAMES[role]]
        return next((t for t in candidates if t and self._reference.token_to_id(t) is not None), None)

    def _special_id(self, from_template: list[int], role: str) -> int:
        if from_template:
            return from_template[0]
        if token := self._names.get(role):
            return self._reference.token_to_id(token)
        raise TextprepError(f"This tokenizer has no {role}. Choose an id yourself, from tokenizer.vocab.")


def clear_word_cache(tokenizer: Tokenizer) -> None:
    """Free the words that gigatoken remembers. The other libraries take too long to load again."""
    if isinstance(tokenizer._fast, FastBpe):
        tokenizer._fast.clear_word_cache()


@lru_cache(maxsize=4)  # A cluster's worker gets the same tokenizer with every task.
def _unpickle(definition: str, config: str, control_tokens: bool, backend: Backend) -> Tokenizer:
    return Tokenizer(definition, json.loads(config), control_tokens, backend)
