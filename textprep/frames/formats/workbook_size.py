"""Measures a zipped workbook before calamine loads it.

calamine builds the whole rectangle around a sheet's cells, with a copy of the text in each. A small file can
so need many gigabytes, and a failed allocation there aborts the process.
"""

import io
import math
import re
import zipfile
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, pairwise, product
from string import ascii_uppercase
from typing import IO

from textprep.frames.contents import Source

# What calamine needs, apart from text: for each place in the rectangle, and for each cell that is written.
GRID_BYTES = 32
CELL_BYTES = 64
# So many places are loaded quickly, however few of them are filled.
SMALL_GRID = 1 << 20
# Narrower gaps between columns are kept, since a column may be chosen by its number.
MAX_GAP = 10

SHARED_STRING = re.compile(rb"<(?:\w+:)?si[\s/>]")
# The opening tag of a row or a cell, and the whole number that a cell may hold.
XLSX_TAG = re.compile(
    rb"""<(?:\w+:)?(?:(row)|c)(?=[\s/>])(?:[^<>]*?(\sr=["']([A-Z]{0,3})(\d{1,9})["']))?([^<>]*)>"""
    rb"(?:\s*<(?:\w+:)?v>(\d{1,9})<)?"
)
ODS_TAG = re.compile(
    rb"""<table:(table|table-row|(?:covered-)?table-cell)(?=[\s/>])(?:[^<>]*?-repeated=["'](\d{1,18}))?[^<>]*"""
    rb"(?:(?<=/)>|>((?:[^<]++|<(?!/?table:))*+))"
)
ADVICE = "Delete any cells far from the table, or save the sheet as CSV."


def bounded_workbook(source: Source, stream: IO[bytes]) -> tuple[IO[bytes], bool]:
    """Return the workbook to load and whether it is a compacted copy. Refuse one that expands too far.

    The limit counts the unpacked parts, and the loaded cells with a copy of the text in each. The cells of
    the binary formats, .xls and .xlsb, are not measured.
    """
    is_zip = stream.read(2) == b"PK"
    stream.seek(0)
    if not is_zip:
        return stream, False
    with zipfile.ZipFile(stream) as archive:
        if sum(part.file_size for part in archive.infolist()) > source.max_bytes:
            raise source.too_large(ADVICE)
        parts = {
            name: _read(archive, name) for name in archive.namelist() if name.endswith((".xml", ".rels"))
        }
    stream.seek(0)
    if _ods_bytes(parts.get("content.xml", b""), source.max_bytes) > source.max_bytes:
        raise source.too_large(ADVICE)

    strings = next((xml for name, xml in parts.items() if name.lower().endswith("sharedstrings.xml")), b"")
    starts = [tag.start() for tag in SHARED_STRING.finditer(strings)]
    string_bytes = [end - start for start, end in pairwise([*starts, len(strings)])]
    sheets = {name: _Sheet(xml) for name, xml in parts.items() if b"sheetData>" in xml}
    longest = max(string_bytes, default=0)
    if sum(sheet.quick_bound(longest) for sheet in sheets.values()) <= source.max_bytes:
        return stream, False
    size = 0
    for sheet in sheets.values():
        size += sheet.measure(string_bytes, source.max_bytes - size)
    if size > source.max_bytes:
        raise source.too_large(ADVICE)
    if not any(sheet.is_sparse for sheet in sheets.values()):
        return stream, False

    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, sheets[name].compact() if name in sheets else xml)
    copy.seek(0)
    return copy, True


