"""torcharrow._torcharrow: the encoder and the vocabulary that `functional` takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from textprep.compat.torcharrow._absent import explain_absent
from textprep.errors import TextprepError
from textprep.steps import vocab
from textprep.steps.tokenizer import Tokenizer
from textprep.steps.tokenizer_files import byte_level_definition

__getattr__ = explain_absent(__name__)


class GPT2BPEEncoder:
    """GPT-2's tokenizer. The last two arguments are ignored: it has GPT-2's bytes, and always caches."""

    def __init__(self, ids: Mapping[str, int], ranks: Mapping[str, int], separator: str, *_: Any) -> None:
        merges = [merge.partition(separator)[::2] for merge in sorted(ranks, key=ranks.__getitem__)]
        if not all(token in ids for left, right in merges for token in (left, right, left + right)):
            raise TextprepError(f"Each merge must be two of the encoder's tokens, joined by {separator!r}.")
        self._tokenizer = Tokenizer(byte_level_definition(dict(ids), merges), {}, False, "auto")
        self._spellings = pa.array(range(len(self._tokenizer.vocab))).cast(pa.large_string())


class Vocab(vocab.Vocab):
    """textprep's Vocab, with its default given as an index. `tp.lookup` takes it too."""

    def __init__(self, tokens: Sequence[str], default_index: int | None = None) -> None:
        if default_index is not None and not 0 <= default_index < len(tokens):
            raise TextprepError(f"The default index must be that of a token, or None, got {default_index}.")
        super().__init__(tokens, default=None if default_index is None else tokens[default_index])
