"""Text preprocessing on Arrow columns, and RoBERTa fine-tuning on top of it."""

import importlib
import importlib.util
import sys
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from textprep.version import __version__ as __version__

if TYPE_CHECKING:
    from textprep.batching.plan import plan_batches
    from textprep.commands.audit import audit
    from textprep.commands.calibrate import calibrate
    from textprep.commands.compare import compare
    from textprep.commands.distill import distill
    from textprep.commands.evaluate import evaluate
    from textprep.commands.export import export
    from textprep.commands.fit import fit
    from textprep.commands.inspect import inspect
    from textprep.commands.load_model import load_model
    from textprep.commands.predict import predict
    from textprep.commands.prepare import prepare
    from textprep.commands.search import search
    from textprep.commands.select import select
    from textprep.commands.train import train
    from textprep.errors import TextprepError
    from textprep.frames.reading import read_frames
    from textprep.model.encoder import load_encoder
    from textprep.steps.cleaning import lower, normalize, replace
    from textprep.steps.columns import assign
    from textprep.steps.counting import build_vocab
    from textprep.steps.encoding import decode, encode, tokenize
    from textprep.steps.labels import encode_labels
    from textprep.steps.lists import add_tokens, pad, truncate
    from textprep.steps.loading import load_tokenizer
    from textprep.steps.spans import ngrams, sliding_windows
    from textprep.steps.tokenizer import Tokenizer
    from textprep.steps.vectors import load_vectors
    from textprep.steps.vocab import Vocab, lookup

__all__ = [
    "TextprepError",
    "Tokenizer",
    "Vocab",
    "add_tokens",
    "assign",
    "audit",
    "build_vocab",
    "calibrate",
    "compare",
    "decode",
    "distill",
    "encode",
    "encode_labels",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "load_encoder",
    "load_model",
    "load_tokenizer",
    "load_vectors",
    "lookup",
    "lower",
    "ngrams",
    "normalize",
    "pad",
    "plan_batches",
    "predict",
    "prepare",
    "read_frames",
    "replace",
    "search",
    "select",
    "sliding_windows",
    "tokenize",
    "train",
    "truncate",
]

# Names load on first use, so that `import textprep` and `--help` cost nothing and load no torch.
_COMMANDS = [
    "audit",
    "calibrate",
    "compare",
    "distill",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "load_model",
    "predict",
    "prepare",
    "search",
    "select",
    "train",
]
_NAMES_BY_MODULE = {
    **{f"commands.{name}": [name] for name in _COMMANDS},
    "batching.plan": ["plan_batches"],
    "errors": ["TextprepError"],
    "frames.reading": ["read_frames"],
    "model.encoder": ["load_encoder"],
    "steps.cleaning": ["lower", "normalize", "replace"],
    "steps.columns": ["assign"],
    "steps.counting": ["build_vocab"],
    "steps.encoding": ["decode", "encode", "tokenize"],
    "steps.labels": ["encode_labels"],
    "steps.lists": ["add_tokens", "pad", "truncate"],
    "steps.loading": ["load_tokenizer"],
    "steps.spans": ["ngrams", "sliding_windows"],
    "steps.tokenizer": ["Tokenizer"],
    "steps.vectors": ["load_vectors"],
    "steps.vocab": ["Vocab", "lookup"],
}
_NEED_TORCH = ("export", "fit", "load_encoder")


def _refuse(name: str, /, *_: Any, **__: Any) -> None:
    """Stands in for a function that cannot be imported, so that `help(textprep)` still works."""
    from textprep.errors import require_torch

    require_torch(name)


def _load(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            if name in _NEED_TORCH and importlib.util.find_spec("torch") is None:
                return partial(_refuse, name)
            globals()[name] = getattr(importlib.import_module(f"textprep.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'textprep' has no attribute {name!r}")


if not TYPE_CHECKING:  # A type checker would take every name for granted, even a misspelt one.
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__


class _Package(ModuleType):
    """Pickled by name: dill would save the names loaded so far, which upsets the cache of `datasets`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)


sys.modules[__name__].__class__ = _Package
