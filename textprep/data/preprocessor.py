"""A model's preprocessing: the same in training, in prepared files and in prediction."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.base.conversion import as_array
from textprep.base.notices import row_logger
from textprep.config.topics import MAX_WINDOWS, KeptPart
from textprep.data.long_texts import TextWindows
from textprep.data.text_steps import TextSteps, apply_steps
from textprep.errors import TextprepError
from textprep.steps.cleaning import lower
from textprep.steps.columns import as_strings
from textprep.steps.encoding import encode, tokenize
from textprep.steps.ragged import Keep, Ragged
from textprep.steps.tokenizer import Tokenizer

logger = row_logger(__name__)

WHOLE_TEXT = 2**31 - 1  # The `max_length` of a model that cuts no text.


@dataclass(frozen=True)
class Preprocessor:
    tokenizer: Tokenizer
    max_length: int
    keep: KeptPart
    text_steps: TextSteps = ()
    reads_whole_texts: bool = False  # Without it, `keep="all"` stops at `MAX_WINDOWS`, as it once did.
    # What a sentence encoder's own files ask for. Both come after the text steps.
    prefix: str = ""
    lowers_case: bool = False

    @property
    def pad_id(self) -> int:
        return self.tokenizer.pad_id

    @property
    def separator_id(self) -> int | None:
        """The id that ends a pair's first text, if the second has a token type of its own."""
        return self.tokenizer.eos_id if self.tokenizer.marks_second_text else None

    @property
    def windows(self) -> TextWindows | None:
        """How a model reads rows that are longer than `max_length`, if they are kept."""
        if self.keep != "all":
            return None
        template = self.tokenizer.template(pair=False)
        return TextWindows(self.max_length, len(template.begin) + self._prefix_tokens, len(template.end))

    @property
    def longest_row(self) -> int:
        if self.reads_whole_texts:
            return WHOLE_TEXT
        return windows.span if (windows := self.windows) else self.max_length

    @property
    def side(self) -> Keep:
        """What stays of a text that is cut, by textprep or by another tool."""
        if self.keep != "all":
            return self.keep
        return self.tokenizer.keep if self.reads_whole_texts else "both"

    def given(self, *, pairs: bool) -> Self:
        """Return how such rows are read. A pair cannot be read in windows, so it is cut."""
        if pairs and self.keep == "all":
            return replace(self, keep=self.tokenizer.keep, reads_whole_texts=False)
        return self

    def __call__(self, texts: Sequence[pa.Array], *, truncate: bool = True) -> pa.Array:
        """Apply the text steps to one column of texts, or to a pair of columns, and return the token ids."""
        first, *others = map(self._cleaned, texts)
        pair = others[0] if others else None
        shortest = len(self.tokenizer.template(pair=bool(others))) + len(texts) * (1 + self._prefix_tokens)
        if self.max_length < shortest:
            raise TextprepError(
                f"--max-length {self.max_length} leaves no room for text. Use {shortest} or more."
            )
        reading = self.given(pairs=bool(others))
        max_length = reading.longest_row if truncate else None
        return encode(first, self.tokenizer, pair=pair, max_length=max_length, keep=reading.side)

    def _cleaned(self, texts: pa.Array) -> pa.Array:
        texts = apply_steps(self.text_steps, texts)
        if self.prefix:  # A user who knows the model may have added it already.
            texts = as_strings(texts, "The model")
            has_prefix = pc.starts_with(texts, self.prefix)
            texts = pc.if_else(has_prefix, texts, pc.binary_replace_slice(texts, 0, 0, self.prefix))
        return lower(texts) if self.lowers_case else texts

    @property
    def _prefix_tokens(self) -> int:
        prefix = self.prefix.lower() if self.lowers_case else self.prefix
        # The space after a prefix belongs to the next word's token.
        return len(tokenize([prefix.rstrip()], self.tokenizer)[0]) if prefix else 0


def unpadded_ids(frame: Any) -> Ragged:
    """Return a frame's `input_ids`, less those that its `attention_mask` hides, if it has one."""
    ids = Ragged.of(frame["input_ids"], "A model", "ids")
    if "attention_mask" not in frame.schema.names:
        return ids
    kept = as_array(frame["attention_mask"]).flatten().to_numpy(zero_copy_only=False).astype(bool)
    if len(kept) != len(ids.codes):
        raise TextprepError(
            "`attention_mask` and `input_ids` differ in length. Drop the mask, or rebuild it from "
            "`input_ids`."
        )
    return Ragged(ids.codes[kept], np.diff(np.append(0, kept.cumsum())[ids.offsets]))


@dataclass
class LengthCounts:
    limit: int
    cause: str
    rows: int = 0
    tokens: int = 0
    longest: int = 0
    rows_at_limit: int = 0

    @classmethod
    def of(cls, preprocessor: Preprocessor) -> Self:
        cause = f"--max-length {preprocessor.max_length}"
        return cls(
            preprocessor.longest_row, f"{MAX_WINDOWS} windows of {cause}" if preprocessor.windows else cause
        )

    def add(self, ids: pa.Array) -> None:
        lengths = ids.value_lengths().to_numpy()
        self.rows += len(lengths)
        self.tokens += int(lengths.sum())
        self.longest = max(self.longest, int(lengths.max(initial=0)))
        self.rows_at_limit += int((lengths >= self.limit).sum())

    def report(self) -> None:
        if self.rows_at_limit:
            share = self.rows_at_limit / self.rows
            message = f"{share:.1%} of the rows reach {self.cause}. Text beyond that limit is cut off."
            logger.log(logging.WARNING if share > 0.1 else logging.INFO, message)
