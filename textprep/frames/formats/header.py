"""Finds where a table starts among its first rows, and whether it has a header."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from statistics import median

from textprep.errors import TextprepError
from textprep.frames.columns.names import (
    KNOWN_NAMES,
    SURE_TEXT_NAMES,
    count_words,
    fold,
    is_number,
    mostly_numbers,
    name_key,
)
from textprep.frames.columns.profiles import DATE, FLAG_VALUES
from textprep.frames.options import MAX_COLUMNS, ReadOptions
from textprep.frames.origin import FILE_COLUMN, LINE_COLUMN

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 300
MAX_TITLE_ROWS = 20
MAX_FURTHER_HEADER_ROWS = 3
# What stands in a column of numbers for one that is missing or mistyped.
FAILED_NUMBER = re.compile(r"|na|n/a|nan|null|none|-|\?|-?inf(inity)?|#.*[!?a]|.*\d[.,]\d.*")
_IN_BRACKETS = re.compile(r"[(\[{].*[)\]}]", re.DOTALL)
_YES_OR_NO = {"true", "false", ""}

Rows = Sequence[Sequence[str]]
Sample = list[tuple[int, list[str]]]  # The first rows that are not blank, each after its line or row number.


class RowKind(IntEnum):
    """What a row is, from surely data to surely a header."""

    DATA = 0
    MAYBE_DATA = 1
    MAYBE_HEADER = 2
    HEADER = 3
    KNOWN_HEADER = 4


_DOUBTS = {
    RowKind.MAYBE_HEADER: "column names. If it is data, pass --no-header.",
    RowKind.MAYBE_DATA: "data. If it names the columns, pass --header.",
}


@dataclass(frozen=True)
class Header:
    names: list[str]
    line: int  # The line or row number of its last row, or 0 if the table has no header.


def is_blank(row: Sequence[str]) -> bool:
    return not "".join(row).strip()


def usual_width(rows: Rows) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def locate_header(rows: Rows) -> tuple[int, RowKind]:
    """Return how many of these non-blank rows are titles, and what kind of row comes after them."""
    first = classify_row(rows[0], rows[1:])
    width = usual_width(rows)
    if first == RowKind.KNOWN_HEADER and _filled(rows[0]) > max(1, width / 2):
        return 0, first
    for index, row in enumerate(rows[1 : MAX_TITLE_ROWS + 1], start=1):
        above, is_unnamed = rows[:index], first != RowKind.KNOWN_HEADER
        if is_unnamed and width == len(row) == 1 and index <= 4 and name_key(row[0]) in SURE_TEXT_NAMES:
            return index, RowKind.KNOWN_HEADER
        if _filled(row) < 2 or any(
            len(title) == len(row) and _filled(title) >= _filled(row) for title in above
        ):
            continue
        kind = classify_row(row, rows[index + 1 :])
        if kind == RowKind.KNOWN_HEADER and len(row) >= width:
            return index, kind
        only_titles = is_unnamed and all(len(title) < width or _filled(title) == 1 for title in above)
        if kind == RowKind.HEADER and len(row) == width and only_titles:
            return index, kind
    return 0, first


def classify_row(row: Sequence[str], below: Rows) -> RowKind:
    """Compare each cell of a row with the cells under it."""
    cells = [fold(cell[:300]) for cell in row]
    folded = ([fold(cell[:300]) for cell in other] for other in below if len(other) == len(row))
    others = [other for other in folded if other != cells]  # Joined files repeat their header.
    columns = [[other[at] for other in others if other[at]] for at in range(len(row))]
    pairs = list(zip(cells, columns, strict=True))
    recurs = any(cell in column for cell, column in pairs)
    numeric = [cell for cell, column in pairs if mostly_numbers(column)]
    has_sentence = any(count_words(cell) > 4 or cell.endswith((".", "!")) for cell in cells)
    known = KNOWN_NAMES.intersection(map(name_key, cells))

    # One known name may be a class, as in "what is it,question".
    may_be_data = has_sentence or any(map(is_number, numeric)) or (recurs and not known & SURE_TEXT_NAMES)
    if len(known) > 1 or (known and not may_be_data):
        return RowKind.KNOWN_HEADER
    if _is_numbered_by_pandas(cells) and not all(map(mostly_numbers, columns)):
        return RowKind.MAYBE_HEADER
    if any(map(is_number, numeric)):
        return RowKind.HEADER if not has_sentence and _has_numbers_as_names(row, below) else RowKind.DATA
    if not all(map(FAILED_NUMBER.fullmatch, numeric)):
        return RowKind.MAYBE_HEADER if recurs or has_sentence else RowKind.HEADER
    if any(
        len(column) > 3 and set(column) <= _YES_OR_NO and cell not in _YES_OR_NO for cell, column in pairs
    ):
        return RowKind.MAYBE_HEADER if has_sentence else RowKind.HEADER
    if recurs:
        return RowKind.DATA if has_sentence else RowKind.MAYBE_DATA
    outside_classes = any(cell and _holds_classes(column) for cell, column in pairs)
    if has_sentence or (cells[0] and _filled(row) == 1 < len(row)):
        return RowKind.MAYBE_HEADER if known and outside_classes else RowKind.MAYBE_DATA
    if outside_classes:
        return RowKind.HEADER
    looks_like_its_column = any(
        column and 1 < count_words(cell) >= median(map(count_words, column)) - 1 for cell, column in pairs
    )
    return RowKind.MAYBE_DATA if looks_like_its_column else RowKind.MAYBE_HEADER


def find_header(sample: Sample, where: str, options: ReadOptions) -> Header:
    """Name a table's columns, and say what had to be guessed. `where` goes before a number in a message."""
    rows, places = [row for _, row in sample], [f"{where} {number}" for number, _ in sample]
    header = options.header
    skip_titles = options.skip_lines is None and header is not False
    titles, kind = locate_header(rows) if skip_titles else (0, classify_row(rows[0], rows[1:]))
    if titles:
        logger.info(
            "The table starts at %s; what is above it is skipped. If that is wrong, pass --skip-lines.",
            places[titles],
        )
    first, table = rows[titles], rows[titles:]
    if not options.finds_every_row and kind == RowKind.HEADER and _has_numbers_as_names(first, table[1:]):
        kind = RowKind.DATA
    may_go_on = header is None and kind >= RowKind.MAYBE_HEADER and options.finds_every_row
    further = _further_header_rows(table) if may_go_on else 0
    if header is None:
        header = kind >= RowKind.MAYBE_HEADER
        if kind in _DOUBTS and not further:
            logger.warning("%s is read as %s", places[titles], _DOUBTS[kind])
    if header and not options.header and len(first) > 1 and _is_second_header(table):
        raise TextprepError(
            f"{places[titles + 1]} looks like a second row of column names. Pass --skip-lines to start the "
            "table at that row, or --header if that row is data."
        )
    width = len(first)
    if width > MAX_COLUMNS:
        raise TextprepError(
            f"{places[titles]} exceeds the limit of {MAX_COLUMNS:,} columns. Check --delimiter and --format."
        )
    while width > 1 and all(is_blank(row[width - 1 : width]) for row in table):  # Trailing separators.
        width -= 1
    if not header:
        return Header(_column_names([""] * width), 0)
    if further:
        logger.info(
            "The data starts at %s, since the rows above it describe the columns. If only the first of them "
            "does, pass --header.",
            places[titles + further + 1],
        )
    return Header(_column_names(first[:width]), sample[titles + further][0])


