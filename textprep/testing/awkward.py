"""The rows that `check_step` adds to a sample, and the search for the smallest rows that break a rule."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.base.conversion import is_string

# Model-written.
_TEXTS = {
    "an empty text": "",
    "a blank text": " \t\n",
    "a non-Latin text": "Привет, ΟΔΟΣ! مرحبا नमस्ते 東京です。ภาษาไทย e\u0301 👋🏽",
    "a very long text": "the plot was very dull but this film is not bad. " * 500,
}
_MOST_TRIES = 300


def string_columns(sample: pa.Table) -> list[str]:
    return [field.name for field in sample.schema if is_string(field.type)]


def token_columns(sample: pa.Table) -> list[str]:
    """Return the columns that hold lists of strings or of integers."""
    kinds = {name: sample[name].type.value_type for name in _list_columns(sample)}
    return [name for name, kind in kinds.items() if is_string(kind) or pa.types.is_integer(kind)]


def find_text_columns(sample: pa.Table) -> list[str]:
    """Return the token columns, and the string columns with a space, or else the one with the most text."""
    strings = {name: sample[name].cast(pa.large_string()) for name in string_columns(sample)}
    spaced = [name for name, column in strings.items() if pc.any(pc.match_substring(column, " ")).as_py()]
    return (spaced or sorted(strings, key=lambda name: -strings[name].nbytes)[:1]) + token_columns(sample)


def with_odd_texts(sample: pa.Table, text_columns: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
    """Yield copies of a real row with one of its texts replaced, each after words for what it holds."""
    row = _fullest_row(sample)
    for name in text_columns:
        place = f" in {name!r} (else leave that column out of text_columns)" if sample.num_columns > 1 else ""
        if is_string(sample[name].type):
            yield from ((kind + place, _with_cell(row, name, 0, text)) for kind, text in _TEXTS.items())
        else:
            yield "an empty list" + place, _with_empty_list(row, name)


def with_one_null(sample: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """Yield copies of a real row with one of its cells null, each after the name of that column."""
    row = _fullest_row(sample)
    for position, field in enumerate(sample.schema):
        if field.nullable:
            yield field.name, row.set_column(position, field, pa.nulls(1, field.type))


def shrink(rows: pa.Table, text_columns: Sequence[str], fails: Callable[[pa.Table], bool]) -> pa.Table:
    """Drop rows, and then shorten texts, for as long as what is left still fails."""
    tries = _MOST_TRIES
    while True:
        for smaller in islice(_smaller(rows, text_columns), tries):
            tries -= 1
            if fails(smaller):
                rows = smaller
                break
        else:
            return rows


def _smaller(rows: pa.Table, text_columns: Sequence[str]) -> Iterator[pa.Table]:
    for start, stop in _runs(len(rows)):
        yield pa.concat_tables([rows[:start], rows[stop:]])
    for name in (name for name in text_columns if is_string(rows[name].type)):
        for row, text in enumerate(rows[name].to_pylist()):
            for start, stop in _runs(len(text or "")):
                yield _with_cell(rows, name, row, text[:start] + text[stop:])


def _runs(count: int) -> Iterator[tuple[int, int]]:
    """Yield runs to leave out of so many things: each half, then each quarter, and so on to each one."""
    size = count // 2
    while size:
        yield from ((start, min(start + size, count)) for start in reversed(range(0, count, size)))
        size //= 2


def _fullest_row(sample: pa.Table) -> pa.Table:
    nulls = sum(column.is_null().to_numpy().astype(int) for column in sample.columns)
    return sample.slice(int(np.argmin(nulls)), 1)


def _list_columns(sample: pa.Table) -> list[str]:
    return [field.name for field in sample.schema if isinstance(field.type, pa.ListType | pa.LargeListType)]


def _with_empty_list(row: pa.Table, name: str) -> pa.Table:
    """Empty a list, and the row's other lists of its length, which may go with it as tags do with words."""
    lengths = {other: pc.list_value_length(row[other]).to_pylist() for other in _list_columns(row)}
    for other, length in lengths.items():
        if length == lengths[name]:
            row = _with_cell(row, other, 0, [])
    return row


def _with_cell(rows: pa.Table, name: str, row: int, value: Any) -> pa.Table:
    cells, field = rows[name].to_pylist(), rows.schema.field(name)
    cells[row] = value
    return rows.set_column(rows.column_names.index(name), field, pa.array(cells, field.type))
