"""Decides from a row's values alone on which side of a split it lies."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError, listed

_ODD = np.uint64(0x9E3779B97F4A7C15)  # A product with an odd number loses no bits.


def is_held_out(frame: pa.RecordBatch, by: Sequence[str], share: float, salt: str) -> np.ndarray:
    """Mark the rows whose hash lies in the lowest `share` of all hashes.

    Users rely on a split staying the same, so the hash must never change.
    """
    keys = np.zeros(len(frame), np.uint64)
    for name in by:
        if name not in frame.schema.names:
            raise TextprepError(
                f"split_rows needs the column {name!r}, but the columns are {listed(frame.schema.names)}. "
                "Name one of them with `by`."
            )
        keys = keys * _ODD + _hashes(frame[name], salt)
    return keys < np.uint64(int(share * 2**64))


def _hashes(column: pa.Array, salt: str) -> np.ndarray:
    """Hash each cell's text, so that 7 in a Parquet file and "7" in a CSV file are the same value."""
    try:
        cells = column.cast(pa.large_string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Lists, records, or bytes that are no text.
        cells = pa.array(
            [None if cell is None else repr(cell) for cell in column.to_pylist()], "large_string"
        )
    distinct = cells.fill_null("").cast(pa.large_binary()).dictionary_encode()
    start = f"{salt}:".encode()
    digests = [
        hashlib.blake2b(start + cell, digest_size=8).digest() for cell in distinct.dictionary.to_pylist()
    ]
    return np.frombuffer(b"".join(digests), "<u8")[distinct.indices.to_numpy()]