def _has_numbers_as_names(row: Sequence[str], below: Rows) -> bool:
    """Tell whether a row names its columns although it holds numbers, such as the codes of a survey.

    Two of its cells must be out of place, since one may be a slip in a row of data.
    """
    typed = _typed_columns(row, below)
    misfits = (
        _is_word(row[at])
        or (column <= FLAG_VALUES and row[at].strip().isdecimal() and row[at].strip() not in FLAG_VALUES)
        for at, column in typed.items()
    )
    return any(is_number(row[at]) for at in typed) and sum(misfits) > 1


def _further_header_rows(table: Rows) -> int:
    """Count the rows under the names that describe the columns too, as questions, codes or units do.

    Such a row has no number or date where the data has them. In two columns or more it has a word in their
    place, or repeats the column's name. A row of data may have words such as "unknown" there too, so the row
    must also repeat a name, have a cell in brackets as units and codes are, or stand outside some classes.
    """
    names = table[0]
    pairs = zip(table[1], table[-2], strict=False) if len(table) > 2 else []
    if any(is_number(first) and is_number(later) for first, later in pairs):
        return 0  # This settles most tables at once, however wide they are.

    def describes(row: Sequence[str], typed: Collection[int], below: Rows) -> bool:
        if len(row) != len(names) or not all(_is_word(row[at]) or not row[at].strip() for at in typed):
            return False
        filled = [at for at, cell in enumerate(row) if cell.strip()]
        repeated = {at for at in filled if name_key(row[at][:300]) == name_key(names[at][:300])}
        in_place_of_data = {at for at in filled if at in typed}
        is_marked = bool(repeated) or any(_IN_BRACKETS.fullmatch(row[at].strip()) for at in in_place_of_data)
        columns = ((row[at], [other[at] for other in below if len(other) == len(row)]) for at in filled)
        outside_classes = any(_holds_classes(column) and cell not in column for cell, column in columns)
        return (is_marked or outside_classes) and len(repeated | in_place_of_data) > 1

    for count in range(MAX_FURTHER_HEADER_ROWS, 0, -1):
        below = table[1 + count :]
        typed = _typed_columns(names, below)
        if typed and all(describes(row, typed, below[:-1]) for row in table[1 : 1 + count]):
            return count
    return 0


