"""Errors that say what replaces a name which a retired library had and its layer here lacks."""

import dis
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NoReturn

# Each key lists the names, separated by spaces, that share a piece of advice.
Advice = Mapping[str, str]


def by_name(advice: Advice) -> dict[str, str]:
    return {name: text for names, text in advice.items() for name in names.split()}


def explain(advice: Advice, owner: str, otherwise: str | None = None) -> Callable[[str], NoReturn]:
    """Return a `__getattr__` for a module, whose errors say what replaces an absent name.

    `otherwise` serves the names that have no advice of their own.
    """
    fixes = by_name(advice)

    def refuse(name: str) -> NoReturn:
        fix = fixes.get(name, otherwise)
        if fix is None:
            raise AttributeError(f"{owner} has no attribute {name!r}")
        # `from ... import` drops the message of an AttributeError, and `hasattr` allows no other error.
        caller = sys._getframe(1)
        is_import = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
        raise (ImportError if is_import else AttributeError)(f"{owner} has no {name}. {fix}")

    return refuse


def register_stand_ins(package: str, modules: Advice, advice: Advice) -> None:
    """Register a stand-in for each of the modules that a package lacks.

    An import from one of them then fails with advice, and not with "No module named".
    """
    for name, otherwise in by_name(modules).items():
        module = sys.modules[f"{package}.{name}"] = ModuleType(f"{package}.{name}")
        vars(module)["__getattr__"] = explain(advice, module.__name__, otherwise)
