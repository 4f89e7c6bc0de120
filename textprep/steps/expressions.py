"""Lets the steps take a Polars expression in a column's place."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import pyarrow as pa

from textprep.base.conversion import is_from
from textprep.errors import ColumnTypeError, TextprepError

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

    def run_batch(columns: Any, return_dtype: Any = polars.Unknown) -> Any:
        if return_dtype is not None:
            with _errors_of_a_batch():
                return run(_broadcast(columns))
        # Polars is finding the result's type, on made-up rows that a step may refuse, such as null tokens.
        try:
            return run([column.clear() for column in columns])
        except ColumnTypeError:  # Polars would hide the message here, so it is left to the real rows.
            return columns[0]

    # Polars must find the type only where it depends on the input's. A wrong option is refused here too.
    types = {run([pa.nulls(0)] * len(expressions)).dtype}
    for kind in _LIST_TYPES:
        with suppress(ColumnTypeError):
            types.add(run([pa.nulls(0, kind)] * len(expressions)).dtype)
    known_type = types.pop() if len(types) == 1 else None
    return polars.map_batches(list(expressions.values()), run_batch, known_type, is_elementwise=True)


@contextmanager
def _errors_of_a_batch() -> Iterator[None]:
    """Say what a row's number means. Polars rebuilds an error from its message, and drops any note."""
    try:
        yield
    except ColumnTypeError:
        raise
    except TextprepError as error:
        raise TextprepError(
            f"{error} Polars gives a step its rows in batches, so a row's number counts within its batch. "
            "For the number in the whole frame, give the step a column instead of an expression."
        ) from error


def _broadcast(columns: list[Any]) -> list[Any]:
    """Repeat each single value, such as a literal, for every row of the other columns."""
    rows = next((len(column) for column in columns if len(column) != 1), 1)
    return [column.new_from_index(0, rows) if len(column) == 1 else column for column in columns]
