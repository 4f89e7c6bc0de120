"""Steps that reshape rows of tokens or ids."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from textprep.errors import ColumnTypeError, TextprepError
from textprep.steps.columns import Column
from textprep.steps.expressions import takes_expressions
from textprep.steps.ragged import KEEP, Keep, Ragged

NO_LABEL = -100  # torch's cross-entropy ignores the places that have this label.

Tokens = Sequence[int] | Sequence[str] | int | str
_INTEGERS = (int, np.integer)  # `numbers.Integral` is slow to test.


class Padded(NamedTuple):
    ids: np.ndarray
    mask: np.ndarray


@takes_expressions
def truncate(column: Column, length: int, *, keep: Keep = "head") -> pa.LargeListArray:
    """Cut each row to at most `length` tokens.

    Args:
        column: Lists of tokens or ids, as `tokenize` and `lookup` return. A null row stays null.
        length: The most tokens to keep in a row.
        keep: Which part of a long row to keep: its `"head"`, its `"tail"` or `"both"` ends.

    Returns:
        An Arrow column of the shortened rows.
    """
    check_count("length", length, minimum=0)
    check_choice("keep", keep, KEEP)
    return Ragged.of(column, "truncate").shorten(length, keep).to_arrow()


@takes_expressions
def add_tokens(column: Column, *, begin: Tokens = (), end: Tokens = ()) -> pa.LargeListArray:
    """Put tokens or ids before and after each row.

    Args:
        column: Lists of tokens or ids, as `tokenize` and `lookup` return. A null row stays null.
        begin: What to put before each row: one value or a list. Give strings for a column of tokens, and
            integers for a column of ids.
        end: What to put after each row, in the same form as `begin`.

    Returns:
        An Arrow column of the longer rows.
    """
    first, last = _as_list(begin), _as_list(end)
    added = first + last
    if all(isinstance(token, _INTEGERS) for token in added):
        rows = Ragged.of(column, "add_tokens with integers", "ids" if added else "either")
    elif all(isinstance(token, str) for token in added):
        rows, added = _with_codes_for(Ragged.of(column, "add_tokens with strings", "tokens"), added)
    else:
        raise ColumnTypeError(f"add_tokens expects only strings or only integers to add, got {added}.")
    return rows.wrap(added[: len(first)], added[len(first) :]).to_arrow()


def pad(
    column: Column,
    value: int,
    *,
    length: int | None = None,
    multiple: int = 1,
    side: Literal["right", "left"] = "right",
) -> Padded:
    """Pad rows of ids to one width, and return them as a matrix with a mask.

    Args:
        column: Lists of ids, as `encode` and `lookup` return. A null row becomes all padding.
        value: The id to pad with, such as `tokenizer.pad_id`.
        length: The width to pad to. A longer row is an error. `None` pads to the longest row.
        multiple: Round the width up to a multiple of this number.
        side: Whether the padding goes on the `"right"` or the `"left"` of each row.

    Returns:
        A named tuple of two NumPy matrices: the int64 `ids`, and a `mask` that is `True` at real tokens.
    """
    check_count("multiple", multiple, minimum=1)
    check_choice("side", side, ("right", "left"))
    if not isinstance(value, _INTEGERS):
        raise TextprepError(f"pad expects an integer to pad with, such as tokenizer.pad_id, got {value!r}.")
    rows = Ragged.of(column, "pad", "ids")
    width = int(rows.lengths.max(initial=0))
    if length is not None:
        check_count("length", length, minimum=0)
        if width > length:
            row = rows.lengths.argmax() + 1
            raise TextprepError(f"Row {row} has {width} tokens, over length={length}. Truncate it first.")
        width = length
    places = np.arange(width + -width % multiple)
    mask = (places if side == "right" else places[::-1]) < rows.lengths[:, None]
    ids = np.full(mask.shape, value, np.int64)
    ids[mask] = rows.codes
    return Padded(ids, mask)


def check_count(name: str, value: object, *, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, _INTEGERS) or int(value) < minimum:
        raise TextprepError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise TextprepError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def _as_list(tokens: Any) -> list[Any]:
    if isinstance(tokens, list):
        return tokens
    return [tokens] if tokens is None or isinstance(tokens, (str, *_INTEGERS)) else list(tokens)


def _with_codes_for(rows: Ragged, tokens: list[str]) -> tuple[Ragged, list[int]]:
    """Return the rows, with any of the tokens that their dictionary lacks added, and the tokens' codes."""
    dictionary: pa.Array = rows.dictionary
    codes = []
    for token in tokens:
        code = dictionary.index(token).as_py()
        if code < 0:
            code = len(dictionary)
            dictionary = pa.concat_arrays([dictionary, pa.array([token], dictionary.type)])
        codes.append(code)
    return replace(rows, dictionary=dictionary), codes
