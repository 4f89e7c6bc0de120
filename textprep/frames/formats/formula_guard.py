"""The apostrophe that keeps a spreadsheet from running a cell of our CSV files as a formula."""

import pyarrow as pa
import pyarrow.compute as pc

from textprep.frames.columns.names import added_by_textprep
from textprep.frames.origin import FILE_COLUMN, LINE_COLUMN

# A cell that looks guarded already gets one more apostrophe, so that reading can always take one off.
_FORMULA = r"'*([\t\r]|[\s\pZ]*[-=+@＝＋－＠])"
_PLAIN_NUMBER = r"^ *[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)? *$"


def guarded(cells: pa.Array) -> pa.Array:
    is_formula = pc.and_not(
        pc.match_substring_regex(cells, f"^{_FORMULA}"), pc.match_substring_regex(cells, _PLAIN_NUMBER)
    )
    return pc.if_else(is_formula, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def unguarded(frame: pa.RecordBatch) -> pa.RecordBatch:
    """Undo the guard in a file that `predict` or `audit` wrote. In any other file, an apostrophe is text."""
    if not added_by_textprep(frame.schema.names):
        return frame
    names = _unguarded(pa.array(frame.schema.names)).to_pylist()
    for place, name in enumerate(names):
        if name not in (FILE_COLUMN, LINE_COLUMN):
            frame = frame.set_column(place, name, _unguarded(frame[place]))
    return frame


def _unguarded(cells: pa.Array) -> pa.Array:
    return pc.if_else(
        pc.match_substring_regex(cells, f"^'{_FORMULA}"), pc.utf8_slice_codeunits(cells, 1), cells
    )
