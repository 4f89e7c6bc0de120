"""Rows of string cells as frames, for delimited files and spreadsheets alike."""

import logging
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from textprep.frames.formats.header import Header, Rows
from textprep.frames.formats.totals import without_totals
from textprep.frames.options import ReadOptions
from textprep.frames.origin import Unit, place, with_origin

logger = logging.getLogger(__name__)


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


def data_rows(
    frames: Iterator[pa.RecordBatch], header: Header, options: ReadOptions
) -> Iterator[pa.RecordBatch]:
    """Leave out the rows of a table that are not data: empty ones, repeats of the header, and totals."""
    if len(header.names) == 1:  # Here an empty row is an empty text, and "Total" is a text too.
        return frames
    frames = _without_empty_or_repeated(frames, header)
    return without_totals(frames) if options.finds_every_row else frames


def _without_empty_or_repeated(frames: Iterator[pa.RecordBatch], header: Header) -> Iterator[pa.RecordBatch]:
    count, first_skipped = 0, ""
    for frame in frames:
        skipped = _empty_or_repeated(frame, header)
        if skipped.true_count:
            count += skipped.true_count
            first_skipped = first_skipped or place(frame.filter(skipped), 0)
            frame = frame.filter(pc.invert(skipped))
        yield frame
    if count:
        logger.info("Skipped %d empty row(s) or repeated header(s), the first at %s.", count, first_skipped)
