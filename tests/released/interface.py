"""Describe the public interface, and list what a later one has broken.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/interface.py > FILE

`interface.json` describes commit a713553, and `interface-070b144.json` that commit. Never write either again:
give a new release a new file.
"""

import importlib
import inspect
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import FunctionType

import textprep as tp

MODULES = ["textprep", "textprep.pipes", "textprep.testing", "textprep.sst2", "textprep.compat.torchtext"]
MODULES += ["textprep.sklearn"]
COMMANDS = ["train", "search", "evaluate", "predict", "prepare", "inspect", "export"]
COMMANDS += ["distill", "compare", "audit"]
REQUIRED = "required"
# Defaults that gave a wrong result. None follows the tokenizer's truncation_side, which "head" ignored.
CORRECTED = [("keep", "'head'", "None")]
_METHODS = (FunctionType, classmethod, staticmethod)
_OPERATORS = {"__call__", "__contains__", "__getitem__", "__iter__", "__len__"}


def public_objects(modules=MODULES):
    """Every name in the modules' `__all__`, in full, and what it names."""
    found = {}
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            value = getattr(module, name)
            is_module = inspect.ismodule(value)
            found |= public_objects([value.__name__]) if is_module else {f"{module.__name__}.{name}": value}
    return found


def _examples():
    """Instances, for the attributes that `__init__` sets and for the classes that are only ever returned."""
    from textprep import pipes, testing
    from textprep.compat.torchtext import vocab

    source = pipes.FrameSource({"input_ids": [[1]]})
    graph = source.batch_frames(1).to_tensors(0)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vectors.txt").write_text("tea 1 2\n")
        vectors = tp.load_vectors(Path(folder, "vectors.txt"), tp.Vocab(["tea"]))
        torchtext_vectors = vocab.Vectors("vectors.txt", cache=folder)
    return {
        "a tokenizer": testing.tiny_tokenizer(),
        "a vocabulary": tp.Vocab(["tea"]),
        "a plan": tp.plan_batches([1], batch_size=1),
        "a padded column": tp.pad([[1]], 0),
        "loaded vectors": vectors,
        "torchtext's vectors": torchtext_vectors,
        "a source": source,
        "a cache": source.cache_frames(),
        "a batcher": source.batch_frames(1),
        "a graph": graph,
        "a batch": next(iter(graph)),
        "a resumable graph": pipes.Resumable(graph),
        "a loaded model": tp.load_model(Path(__file__).parent / "samples/finished"),
        "a loaded encoder": tp.load_encoder(Path(__file__).parent / "samples/base-roberta"),
    }


def describe_names():
    """Each name's parameters, or None if it is not called. Members follow their owner's name and a dot."""
    names = {}
    for name, value in (public_objects() | _examples()).items():
        names[name] = (
            describe_parameters(value) if inspect.isclass(value) or inspect.isroutine(value) else None
        )
        names |= {f"{name}.{member}": parameters for member, parameters in _members(value).items()}
    return names


def _members(value):
    owner = value if inspect.isclass(value) else type(value)
    ours = [base for base in owner.__mro__ if base.__module__.startswith("textprep")]
    if not ours:
        return {}
    members = {name: member for base in reversed(ours) for name, member in vars(base).items()}
    members |= dict.fromkeys(getattr(owner, "__dataclass_fields__", ()))
    if value is not owner:
        members = dict.fromkeys(getattr(value, "__dict__", ())) | members
    return {
        name: describe_parameters(getattr(owner, name)) if isinstance(member, _METHODS) else None
        for name, member in members.items()
        if not name.startswith("_") or name in _OPERATORS
    }


