"""Reads one sheet of a workbook, every cell as a string."""

import datetime
import logging
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

import pyarrow as pa

from textprep.errors import TextprepError
from textprep.frames.header import SAMPLE_ROWS, find_heading, is_blank
from textprep.frames.names import fold
from textprep.frames.options import ReadOptions
from textprep.frames.origin import with_layout
from textprep.frames.sources import Source
from textprep.frames.text_rows import text_frame, tidy_rows

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

logger = logging.getLogger(__name__)

CHUNK_ROWS = 1024


def read_spreadsheet(source: Source, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError as error:
        raise TextprepError(
            f"Reading the workbook {source.name} needs python-calamine. "
            "Run `pip install python-calamine`, or save the sheet as CSV."
        ) from error
    try:
        with source.open() as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            sheet = _choose_sheet(workbook, options.sheet, source.name)
    except CalamineError as error:
        raise TextprepError(
            f"{source.name} cannot be read as a spreadsheet ({error}). If it is a zip archive, unpack it; "
            "if it is in another format, pass --format."
        ) from error
    skip = options.skip_lines or 0
    sample = list(
        islice(((number, row) for number, row in _rows(sheet, skip) if not is_blank(row)), SAMPLE_ROWS)
    )
    if not sample:
        raise TextprepError(
            f"Sheet {sheet.name!r} of {source.name} is empty. Check --sheet and --skip-lines."
        )
    heading = find_heading(
        [row for _, row in sample],
        [f"{source.name}, row {number}" for number, _ in sample],
        options,
    )
    above_data = sample[heading.rows_above_data - 1][0] if heading.rows_above_data else sample[0][0] - 1
    frames = _frames(_rows(sheet, above_data), heading.names, source.name)
    has_header = heading.rows_above_data > 0
    for frame in tidy_rows(frames, heading.names, has_header=has_header):
        yield with_layout(frame, sheet=sheet.name, header=has_header)


def _choose_sheet(workbook: "CalamineWorkbook", wanted: str | int | None, file: str) -> "CalamineSheet":
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = workbook.sheet_names
    if wanted is not None:
        by_number = {str(number): name for number, name in enumerate(names, start=1)}
        choices = by_number | {fold(name): name for name in names} if isinstance(wanted, str) else by_number
        if fold(str(wanted)) not in choices:
            raise TextprepError(
                f"{file} has no sheet {wanted!r}. Pass --sheet with one of: {', '.join(names)}."
            )
        return workbook.get_sheet_by_name(choices[fold(str(wanted))])
    sheets = (
        workbook.get_sheet_by_name(sheet.name)
        for sheet in workbook.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    )
    filled = [sheet for sheet in sheets if sheet.start is not None]
    if not filled:
        raise TextprepError(f"{file} is empty.")
    # A cover sheet or a page of notes fills one column.
    tables = [sheet for sheet in filled if sheet.width > 1 and sheet.height > 1] or filled
    if len(tables) > 1:
        listed = ", ".join(sheet.name for sheet in tables)
        raise TextprepError(f"{file} has several sheets with data. Pass --sheet with one of: {listed}.")
    if len(filled) > 1:
        logger.warning("%s: reading the sheet %r. For another, pass --sheet.", file, tables[0].name)
    return tables[0]


def _rows(sheet: "CalamineSheet", skip: int) -> Iterator[tuple[int, list[str]]]:
    """Rows with the numbers that the spreadsheet shows."""
    if sheet.start is None:
        return
    for number, row in islice(enumerate(sheet.iter_rows(), start=1), skip, None):
        yield number, [_as_text(cell) for cell in row[-sheet.width :]]


def _frames(rows: Iterator[tuple[int, list[str]]], names: list[str], file: str) -> Iterator[pa.RecordBatch]:
    for chunk in chain([[]], iter(lambda: list(islice(rows, CHUNK_ROWS)), [])):
        for number, row in chunk:
            if not is_blank(row[len(names) :]):
                raise TextprepError(
                    f"{file}, row {number} has a cell outside the table. Give its column a name."
                )
        yield text_frame([row for _, row in chunk], names, file, [number for number, _ in chunk], "row")


def _as_text(cell: object) -> str:
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    if isinstance(cell, float):
        # A spreadsheet stores 1 as 1.0, and shows 15 digits.
        return str(int(cell)) if cell.is_integer() and abs(cell) < 2**63 else f"{cell:.15g}"
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(sep=" ")
    return str(cell)