class _Sheet:
    """A sheet of an .xlsx file."""

    def __init__(self, xml: bytes) -> None:
        self.xml = xml
        self.rows: set[int] = set()
        self.columns: set[int] = set()

    @property
    def compact_columns(self) -> dict[int, int]:
        """Each filled column's number in the compacted sheet."""
        filled = sorted(self.columns)
        steps = (min(right - left, MAX_GAP) for left, right in pairwise(filled))
        return dict(zip(filled, accumulate(steps, initial=2), strict=False))

    @property
    def compact_grid(self) -> int:
        return len(self.rows) * max(self.compact_columns.values(), default=0)

    @property
    def is_sparse(self) -> bool:
        grid = max(self.rows, default=0) * max(self.columns, default=0)
        return grid > SMALL_GRID + self.compact_grid

    def measure(self, string_bytes: list[int], limit: int) -> int:
        """Find the filled rows and columns, and the bytes that they need. Stops early past the limit."""
        size = 0
        for tag, row, column in self._tags():
            size += CELL_BYTES
            if size > limit:
                break
            if column:
                self.rows.add(row)
                self.columns.add(column)
                if tag[6] and (b't="s"' in tag[0] or b"t='s'" in tag[0]) and int(tag[6]) < len(string_bytes):
                    size += string_bytes[int(tag[6])]
        return size + GRID_BYTES * self.compact_grid

    def compact(self) -> bytes:
        """Return the sheet's XML without its empty rows and wide gaps.

        A new first column holds the old row numbers.
        """
        rows = {row: number for number, row in enumerate(sorted(self.rows), start=1)}
        letters, columns = list(_column_numbers()), self.compact_columns
        xml, copied, last_row = bytearray(), 0, None
        for tag, row, column in self._tags():
            if column:
                xml += self.xml[copied : tag.start()]
                if row != last_row:
                    xml += b'<c r="A%d"><v>%d</v></c>' % (rows[row], row)
                start, copied = tag.span(2) if tag[2] else (tag.start(5), tag.start(5))
                xml += self.xml[tag.start() : start] + b' r="%s%d"' % (letters[columns[column]], rows[row])
                last_row = row
        return bytes(xml) + self.xml[copied:]

    def quick_bound(self, longest_string: int) -> float:
        """Return a quick upper bound on the bytes that the sheet needs.

        It is infinite unless the sheet is dense and written as Excel writes it.
        """
        if re.search(rb'<(?:(?:c|row)(?! r=")[\s/>]|\w+:(?:c|row)[\s/>])', self.xml):
            return math.inf
        letters = re.findall(rb'<c r="([A-Z]{0,3})', self.xml)
        height = max(map(int, re.findall(rb'<row r="(\d{1,9})', self.xml)), default=0)
        grid = height * max(map(_column_numbers().__getitem__, set(letters)), default=0)
        is_dense = grid <= SMALL_GRID + 2 * len(letters)
        return GRID_BYTES * grid + (CELL_BYTES + longest_string) * len(letters) if is_dense else math.inf

    def _tags(self) -> Iterator[tuple[re.Match[bytes], int, int]]:
        """Yield each tag, with its row and column counted from 1.

        The column is 0 for a row's tag or an empty cell's.
        """
        numbers, row, column = _column_numbers(), 0, 0
        for tag in XLSX_TAG.finditer(self.xml):
            is_row, _, letters, digits, rest, _ = tag.groups()
            # A tag with no address follows the one before it.
            row = int(digits) if digits else row + bool(is_row)
            column = 0 if is_row else min(numbers[letters] if letters else column + 1, 16384)
            yield tag, row, 0 if rest.endswith(b"/") else column


@cache
def _column_numbers() -> dict[bytes, int]:
    names = ("".join(letters) for length in range(4) for letters in product(ascii_uppercase, repeat=length))
    return {name.encode(): number for number, name in enumerate(names)}


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as part:  # With a size, no more is unpacked than the archive declares.
        return part.read(archive.getinfo(name).file_size)


def _ods_bytes(xml: bytes, limit: int) -> int:
    """Estimate the bytes that an .ods file needs with its repeated rows and cells. Stop once past `limit`."""
    size = grid = rows = row_repeats = columns = width = 0
    for tag in ODS_TAG.finditer(xml):
        kind, repeats, content = tag[1], int(tag[2] or 1), tag[3]
        size += CELL_BYTES
        if kind == b"table":
            size, grid, rows, width = size + grid, 0, 0, 0
        elif kind == b"table-row":
            rows, row_repeats, columns = rows + repeats, repeats, 0
        else:
            columns += repeats
            if content or b"value-type" in tag[0]:
                width = max(width, columns)
                size, grid = size + len(content or b"") * repeats * row_repeats, GRID_BYTES * rows * width
        if size + grid > limit:
            break
    return size + grid
