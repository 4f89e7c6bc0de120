"""What a column holds, judged from a sample of it."""

import re
from dataclasses import dataclass
from statistics import mean

import pyarrow as pa

from textprep.conversion import is_string
from textprep.frames import names
from textprep.frames.names import count_words, fold, mostly_numbers, name_key, name_words

SAMPLE_ROWS = 1000
FLAG_VALUES = {"0", "1", "0.0", "1.0", "0,0", "1,0", "true", "false"}
DATE = re.compile(r"\d{1,4}[-/. ](\d{1,2}|[a-z]{3})[-/. ]\d{2,4}([ t]\d\d?:\d\d.*)?")


@dataclass(frozen=True)
class Profile:
    name: str
    type: pa.DataType
    cells: list[str]  # Folded, without the empty ones.

    @property
    def is_string(self) -> bool:
        return is_string(self.type) or pa.types.is_null(self.type)

    @property
    def words(self) -> float:
        return mean(map(count_words, self.cells)) if self.cells else 0

    @property
    def repeats(self) -> bool:
        return len(set(self.cells)) <= 0.7 * len(self.cells)

    @property
    def is_id(self) -> bool:
        words = name_words(self.name)
        if name_key(self.name) in names.ID_NAMES or words[-1:] == ["id"]:
            return not set(words) & names.LABEL_NAMES
        if len(self.cells) < 3 or not all(cell.isdecimal() and len(cell) < 20 for cell in self.cells):
            return False
        numbers = list(map(int, self.cells))
        return numbers == sorted(set(numbers))

    @property
    def is_date(self) -> bool:
        return pa.types.is_temporal(self.type) or (bool(self.cells) and all(map(DATE.fullmatch, self.cells)))

    @property
    def may_be_text(self) -> bool:
        return (
            self.is_string
            and bool(self.cells)
            and not (self.is_id or self.is_date or mostly_numbers(self.cells))
        )

    @property
    def is_prose(self) -> bool:
        return self.may_be_text and self.words >= 2 and len(set(self.cells)) > 0.1 * len(self.cells)

    @property
    def is_flag(self) -> bool:
        return bool(self.cells) and set(self.cells) <= FLAG_VALUES and not self.is_id

    @property
    def may_be_label(self) -> bool:
        if not self.cells or self.is_id or self.is_date:
            return False
        return not self.is_string or mostly_numbers(self.cells) or self.repeats or self.words < 3


def profile_column(name: str, column: pa.Array) -> Profile:
    # Spread over the frame, because files are often sorted by label.
    rows = range(0, len(column), len(column) // SAMPLE_ROWS + 1)
    values = (column[row].as_py() for row in rows)
    cells = (fold(str(value)[:300]) for value in values if value is not None)
    return Profile(name, column.type, [cell for cell in cells if cell])
