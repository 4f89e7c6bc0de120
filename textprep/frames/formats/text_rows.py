"""Rows of string cells as frames, for delimited files and spreadsheets alike."""

import logging
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from textprep.frames.formats.header import Header, Rows
from textprep.frames.origin import Unit, place, with_origin

logger = logging.getLogger(__name__)

TOTAL = re.compile(r"\s*(grand total|totals?|sum):?\s*", re.IGNORECASE)


def text_frame(
    rows: Rows, names: list[str], file: str, numbers: list[int], unit: Unit = "line"
) -> pa.RecordBatch:
    columns = [pa.array([row[index] for row in rows], pa.string()) for index in range(len(names))]
    return with_origin(pa.record_batch(columns, names=names), file, numbers, unit)


def _empty_or_repeated(frame: pa.RecordBatch, header: Header) -> pa.BooleanArray:
    empty, repeated = pa.scalar(True), pa.scalar(bool(header.line))
    for name in sorted(header.names, key=lambda name: frame[name].nbytes):  # The smallest often settles it.
        cells = pc.utf8_trim(frame[name], " \t\ufeff")
        empty, repeated = pc.and_(empty, pc.equal(cells, "")), pc.and_(repeated, pc.equal(cells, name))
        if not (either := pc.or_(empty, repeated)).true_count:
            break
    return either


def skip_empty_rows(frames: Iterator[pa.RecordBatch], header: Header) -> Iterator[pa.RecordBatch]:
    """Skip rows whose every cell is empty, and the repeated headers of files that were joined."""
    if len(names := header.names) == 1:  # Here an empty row is an empty text.
        yield from frames
        return
    count, first_skipped, last_row = 0, "", None
    for frame in frames:
        skipped = _empty_or_repeated(frame, header)
        if skipped.true_count:
            count += skipped.true_count
            first_skipped = first_skipped or place(frame.filter(skipped), 0)
            frame = frame.filter(pc.invert(skipped))
        last_row = frame.slice(len(frame) - 1) if len(frame) else last_row
        yield frame
    if count:
        logger.warning(
            "Skipped %d empty row(s) or repeated header(s), the first at %s.", count, first_skipped
        )
    if last_row is not None and any(TOTAL.fullmatch(last_row[name][0].as_py()) for name in names):
        logger.warning(
            "%s looks like a row of totals. The row is read as data, so delete it if it holds totals.",
            place(last_row, 0),
        )
