"""Reads one sheet of a workbook, every cell as a string."""

import datetime
import logging
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING

import pyarrow as pa

from textprep.errors import TextprepError, listed
from textprep.frames.columns.names import fold
from textprep.frames.contents import Source
from textprep.frames.formats.header import MAX_TITLE_ROWS, SAMPLE_ROWS, Sample, find_header, is_blank
from textprep.frames.formats.text_rows import data_rows, text_frame
from textprep.frames.formats.workbook_size import bounded_workbook
from textprep.frames.options import ReadOptions
from textprep.frames.origin import with_layout

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

logger = logging.getLogger(__name__)

CHUNK_ROWS = 1024
MAX_ROWS = 1 << 20  # Of a sheet.


@dataclass(frozen=True)
class Sheet:
    cells: "CalamineSheet"
    is_compacted: bool  # Its first column then holds the row numbers.

    def rows(self, skip: int = 0) -> Iterator[tuple[int, list[str]]]:
        """Yield the rows after the first `skip`, with the row numbers that the spreadsheet shows."""
        if self.cells.start is None:
            return
        width, empty, last = self.cells.width - self.is_compacted, [""] * self.cells.width, skip
        for number, row in enumerate(self.cells.iter_rows(), start=1):
            if self.is_compacted:
                if row[1:] == empty[1:]:
                    continue
                if not isinstance(row[0], float):
                    raise TextprepError(
                        f"Sheet {self.cells.name!r} has a damaged cell address. Save the workbook again."
                    )
                number = int(row[0])
                if width == 1:  # Here an empty row is an empty text.
                    yield from ((gap, [""]) for gap in range(last + 1, min(number, MAX_ROWS)))
            if number > skip:
                last = number
                yield number, empty if row == empty else [_as_text(cell) for cell in row[len(row) - width :]]

    def sample(self, skip: int = 0) -> Sample:
        filled = ((number, row) for number, row in self.rows(skip) if not is_blank(row))
        return list(islice(filled, SAMPLE_ROWS))

    def table_score(self) -> int:
        """Score how much the sheet looks like a table, from 0 to 2.

        Cells side by side score 2. Notes fill one column (0), or have a stray cell somewhere else (1).
        """
        if self.cells.width - self.is_compacted < 2 or self.cells.height < 2:
            return 0
        return 1 + any(sum(bool(cell.strip()) for cell in row) > 1 for _, row in self.sample())


def read_spreadsheet(source: Source, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError as error:
        raise TextprepError(
            f"Reading the workbook {source.name} needs python-calamine. "
            "Run `pip install python-calamine`, or save the sheet as CSV."
        ) from error
    try:
        with source.open() as stream:
            bounded, is_compacted = bounded_workbook(source, stream)
            with CalamineWorkbook.from_filelike(bounded) as workbook:
                sheet = _choose_sheet(workbook, is_compacted, options, source.name)
    # zipfile raises RuntimeError for a password or an unknown compression.
    except (CalamineError, zipfile.BadZipFile, RuntimeError, UnicodeError) as error:
        raise TextprepError(
            f"{source.name} cannot be read as a spreadsheet ({error!s:.200}). If it is a zip archive, "
            "end its name with .zip; if it is in another format, pass --format."
        ) from error
    sample = sheet.sample(options.skip_lines or 0)
    if not sample:
        raise TextprepError(
            f"Sheet {sheet.cells.name!r} of {source.name} is empty. Check --sheet and --skip-lines."
        )
    header = find_header(sample, f"{source.name}, row", options)
    frames = _frames(sheet.rows(header.line or sample[0][0] - 1), header.names, source.name)
    for frame in data_rows(frames, header, options):
        yield with_layout(frame, sheet=sheet.cells.name, header=bool(header.line))


def _choose_sheet(workbook: "CalamineWorkbook", is_compacted: bool, options: ReadOptions, file: str) -> Sheet:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names, wanted = workbook.sheet_names, options.sheet
    if wanted is not None:
        by_number = {str(number): name for number, name in enumerate(names, start=1)}
        choices = by_number | {fold(name): name for name in names} if isinstance(wanted, str) else by_number
        if fold(str(wanted)) not in choices:
            raise TextprepError(
                f"{file} has no sheet {wanted!r:.60}. Pass --sheet with one of: {listed(names)}."
            )
        return Sheet(workbook.get_sheet_by_name(choices[fold(str(wanted))]), is_compacted)
    sheets = (
        workbook.get_sheet_by_name(sheet.name)
        for sheet in workbook.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    )
    filled = [Sheet(sheet, is_compacted) for sheet in sheets if sheet.start is not None]
    if not filled:
        raise TextprepError(f"{file} is empty.")
    scores = [sheet.table_score() for sheet in filled]
    tables = [sheet for sheet, score in zip(filled, scores, strict=True) if score == max(scores)]
    if len(tables) == 1 < len(filled) and options.finds_every_row:
        # One column that is longer than the table may hold the texts, and not notes on them.
        most_notes = max(len(tables[0].sample()), MAX_TITLE_ROWS)
        tables += [sheet for sheet in filled if len(sheet.sample()) > most_notes]
    if len(tables) > 1:
        shown = ", ".join(sheet.cells.name[:60] for sheet in tables[:30])
        raise TextprepError(f"{file} has several sheets with data. Pass --sheet with one of: {shown}.")
    if len(filled) > 1:
        logger.info(
            "%s: reading the sheet %r. To read another sheet, pass --sheet.", file, tables[0].cells.name
        )
    return tables[0]


def _frames(rows: Iterator[tuple[int, list[str]]], names: list[str], file: str) -> Iterator[pa.RecordBatch]:
    for chunk in chain([[]], iter(lambda: list(islice(rows, CHUNK_ROWS)), [])):
        for number, row in chunk:
            if not is_blank(row[len(names) :]):
                raise TextprepError(
                    f"{file}, row {number} has a cell outside the table. Give that cell's column a name in "
                    "the header row."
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
