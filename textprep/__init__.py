"""Text preprocessing on Arrow columns, and RoBERTa fine-tuning on top of it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from textprep.batching.plan import plan_batches
    from textprep.errors import TextprepError
    from textprep.frames.reading import read_frames
    from textprep.steps.columns import assign
    from textprep.steps.encoding import decode, encode, tokenize
    from textprep.steps.lists import add_tokens, pad, truncate
    from textprep.steps.loading import load_tokenizer
    from textprep.steps.tokenizer import Tokenizer
    from textprep.steps.vocab import Vocab, lookup

__version__ = "0.1.0"

__all__ = [
    "TextprepError",
    "Tokenizer",
    "Vocab",
    "add_tokens",
    "assign",
    "decode",
    "encode",
    "load_tokenizer",
    "lookup",
    "pad",
    "plan_batches",
    "read_frames",
    "tokenize",
    "truncate",
]

# Names load on first use, so that `import textprep` and `--help` cost nothing and load no torch.
_NAMES_BY_MODULE = {
    "batching.plan": ["plan_batches"],
    "errors": ["TextprepError"],
    "frames.reading": ["read_frames"],
    "steps.columns": ["assign"],
    "steps.encoding": ["decode", "encode", "tokenize"],
    "steps.lists": ["add_tokens", "pad", "truncate"],
    "steps.loading": ["load_tokenizer"],
    "steps.tokenizer": ["Tokenizer"],
    "steps.vocab": ["Vocab", "lookup"],
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"textprep.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'textprep' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
