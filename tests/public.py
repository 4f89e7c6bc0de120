"""List the public names and flags, for the tests of the manual and the help."""

import importlib
import inspect
import re

MODULES = [
    "textprep",
    *(f"textprep.{name}" for name in ("pipes", "testing", "sst2", "compat.torchtext", "sklearn")),
]


def public_objects(modules=MODULES):
    """Every name in the modules' `__all__`, in full, and what it names."""
    found = {}
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            value = getattr(module, name)
            is_module = inspect.ismodule(value)
            found |= public_objects([value.__name__]) if is_module else {f"{module.__name__}.{name}": value}
    return found


def listed_flags(help_text):
    """Return every spelling of a flag that a command's help lists."""
    lines = re.findall(r"^  (-\S+(?: \S+)*)", help_text, re.MULTILINE)
    return {spelling.partition(" ")[0] for line in lines for spelling in line.split(", ")}
