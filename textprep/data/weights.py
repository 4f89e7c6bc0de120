"""How much each training row counts in the loss."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import TextprepError
from textprep.frames.origin import place
from textprep.tasks.cells import decimal_mark, parse_number

WEIGHT_COLUMN = "__weight__"  # A user's graph may have a column `weight` that means something else.


def parse_weights(rows: pa.RecordBatch, decimal: str | None) -> np.ndarray:
    """Turn the cells of the weight column into numbers, and refuse any that is no number of 0 or more."""
    # A row whose label will be guessed counts as 1, whatever its cell holds.
    encoded = pc.if_else(rows["label"].is_null(), "1", rows[WEIGHT_COLUMN]).fill_null("").dictionary_encode()
    cells = encoded.dictionary.to_pylist()
    decimal = decimal or decimal_mark(cells)
    weights = np.array([parse_number(cell, decimal) for cell in cells], float)[encoded.indices.to_numpy()]
    if len(bad := np.flatnonzero(~(weights >= 0))):
        cell = rows[WEIGHT_COLUMN][int(bad[0])].as_py()
        raise TextprepError(
            f"{place(rows, bad[0])}: the weight is {f'{cell!r:.40}' if cell else 'empty'}. Give every row "
            "of --weight-column a number of 0 or more."
        )
    return weights


def weights_of(rows: pa.RecordBatch) -> np.ndarray | None:
    """Return each row's weight, or None if all rows count the same."""
    return rows[WEIGHT_COLUMN].to_numpy() if WEIGHT_COLUMN in rows.schema.names else None


def weights_or_ones(rows: pa.RecordBatch) -> np.ndarray:
    weights = weights_of(rows)
    return np.ones(len(rows)) if weights is None else weights


def rows_to_learn(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Select the columns that a model is fitted to, and leave out the rows that have no weight."""
    weights = weights_of(rows)
    if weights is None:
        return rows.select(["input_ids", "label"])
    return rows.select(["input_ids", "label", WEIGHT_COLUMN]).filter(weights > 0)
