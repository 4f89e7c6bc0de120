"""Text preprocessing on Arrow columns, and RoBERTa fine-tuning on top of it."""

import importlib
import importlib.util
import sys
from functools import partial
from types import ModuleType
from typing import Any

import lazy_loader

from textprep.errors import require_torch
from textprep.version import __version__ as __version__

# Names load on first use, so that `import textprep` and `--help` cost nothing and load no torch.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_NEED_TORCH = ("export", "fit", "load_encoder")


def __getattr__(name: str) -> Any:
    if name in _NEED_TORCH and importlib.util.find_spec("torch") is None:
        return partial(_refuse, name)
    globals()[name] = _load(name)
    return globals()[name]


def _refuse(name: str, /, *_: Any, **__: Any) -> None:
    """Stand in for a function that cannot be imported, so that `help(textprep)` still works."""
    require_torch(name)


class _Package(ModuleType):
    """Pickled by name: dill would save the names loaded so far, which upsets the cache of `datasets`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)


sys.modules[__name__].__class__ = _Package
