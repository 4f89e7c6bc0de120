"""torchtext's subword tokenizers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Any, ClassVar

import pyarrow as pa
import tokenizers

from textprep.compat.torchtext._absent import EagerModule
from textprep.compat.torchtext._files import FileError
from textprep.compat.torchtext._rows import each_text
from textprep.compat.torchtext.utils import get_asset_local_path
from textprep.errors import import_extra
from textprep.steps.encoding import decode
from textprep.steps.loading import load_tokenizer
from textprep.steps.tokenizer import Tokenizer
from textprep.steps.vocab import Vocab


class Subwords(EagerModule):
    """A transform from text to tokens, or to their ids as strings."""

    def __init__(self, tokenizer: Tokenizer, return_tokens: bool) -> None:
        super().__init__()
        self._tokenizer = tokenizer
        self._return_tokens = return_tokens
        self._tokens = list(tokenizer.vocab)
        self._exempt: dict[str, list[int]] = {}  # Strings that skip the usual rules, with their ids.
        self._exempt_pattern: re.Pattern[str] | None = None

    def forward(self, input: Any) -> Any:
        return each_text(self._split, input)

    def _split(self, texts: list[str]) -> list[list[str]]:
        # Ordinary and exempt parts take turns.
        rows = [self._exempt_pattern.split(text) if self._exempt_pattern else [text] for text in texts]
        ordinary = self._ids_of([part for parts in rows for part in parts[::2]])
        spell = self._tokens.__getitem__ if self._return_tokens else str
        return [
            [
                spell(code)
                for place, part in enumerate(parts)
                for code in (self._exempt[part] if place % 2 else next(ordinary))
            ]
            for parts in rows
        ]

    def _ids_of(self, texts: list[str]) -> Iterator[list[int]]:
        rows = self._tokenizer.split(pa.array(texts, pa.large_string()))
        codes = iter(rows.codes.tolist())
        return (list(islice(codes, length)) for length in rows.lengths.tolist())

    def _find_exempt(self, *, before: str, after: str) -> None:
        if self._exempt:
            either = "|".join(map(re.escape, self._exempt))
            self._exempt_pattern = re.compile(f"{before}({either}){after}")


class GPT2BPETokenizer(Subwords):
    SPECIAL_TOKENS_ATTRIBUTES: ClassVar = [
        *(f"{role}_token" for role in ["bos", "eos", "unk", "sep", "pad", "cls", "mask"]),
        "additional_special_tokens",
    ]

    def __init__(self, encoder_json_path: str, vocab_bpe_path: str, return_tokens: bool = False) -> None:
        encoder, merges = map(get_asset_local_path, [encoder_json_path, vocab_bpe_path])
        super().__init__(load_tokenizer(encoder, merges), return_tokens)

    def add_special_tokens(self, special_tokens_dict: Mapping[str, str | Sequence[str]]) -> int:
        """Keep these tokens whole, dropping a space on each side. Returns how many needed a new id."""
        if unknown := set(special_tokens_dict) - set(self.SPECIAL_TOKENS_ATTRIBUTES):
            raise AssertionError(f"{sorted(unknown)} is not among {self.SPECIAL_TOKENS_ATTRIBUTES}.")
        size = len(self._tokens)
        for role in self.SPECIAL_TOKENS_ATTRIBUTES:
            tokens = special_tokens_dict.get(role, [])
            for token in [tokens] if isinstance(tokens, str) else tokens:
                if token not in self._tokens:
                    self._tokens.append(token)
                self._exempt[token] = [self._tokens.index(token)]
        self._find_exempt(before=r"(?a:\s)?", after=r"(?a:\s)?")
        return len(self._tokens) - size

    def decode(self, tokens: list[str]) -> str:
        """Return the text of ids that are given as strings. Half a character becomes U+FFFD."""
        parts = []
        for special, run in groupby(map(int, tokens), key=lambda code: self._tokens[code] in self._exempt):
            if special:
                parts += [self._tokens[code] for code in run]
            else:
                parts += decode([list(run)], self._tokenizer, skip_special=False).to_pylist()
        return " ".join(parts)


class BERTTokenizer(Subwords):
    """A transform from text to BERT's tokens, by the rules of `tokenizers`.

    torchtext's own rules differ on NUL, U+2028, U+2029, unassigned code points and some rare marks and
    letters. It also counts a word's limit of 100 in bytes, and not in characters.
    """

    def __init__(
        self,
        vocab_path: str,
        do_lower_case: bool = True,
        strip_accents: bool | None = None,
        return_tokens: bool = False,
        never_split: list[str] | None = None,
    ) -> None:
        ids = {token: code for code, token in enumerate(Vocab.load(get_asset_local_path(vocab_path)))}
        bert = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
        # torchtext strips accents on these terms, even where strip_accents is False.
        strips = do_lower_case or strip_accents is not None
        bert.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=do_lower_case, strip_accents=strips)
        bert.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        super().__init__(Tokenizer(bert.to_str(), {}, False, "tokenizers"), return_tokens)
        self._exempt = {word: [piece.id for piece in bert.model.tokenize(word)] for word in never_split or []}
        self._find_exempt(before=r"(?<!\S)", after=r"(?!\S)")


class SentencePieceTokenizer(EagerModule):
    """A transform from text to the pieces of a SentencePiece model."""

    def __init__(self, sp_model_path: str) -> None:
        super().__init__()
        library = import_extra("sentencepiece", extra="sentencepiece", purpose="SentencePieceTokenizer")
        path = get_asset_local_path(sp_model_path)
        try:
            self.sp_model = library.SentencePieceProcessor(model_file=path)
        except (OSError, RuntimeError) as error:
            raise FileError(
                f"Cannot read {path} ({error!s:.200}). Give a SentencePiece .model file."
            ) from error

    def forward(self, input: Any) -> Any:
        return each_text(lambda texts: list(map(self.sp_model.encode_as_pieces, texts)), input)
