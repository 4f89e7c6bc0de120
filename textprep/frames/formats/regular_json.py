"""Parses blocks of JSON Lines with Arrow, wherever that gives just what Python's slower parser would."""

import numpy as np
import pyarrow as pa
import pyarrow.json

from textprep.frames.formats.json_types import LARGEST_EXACT_FLOAT


def parse_regular_block(block: str, line_ends: int, schema: pa.Schema) -> pa.RecordBatch | None:
    """Parse a block that has one object on each line, all of which fit `schema`. Otherwise return None.

    Arrow is given the types, since it would take some strings for dates. It then also gives up at once on a
    new key or on deep nesting.
    """
    data, lines = block.encode(), line_ends + (not block.endswith("\n"))
    if b"\0" in data or not _has_objects_on_lines(data, line_ends):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(block_size=len(data) + 1, use_threads=False),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)  # Half of a surrogate pair may have become invalid UTF-8.
    except pa.ArrowException:
        return None
    [frame] = table.combine_chunks().to_batches()
    return frame if len(frame) == lines and all(map(_has_plain_numbers, frame.columns)) else None


def _has_objects_on_lines(data: bytes, line_ends: int) -> bool:
    """Tell whether every line starts with { and ends with }. No valid object can then span two lines."""
    codes = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    if len(ends) != line_ends + (len(codes) > len(data)) or data.endswith(b"\r"):  # A line ends in a lone CR.
        return False
    starts, lasts = np.append(0, ends[:-1] + 1), ends - 1 - (codes[ends - 1] == ord("\r"))
    return bool((codes[starts] == ord("{")).all() and (codes[lasts] == ord("}")).all())


def _has_plain_numbers(column: pa.Array) -> bool:
    """Tell whether a column is free of the floats on which the two parsers may differ.

    Those are large integers, which a float would round, -0, and Arrow's spellings of NaN and infinity.
    """
    while pa.types.is_list(column.type):
        column = column.flatten()
    if not pa.types.is_floating(column.type):
        return True
    values = column.drop_null().to_numpy()
    return bool((np.abs(values) < LARGEST_EXACT_FLOAT).all() and not np.signbit(values[values == 0]).any())
