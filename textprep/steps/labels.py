"""Class labels as numbers."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import TextprepError
from textprep.steps.columns import Column, as_array, as_strings, is_string
from textprep.steps.expressions import takes_expressions
from textprep.steps.vocab import Vocab

_LABELS_SHOWN = 20


@takes_expressions
def encode_labels(column: Column, labels: Iterable[object]) -> pa.Int64Array:
    """Turn labels into class numbers.

    Args:
        column: The label of each row. A null stays null, and a label that is not in `labels` is an error.
        labels: Every class once, in the order in which to number them. Pass the same list for every frame and
            split, so that all are numbered alike. Strings never equal numbers.

    Returns:
        An Arrow column with each label's index in `labels`.
    """
    values = _comparable(column)
    known = _comparable(labels.tokens if isinstance(labels, Vocab) else labels)
    if known.null_count or len(known.unique()) < len(known):
        raise TextprepError(f"encode_labels expects distinct labels and no null, got {_shown(known)}.")
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.int64())
    # Arrow would cast one to the other, and take "01" for 1.
    if is_string(values.type) != is_string(known.type):
        raise TextprepError(
            f"The column holds {values.type}, but the labels are {_shown(known)}. Give both the same type."
        )
    places = pc.index_in(values, known)
    if places.null_count > values.null_count:
        row = int(np.argmax(pc.and_(places.is_null(), values.is_valid())))
        raise TextprepError(
            f"Row {row + 1} has the label {values[row].as_py()!r:.80}, not one of {_shown(known)}."
        )
    return places.cast(pa.int64())


def _comparable(column: Column) -> pa.Array:
    array = as_array(column)
    if is_string(array.type):
        return as_strings(array, "encode_labels")
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _shown(labels: pa.Array) -> str:
    more = len(labels) - _LABELS_SHOWN
    return f"{labels[:_LABELS_SHOWN].to_pylist()}{f' and {more} more' if more > 0 else ''}"
