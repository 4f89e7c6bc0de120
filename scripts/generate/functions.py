"""The reference page for the public functions and classes, from their source and their docstrings."""

import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from scripts.generate.keywords import SCHEMAS
from scripts.generate.reference import NOTE, anchor, table, topic_links

MODULES = ["textprep", "textprep.pipes", "textprep.sklearn", "textprep.testing", "textprep.sst2"]

_OPENING = """# Functions and classes

The names on this page, those of [`textprep.compat`](../guides/migrate-from-torchtext.md) and the
command line are the public interface. The package is typed, so an editor completes every keyword, and mypy
and pyright reject a wrong name, choice or type. Bad input raises `TextprepError`.

In the signatures, `StrPath` is a string or a `Path`. `Data` is a path, a list of paths, or a table: a pandas,
Polars, Arrow or `datasets` table, or a dict of columns."""
_WIDTH = 100


def page() -> str:
    from textprep.inference.model import Model  # Only now, since it needs the generated keywords.

    parts = [NOTE, _OPENING]
    for module in map(importlib.import_module, MODULES):
        objects = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
        index = [[f"[`{name}`](#{anchor(name)})", _summary(value)] for name, value in objects.items()]
        parts += [f"## `{module.__name__}`", table(["Name", "Purpose"], index)]
        for name, value in objects.items():
            parts += _entry(name, value, "###")
            owner = Model if name == "load_model" else value
            for member, function in public_methods(owner):
                parts += _entry(f"{'model' if owner is Model else name}.{member}", function, "####")
    return "\n\n".join(parts) + "\n"


def public_methods(owner: Any) -> Iterator[tuple[str, Any]]:
    """The documented methods of the classes whose instances users call."""
    if inspect.isclass(owner) and owner.__name__ in ("Model", "Tokenizer", "Vocab", "Batch"):
        for name in vars(owner):
            member = getattr(owner, name)
            if not name.startswith("_") and inspect.isroutine(member) and callable(member) and member.__doc__:
                yield name, member


def parse_docstring(value: Any) -> tuple[str, dict[str, str], str]:
    """Return a docstring's opening, its arguments with their descriptions, and what the function returns."""
    opening, *rest = re.split(r"^(Args|Keyword Args|Returns):\n", inspect.getdoc(value) or "", flags=re.M)
    sections = dict(zip(rest[::2], map(textwrap.dedent, rest[1::2]), strict=True))
    entries = re.findall(r"^\**(\w+): (.*(?:\n .*)*)", sections.get("Args", ""), re.M)
    arguments = {name: " ".join(text.split()) for name, text in entries}
    return opening.strip(), arguments, " ".join(sections.get("Returns", "").split())


def _summary(value: Any) -> str:
    if not callable(value):
        return f"The constant `{value!r}`."
    return " ".join(parse_docstring(value)[0].partition("\n\n")[0].split())


def _entry(name: str, value: Any, level: str) -> Iterator[str]:
    yield f"{level} `{name}`"
    if not callable(value):
        yield _summary(value)
        return
    opening, arguments, returns = parse_docstring(value)
    signature = _signature(name, value)
    if signature:
        yield f"```py\n{signature}\n```"
    yield opening
    rows = [[f"`{argument}`", text.replace("|", "\\|")] for argument, text in arguments.items()]
    schema = re.search(r"Unpack\[(\w+)Keywords\]", signature)
    if schema and schema[1] in SCHEMAS:
        rows.append(["`**settings`", f"The settings under {topic_links(SCHEMAS[schema[1]])}."])
    if rows:
        yield table(["Argument", "Meaning"], rows)
    if "Estimator" in signature:
        yield "Its parameters are [the settings](settings.md) of `train`, apart from those for files."
    if returns:
        yield f"**Returns:** {returns}"


def _signature(name: str, value: Any) -> str:
    """As the source spells it, since that keeps the names of type aliases."""
    function = inspect.unwrap(value.__init__ if inspect.isclass(value) else value)
    if not inspect.isfunction(getattr(function, "__func__", function)):
        return ""
    try:
        tree: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except OSError:  # A dataclass's `__init__` has no source.
        return ""
    for defaults in (tree.args.defaults, tree.args.kw_defaults):  # A reader cannot look up a constant.
        for place, default in enumerate(defaults):
            if isinstance(default, ast.Name) and isinstance(function.__globals__.get(default.id), int):
                defaults[place] = ast.Constant(function.__globals__[default.id])
    parameters = list(_parameters(tree.args))
    returns = "" if inspect.isclass(value) else f" -> {_code(tree.returns)}"
    line = f"{name}({', '.join(parameters)}){returns}"
    if len(line) <= _WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {parameter}," for parameter in parameters), f"){returns}"])


def _parameters(arguments: ast.arguments) -> Iterator[str]:
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    for argument, default in zip(positional, defaults, strict=True):
        if argument.arg not in ("self", "cls"):
            yield _parameter(argument, default)
    if arguments.vararg or arguments.kwonlyargs:
        yield f"*{_parameter(arguments.vararg, None) if arguments.vararg else ''}"
    yield from map(_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        yield f"**{_parameter(arguments.kwarg, None)}"


def _parameter(argument: ast.arg, default: ast.expr | None) -> str:
    text = f"{argument.arg}: {_code(argument.annotation)}"
    return text if default is None else f"{text} = {_code(default)}"


def _code(node: Any) -> str:
    return ast.unparse(node).replace("'", '"')
