"""What a column holds, judged from a sample of it."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from textprep.base.conversion import is_string
from textprep.frames.columns import names
from textprep.frames.columns.fields import Gathered, decoded, is_record, leaves
from textprep.frames.columns.names import count_words, fold, mostly_numbers, name_key, name_words

SAMPLE_ROWS = 1000
MAX_PATHS = 200  # In one column.
FLAG_VALUES = {"0", "1", "0.0", "1.0", "0,0", "1,0", "true", "false"}
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
DATE = re.compile(
    r"\d{1,4}[-/. ](\d{1,2}|[a-z]{3})[-/. ]\d{2,4}(,?[ t]\d\d?:\d\d.*)?"
    # As mail and tweets have it: a weekday, a month, and then only numbers and a time zone.
    rf"|(?=.*\d{{4}})([a-z]{{3,9}},? )?(\d\d? )?{MONTH} \d[-+\d:,. ]*([a-z]{{1,4}}\b[-+\d:, ]*){{0,2}}"
)
WHOLE_NUMBER = re.compile(r"\d+(\.0)?")
CODE = re.compile(r"(?=.*\d)([a-z]*[-_]?[-0-9a-f]+|[a-z0-9_-]{7,})")


@dataclass(frozen=True)
class Profile:
    name: str
    type: pa.DataType
    sample: Callable[
        [], list[Any]
    ]  # It is taken only when needed, since a table may have thousands of columns.
    rows: int  # In the sample.
    key: str = ""  # For a value inside a record, the last part of its path.
    is_gathered: bool = False  # Whether the path leads through a list of records.

    @cached_property
    def cells(self) -> list[str]:
        """The sample's values, folded, without the empty ones."""
        return [cell for value in self.sample() if value is not None and (cell := fold(str(value)[:300]))]

    @property
    def own_name(self) -> str:
        return self.key or self.name

    @property
    def is_string(self) -> bool:
        return is_string(self.type) or pa.types.is_null(self.type)

    @cached_property
    def words(self) -> float:
        return fmean(map(count_words, self.cells)) if self.cells else 0

    @property
    def repeats(self) -> bool:
        return len(set(self.cells)) <= 0.7 * len(self.cells)

    @property
    def is_id(self) -> bool:
        words = name_words(self.own_name)
        if name_key(self.own_name) in names.ID_NAMES or words[-1:] == ["id"]:
            return not set(words) & names.LABEL_NAMES
        if len(self.cells) < 3 or not all(cell.isdecimal() and len(cell) < 20 for cell in self.cells):
            is_unique = len(set(self.cells)) == len(self.cells) >= 10
            return is_unique and all(map(CODE.fullmatch, self.cells)) and not mostly_numbers(self.cells)
        numbers = list(map(int, self.cells))
        return numbers == sorted(set(numbers))

    @property
    def is_date(self) -> bool:
        others = (cell for cell in self.cells if not DATE.fullmatch(cell))
        has_few_others = next(islice(others, len(self.cells) // 10, None), None) is None
        return pa.types.is_temporal(self.type) or (bool(self.cells) and has_few_others)

    @property
    def is_like_id(self) -> bool:
        """Whether it holds names that seldom repeat, or whole numbers of one length that never do."""
        if len(self.cells) < 10 or self.repeats:
            return False
        if not mostly_numbers(self.cells):
            return self.is_string
        is_unique = len(set(self.cells)) == len(self.cells)
        return is_unique and all(cell.isdecimal() and len(cell) == len(self.cells[0]) for cell in self.cells)

    @property
    def never_repeats(self) -> bool:
        """Whether each row has a name or a whole number of its own, as against a fraction or a list."""
        if len(self.cells) < 5 or len(set(self.cells)) < len(self.cells):
            return False
        if mostly_numbers(self.cells):
            return all(map(WHOLE_NUMBER.fullmatch, self.cells))
        return not self.cells[0].startswith("[")

    @property
    def is_confidence(self) -> bool:
        return bool(set(name_words(self.own_name)) & names.CONFIDENCE_NAMES)

    @property
    def is_sparse(self) -> bool:
        return len(self.cells) < 0.1 * self.rows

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
        if set(self.cells) <= {"[]"} or self.is_id or self.is_date:
            return False
        return not self.is_string or mostly_numbers(self.cells) or self.repeats or self.words < 3


def profile_column(name: str, column: pa.Array, *, unnest: bool) -> list[Profile]:
    """Return the column's profile, or with `unnest`, one for each path inside a column of records."""
    # Spread over the frame, because files are often sorted by label.
    rows = range(0, len(column), len(column) // SAMPLE_ROWS + 1)

    def sample() -> list[Any]:
        return [column[row].as_py() for row in rows]

    values = sample() if unnest and _may_hold_records(column) else []
    filled = [value for value in values if value not in (None, "", [], "[]")]
    records = list(filter(is_record, map(decoded, filled)))
    if 2 * len(records) <= len(filled):
        return [Profile(name, column.type, sample, len(rows))]
    found: defaultdict[str, list[Any]] = defaultdict(list)
    for record in records:
        for path, value in leaves(name, record):
            found[path].append(value)
    profiles = (
        Profile(
            path,
            _kind(values),
            values.copy,
            len(rows),
            key=path.rpartition(".")[2],
            is_gathered=isinstance(values[0], Gathered),
        )
        for path, values in found.items()
    )
    return sorted(profiles, key=lambda one: one.is_gathered)[:MAX_PATHS]


def _may_hold_records(column: pa.Array) -> bool:
    if column.type in (pa.string(), pa.large_string()):
        return any(pc.starts_with(column, mark).true_count for mark in "{[")
    return not pa.types.is_primitive(column.type)


def _kind(values: list[Any]) -> pa.DataType:
    """Return the string type for strings, and the binary type for the rest. No other difference matters."""
    return pa.string() if all(isinstance(value, str | None) for value in values) else pa.binary()
