"""Lets the steps take a Polars expression in a column's place."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import pyarrow as pa

from textprep.base.conversion import is_from
from textprep.errors import ColumnTypeError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LIST_TYPES = [pa.list_(kind) for kind in (pa.int64(), pa.string(), pa.dictionary(pa.int32(), pa.string()))]


def takes_expressions(step: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a step give an expression when it is given one. It must turn each row, alone, into one row."""

    @wraps(step)
    def step_or_expression(*positional: Any, **named: Any) -> Any:
        if "polars" in sys.modules and any(map(_is_expression, [*positional, *named.values()])):
            return _expression(step, positional, named)
        return step(*positional, **named)

    return step_or_expression


def _is_expression(value: Any) -> bool:
    return is_from("polars", "Expr", value)


def _expression(step: Callable[..., Any], positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
    import polars

    arguments = inspect.signature(step).bind(*positional, **named).arguments
    expressions = {name: value for name, value in arguments.items() if _is_expression(value)}

    def run(columns: Any) -> Any:
        result = step(**arguments | dict(zip(expressions, columns, strict=True)))
        if hasattr(result, "_asdict"):
            fields = {name: column for name, column in result._asdict().items() if column is not None}
            result = pa.StructArray.from_arrays(fields.values(), fields)
        return polars.Series(result)

    # Polars would find the result's type on made-up rows, which a step such as `lookup` refuses. So that is
    # left to Polars only where it depends on the input's type. A wrong option is refused here too.
    types = {run([pa.nulls(0)] * len(expressions)).dtype}
    for kind in _LIST_TYPES:
        with suppress(ColumnTypeError):
            types.add(run([pa.nulls(0, kind)] * len(expressions)).dtype)
    known_type = types.pop() if len(types) == 1 else None
    return polars.map_batches(list(expressions.values()), run, known_type, is_elementwise=True)
