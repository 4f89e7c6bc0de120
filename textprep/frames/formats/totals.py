"""Leaves out the row of totals that ends a report."""

import logging
import re
from collections import deque
from collections.abc import Iterator

import pyarrow as pa

from textprep.frames.columns.names import is_number, mostly_numbers
from textprep.frames.formats.header import SAMPLE_ROWS
from textprep.frames.origin import place, without_origin

logger = logging.getLogger(__name__)

TOTAL = re.compile(r"(grand total|totals?|totale|totaal|sum|summe|gesamt|итого|合计|合計):?", re.IGNORECASE)
FIGURE = re.compile(r"[-\u2013]|(\W{0,2}\d[\d.,' ]*\W{0,2}([^\W\d]+)?)?")  # As in $1,200 or 12 rows, or none.


def without_totals(frames: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Give the frames of string cells, but not their last row if it sums up the others."""
    held: deque[pa.RecordBatch] = deque(maxlen=2)  # The last frame may have too few rows to judge by.
    for frame in frames:
        if not len(frame):
            yield frame
            continue
        if held:
            yield held[-1]
        held.append(frame)
    if held:
        last = held[-1]
        if _ends_in_totals(without_origin(pa.concat_batches(held)[-SAMPLE_ROWS:])):
            logger.info("%s is a row of totals, and is skipped.", place(last, len(last) - 1))
            last = last[:-1]
        yield last


def _ends_in_totals(rows: pa.RecordBatch) -> bool:
    """Tell whether the last row has a word such as Total, and then figures that no row of data would have.

    The text "total" with an ordinary label is data.
    """
    last = [column[-1].as_py().strip() for column in rows.columns]
    start = next((at for at, cell in enumerate(last) if cell), 0)
    if not TOTAL.fullmatch(last[start]):
        return False
    above = [[cell.strip() for cell in column[:-1].to_pylist()] for column in rows.columns]
    if last[start] in above[start] or not all(map(FIGURE.fullmatch, last[start + 1 :])):
        return False
    fits = [_fits(cell, column) for cell, column in zip(last, above, strict=True)]
    return len(rows) > 1 and (mostly_numbers(above[start]) or not all(fits[:start] + fits[start + 1 :]))


def _fits(cell: str, column: list[str]) -> bool:
    """Tell whether a cell is a value that its column has, or a number that is not far above the others."""
    if cell in column:
        return True
    sizes = [_size(other) for other in column if is_number(other)]
    return bool(sizes) and is_number(cell) and _size(cell) <= 1.5 * max(1, *sizes)


def _size(number: str) -> float:
    return abs(float(number.replace(",", ".")))
