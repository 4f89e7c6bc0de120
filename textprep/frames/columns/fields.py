"""Columns that a table holds in another form: `data.text` inside records, and `subject,body` joined."""

import ast
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import TextprepError

MAX_DEPTH = 8
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}


def decoded(cell: Any) -> Any:
    """Return a cell with its JSON parsed, since text formats keep nested records as strings."""
    if isinstance(cell, list):
        return [decoded(item) if isinstance(item, str) else item for item in cell]
    if isinstance(cell, str) and cell.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell, strict=False)
        if cell.startswith(("{'", "[{'", "['")) and len(cell) < 1 << 16:  # As pandas writes them to CSV.
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return ast.literal_eval(cell)
    return cell


def is_record(value: Any) -> bool:
    """Tell whether a value has more structure than a text or a list of labels has."""
    return isinstance(value, dict) or (
        isinstance(value, list) and any(isinstance(item, dict | list) for item in value)
    )


class Gathered(list[Any]):
    """The values that one path has in a list of records, such as the names in an issue's `labels`."""


def leaves(path: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each plain value inside a record, or inside a list of records."""
    value = _by_speaker(value) or value
    if not is_record(value):
        if depth and "," not in path:  # A comma would join two fields.
            yield path, value
    elif depth < MAX_DEPTH and isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(f"{path}.{key}", item, depth + 1)
    elif depth < MAX_DEPTH:
        found: defaultdict[str, Gathered] = defaultdict(Gathered)
        for record in (item for item in value if isinstance(item, dict)):
            for inner, leaf in leaves(path, record, depth + 1):
                if leaf is not None:
                    found[inner] += leaf if isinstance(leaf, list) else [leaf]
        yield from found.items()


def _by_speaker(value: Any) -> dict[str, str]:
    """Read a chat as a record: all that the user says, and each other role's last turn."""
    said: dict[str, str] = {}
    for turn in value if isinstance(value, list) else []:
        if not isinstance(turn, dict):
            return {}
        role = turn.get("role", turn.get("from"))
        content = turn.get("content", turn.get("value"))
        if not (isinstance(role, str) and isinstance(content, str)):
            return {}
        role = _ROLES.get(role, role)
        said[role] = f"{said[role]} {content}" if role == "user" and role in said else content
    return said


def column_at(frame: pa.RecordBatch, path: str) -> pa.Array:
    """Return a column by its name, or else the strings at a path, with nulls where a row has none."""
    if path in frame.schema.names:
        return frame[path]
    root = max((name for name in frame.schema.names if path.startswith(f"{name}.")), key=len)
    values = (dict(leaves(root, decoded(cell))).get(path) for cell in frame[root].to_pylist())
    try:
        return pa.array([_as_string(value) for value in values], pa.large_string())
    except UnicodeEncodeError:
        raise TextprepError(f"{path!r:.60} holds half of a surrogate pair. Remove that \\u escape.") from None


def split_fields(names: str, is_column: Callable[[str], object]) -> list[str]:
    """Split a name such as `subject,body` into its fields.

    A column's own name may hold commas, so the longest name wins.
    """
    parts, fields = names.split(","), []
    while parts:
        size = next((size for size in range(len(parts), 1, -1) if is_column(",".join(parts[:size]))), 1)
        fields.append(",".join(parts[:size]))
        parts = parts[size:]
    return fields


def text_at(frame: pa.RecordBatch, name: str) -> pa.Array:
    """Return the texts of a column, of a path, or of several fields with a space between the filled ones."""
    fields = [name] if name in frame.schema.names else split_fields(name, frame.schema.names.__contains__)
    columns = [_as_text(frame, field) for field in fields]
    if len(columns) == 1:
        return columns[0]
    filled = [pc.if_else(pc.utf8_is_space(column), "", column).fill_null("") for column in columns]
    return reduce(_joined, filled)


def _joined(first: pa.Array, second: pa.Array) -> pa.Array:
    space = pc.if_else(pc.or_(pc.equal(first, ""), pc.equal(second, "")), "", " ")
    return pc.binary_join_element_wise(first, second, space.cast(pa.large_string()))


def _as_text(frame: pa.RecordBatch, name: str) -> pa.Array:
    column = column_at(frame, name)
    if isinstance(column, pa.LargeStringArray):
        return column
    try:
        if pa.types.is_floating(column.type):  # pandas fills an empty column with NaN.
            column = pc.if_else(pc.is_nan(column), None, column)
        return column.cast(pa.large_string())
    except pa.ArrowException:
        raise TextprepError(f"Column {name!r} holds {column.type}, not text. Name another column.") from None


def _as_string(value: Any) -> str | None:
    if isinstance(value, list):
        return repr([str(item) for item in value])
    if value is None or value != value:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)
