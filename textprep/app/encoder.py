"""A model's preprocessing: the same in training, in prepared files and in prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from textprep.config.settings import DEFAULT_MAX_LENGTH, EncodingSettings
from textprep.errors import TextprepError
from textprep.hub import find_file, read_config, token_limit
from textprep.steps.encoding import encode
from textprep.steps.loading import load_tokenizer
from textprep.steps.ragged import Keep
from textprep.steps.tokenizer import Tokenizer


@dataclass(frozen=True)
class Encoder:
    tokenizer: Tokenizer
    max_length: int
    keep: Keep

    @classmethod
    def from_settings(cls, settings: EncodingSettings, tokenizer: Tokenizer | None = None) -> Self:
        limit = token_limit(read_config(settings.model)) if find_file(settings.model, "config.json") else None
        if limit and settings.max_length and settings.max_length > limit:
            raise TextprepError(
                f"--max-length {settings.max_length} is over the limit of {limit} tokens "
                f"that {settings.model} can take. Use {limit} or less."
            )
        return cls(
            tokenizer or load_tokenizer(settings.model, control_tokens=settings.control_tokens),
            settings.max_length or min(DEFAULT_MAX_LENGTH, limit or DEFAULT_MAX_LENGTH),
            settings.keep or "head",
        )

    @property
    def pad_id(self) -> int:
        return self.tokenizer.pad_id

    def __call__(self, texts: Sequence[pa.Array]) -> pa.Array:
        """The ids of one column of texts, or of a pair of columns."""
        pair = texts[1] if len(texts) > 1 else None
        shortest = len(self.tokenizer.template(pair=pair is not None)) + len(texts)
        if self.max_length < shortest:
            raise TextprepError(
                f"--max-length {self.max_length} leaves no room for text. Use {shortest} or more."
            )
        return encode(texts[0], self.tokenizer, pair=pair, max_length=self.max_length, keep=self.keep)
