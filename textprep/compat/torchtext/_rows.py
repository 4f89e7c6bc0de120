"""torchtext's functions take one row or a batch of rows, and answer in kind."""

from collections.abc import Callable
from typing import Any


def is_row(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def each_row(function: Callable[[list[Any]], Any], value: Any, *kinds: type) -> Any:
    """Apply `function` to a list of one of these kinds, or to each in a list of such lists."""
    for kind in kinds:
        if is_row(value, kind):
            return function(value)
        if isinstance(value, list) and all(is_row(row, kind) for row in value):
            return [function(row) for row in value]
    raise unsupported(value, f"a list of {' or '.join(kind.__name__ for kind in kinds)}, or a list of such")


def each_text(function: Callable[[list[str]], list[Any]], value: Any) -> Any:
    """Apply a function of a list of strings to such a list, or to one string."""
    if isinstance(value, str):
        return function([value])[0]
    if is_row(value, str):
        return function(value)
    raise unsupported(value, "a str or a list of str")


def unsupported(value: Any, expected: str) -> TypeError:
    return TypeError(f"Input type not supported: expected {expected}, got {value!r:.80}.")
