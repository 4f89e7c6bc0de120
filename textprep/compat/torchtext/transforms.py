"""torchtext.transforms"""

from typing import Any

import torch

from textprep.compat.torchtext import functional
from textprep.compat.torchtext._absent import EagerModule, explain_absent
from textprep.compat.torchtext._rows import each_row, each_text
from textprep.compat.torchtext._subwords import BERTTokenizer, GPT2BPETokenizer, SentencePieceTokenizer
from textprep.compat.torchtext.vocab import Vocab
from textprep.steps.vocab import read_text

__all__ = [
    "AddToken",
    "BERTTokenizer",
    "GPT2BPETokenizer",
    "LabelToIndex",
    "PadTransform",
    "SentencePieceTokenizer",
    "Sequential",
    "StrToIntTransform",
    "ToTensor",
    "Truncate",
    "VocabTransform",
    "bytes_to_unicode",
]
__getattr__ = explain_absent(__name__)


def bytes_to_unicode() -> dict[int, str]:
    """Return the character that stands for each byte in GPT-2's tokens.

    A byte that is a visible character in Latin-1 stands for itself. The others are numbered from U+0100.
    """
    visible = [byte for byte in range(256) if chr(byte).isprintable() and chr(byte) != " "]
    others = sorted(set(range(256)) - set(visible))
    return {byte: chr(byte) for byte in visible} | {byte: chr(code) for code, byte in enumerate(others, 256)}


class Sequential(torch.nn.Sequential):
    """Transforms, applied in order."""


class VocabTransform(EagerModule):
    def __init__(self, vocab: Vocab) -> None:
        super().__init__()
        if not isinstance(vocab, Vocab):
            raise AssertionError(f"Expected a Vocab from textprep.compat.torchtext.vocab, got {type(vocab)}.")
        self.vocab = vocab

    def forward(self, input: Any) -> Any:
        return each_row(self.vocab.lookup_indices, input, str)


class Truncate(EagerModule):
    def __init__(self, max_seq_len: int) -> None:
        super().__init__()
        self.max_seq_len = max_seq_len

    def forward(self, input: Any) -> Any:
        return functional.truncate(input, self.max_seq_len)


class AddToken(EagerModule):
    def __init__(self, token: int | str, begin: bool = True) -> None:
        super().__init__()
        self.token = token
        self.begin = begin

    def forward(self, input: Any) -> Any:
        return functional.add_token(input, self.token, self.begin)


class StrToIntTransform(EagerModule):
    def __init__(self) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return functional.str_to_int(input)


class ToTensor(EagerModule):
    def __init__(self, padding_value: int | None = None, dtype: torch.dtype = torch.int64) -> None:
        super().__init__()
        self.padding_value = padding_value
        self.dtype = dtype

    def forward(self, input: Any) -> torch.Tensor:
        return functional.to_tensor(input, self.padding_value, self.dtype)


class PadTransform(EagerModule):
    """Pad a tensor's last dimension to `max_length`. A longer one is left as it is."""

    def __init__(self, max_length: int, pad_value: int) -> None:
        super().__init__()
        self.max_length = max_length
        self.pad_value = pad_value

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(x, (0, max(self.max_length - x.size(-1), 0)), value=self.pad_value)


class LabelToIndex(EagerModule):
    """A transform from labels to their places in `label_names`, or in a file of one label a line."""

    def __init__(
        self, label_names: list[str] | None = None, label_path: str | None = None, sort_names: bool = False
    ) -> None:
        super().__init__()
        if bool(label_names) == bool(label_path):
            raise AssertionError("Give either label_names or label_path.")
        if label_path:
            label_names = list(filter(None, map(str.strip, read_text(label_path).split("\n"))))
        self._labels = Vocab((sorted if sort_names else list)(label_names or []))

    @property
    def label_names(self) -> list[str]:
        return self._labels.get_itos()

    def forward(self, input: Any) -> Any:
        return each_text(self._find, input)

    def _find(self, labels: list[str]) -> list[int]:
        for label in labels:
            if label not in self._labels:
                raise RuntimeError(f"The label {label!r} is not one of {self.label_names}.")
        return self._labels(labels)
