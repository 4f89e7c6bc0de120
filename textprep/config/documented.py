"""Show a function's `**settings` as real keywords in `help()`, and in editors that inspect live objects."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from textprep.config.topics import Settings

F = TypeVar("F", bound=Callable[..., Any])

_WIDTH = 100


def takes_settings(schema: type[Settings]) -> Callable[[F], F]:
    """Add the settings of `schema` to the signature and the docstring. Calls are not changed."""

    def document(function: F) -> F:
        own = inspect.signature(function).parameters
        defaults = {
            name: None if field.is_required() else field.default
            for name, field in schema.model_fields.items()
            if name not in own and name not in schema.without
        }
        add_keywords(function, defaults)
        function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\n{describe(schema, defaults)}"
        return function

    return document


def add_keywords(function: Any, defaults: Mapping[str, Any]) -> None:
    signature = inspect.signature(function)
    *own, settings = signature.parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, default in defaults.items()
    ]
    function.__signature__ = signature.replace(parameters=[*own, *keywords, settings])


def describe(schema: type[Settings], names: Mapping[str, Any]) -> str:
    """Return a docstring's section on those settings of `schema` that are among `names`."""
    entries = [f"{name}: {as_python(schema.help_for(name))}" for name in schema.names() if name in names]
    wrap = textwrap.TextWrapper(_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8).fill
    return "\n".join(["Keyword Args:", *map(wrap, entries)])


def as_python(description: str) -> str:
    """Name settings as keywords, where a description names them as flags."""
    return re.sub(r"--([\w-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", description)