def _typed_columns(row: Sequence[str], below: Rows) -> dict[int, set[str]]:
    """Return the values of each column that holds only numbers or dates below a row, by its position."""
    rows = [other for other in below[:-1] if len(other) == len(row)]  # The last may be a row of totals.
    columns = ({cell.strip() for cell in column} - {""} for column in zip(*rows, strict=True))
    return {
        at: column
        for at, column in enumerate(columns if len(rows) > 2 else [])
        if column and all(map(_is_number_or_date, column))
    }


def _is_number_or_date(cell: str) -> bool:
    return is_number(cell) or DATE.fullmatch(fold(cell[:300])) is not None


def _is_word(cell: str) -> bool:
    """Tell whether a cell is neither a number or a date, nor what may stand for one that is missing."""
    return not (_is_number_or_date(cell) or FAILED_NUMBER.fullmatch(fold(cell[:300])))


def _is_numbered_by_pandas(cells: list[str]) -> bool:
    names = cells if cells[0] else cells[1:]  # The index has no name.
    return len(names) > 1 and names == [str(number) for number in range(len(names))]


def _is_second_header(table: Rows) -> bool:
    if len(table) < 3:
        return False
    first, second = (sum(name_key(cell[:300]) in KNOWN_NAMES for cell in row) for row in table[:2])
    return second > first and classify_row(table[1], table[2:]) == RowKind.KNOWN_HEADER


def _column_names(cells: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, start=1):
        name = cell.strip() or f"column_{number}"
        while name in names or name in (FILE_COLUMN, LINE_COLUMN):
            name = f"{name}_{number}"
        names[name] = None
    return list(names)


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _holds_classes(column: Sequence[str]) -> bool:
    """Tell whether a column has at least four cells, and every value in it repeats.

    A value that is not among them is then unlikely to be data.
    """
    return len(column) >= 4 and min(Counter(column).values()) > 1