def describe_parameters(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # An exception class, which takes anything.
        return None
    return [[one.name, one.kind.name, _shown(one.default)] for one in parameters if one.name != "self"]


def _shown(default):
    return REQUIRED if default is inspect.Parameter.empty else re.sub(r" at 0x\w+", "", repr(default))


def broken_names(released, current):
    for name, parameters in released.items():
        if name not in current:
            yield f"{name} is gone"
        elif parameters is not None:
            yield from (f"{name}: {change}" for change in _broken_calls(parameters, current[name] or []))


def _broken_calls(released, current):
    kinds = {kind for _, kind, _ in current}
    by_name = {name: (place, kind, default) for place, (name, kind, default) in enumerate(current)}
    for place, (name, kind, default) in enumerate(released):
        if kind.startswith("VAR_"):
            if kind not in kinds:
                yield f"*{name} is gone"
        elif name not in by_name:
            yield f"{name} is gone"
        else:
            new_place, new_kind, new_default = by_name.pop(name)
            if new_kind not in (kind, "POSITIONAL_OR_KEYWORD") or (
                kind != "KEYWORD_ONLY" and new_place != place
            ):
                yield f"{name} has moved"
            if default not in (REQUIRED, new_default) and (name, default, new_default) not in CORRECTED:
                yield f"the default of {name} was {default}, and is {new_default}"
    for name, (_, kind, default) in by_name.items():
        if default == REQUIRED and not kind.startswith("VAR_"):
            yield f"{name} is new and has no default"


def describe_flags(text):
    """From a command's `--help`: how each flag's values are shown, and its help."""
    flags = {}
    for spellings, help_text in re.findall(r"^  (-\S+(?: \S+)*)(.*(?:\n   .*)*)", text, re.MULTILINE):
        for spelling in spellings.split(", "):
            flag, _, values = spelling.partition(" ")
            flags[flag] = {"values": values, "help": " ".join(help_text.split())}
    return flags


def broken_flags(released, current):
    for flag, was in released.items():
        if flag not in current:
            yield f"{flag} is gone"
            continue
        old, new = was["values"], current[flag]["values"]
        if bool(old) != bool(new) or any(mark in old and mark not in new for mark in ("[", "...")):
            yield f"{flag} took {old or 'no value'}, and takes {new or 'no value'}"
        elif "|" in old and (lost := set(old.split("|")) - set(re.split(r"[|{}]", new))):
            yield f"{flag} no longer takes {', '.join(sorted(lost))}"
        if was["default"] and was["default"] not in re.findall(r"[^\s,;]*[^\s,;.]", current[flag]["help"]):
            yield f"the help of {flag} no longer gives the default {was['default']}"


def _released_flags(command):
    arguments = [sys.executable, "-P", "-m", "textprep", *command.split(), "--help"]
    flags = describe_flags(subprocess.run(arguments, capture_output=True, text=True, check=True).stdout)
    for entry in flags.values():
        default = re.search(r"Default: (\S+)\.$", entry.pop("help"))
        entry["default"] = default and default[1]
    return flags


def _released_settings():
    """Each function's keywords and their defaults, read from where 070b144 kept them."""
    schemas = importlib.import_module("textprep.config.settings")
    by_function = {
        "train": schemas.TrainSettings,
        "fit": schemas.FitSettings,
        "search": schemas.SearchSettings,
        "distill": schemas.DistillSettings,
        "predict": schemas.PredictSettings,
        "audit": schemas.AuditSettings,
        "load_model": schemas.DeviceSettings,
        **dict.fromkeys(["evaluate", "compare"], schemas.EvaluateSettings),
        **dict.fromkeys(["prepare", "inspect"], schemas.PrepareSettings),
    }
    return {
        function: {
            name: field.default for name, field in schema.model_fields.items() if not field.is_required()
        }
        for function, schema in by_function.items()
    }


def _one_entry_a_line(sections):
    def lines(entries):
        return ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())

    return (
        "{\n"
        + ",\n".join(f'"{name}": {{\n{lines(entries)}\n}}' for name, entries in sections.items())
        + "\n}"
    )


if __name__ == "__main__":
    flags = {command: _released_flags(command) for command in ["", *COMMANDS]}
    print(_one_entry_a_line({"names": describe_names(), "settings": _released_settings(), "flags": flags}))
