"""Chooses the text, pair and label columns of a table."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Literal

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError
from textprep.frames import names
from textprep.frames.names import count_words, fold, mostly_numbers, name_key, name_words
from textprep.frames.origin import FILE_COLUMN, LINE_COLUMN

IGNORED_COLUMNS = (FILE_COLUMN, LINE_COLUMN, "input_ids")
SAMPLE_ROWS = 1000
FLAG_VALUES = {"0", "1", "0.0", "1.0", "0,0", "1,0", "true", "false"}
DATE = re.compile(r"\d{1,4}[-/. ](\d{1,2}|[a-z]{3})[-/. ]\d{2,4}([ t]\d\d?:\d\d.*)?")
FLAGS = "--text-column, --pair-column and --label-column"

Name = str | int


@dataclass(frozen=True)
class Columns:
    """Which columns to use. Several labels are the 0/1 columns of a multi-label task."""

    text: str
    pair: str | None = None
    labels: tuple[str, ...] = ()

    def describe(self) -> str:
        parts = [f"text: {self.text!r}"]
        if self.pair is not None:
            parts.append(f"pair: {self.pair!r}")
        if self.labels:
            parts.append(f"{'label' if len(self.labels) == 1 else 'labels'}: {_listed(self.labels)}")
        return "; ".join(parts)


@dataclass(frozen=True)
class _Profile:
    """What a sample of one column holds."""

    name: str
    type: pa.DataType
    cells: list[str]  # Folded, without the empty ones.

    @property
    def is_string(self) -> bool:
        kind = self.type.value_type if pa.types.is_dictionary(self.type) else self.type
        return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())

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
            return not set(words) & set(names.LABEL_NAMES)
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


def find_columns(
    frame: pa.RecordBatch,
    *,
    text: Name | None = None,
    pair: Name | None = None,
    label: Name | Sequence[Name] | None = None,
    want_label: Literal["required", "optional", "no"] = "required",
    want_pair: bool | None = None,
    hints: Columns | None = None,
) -> Columns:
    """Use the columns named, then those in `hints` that exist, then the obvious ones; else list them."""
    table = _Table(frame)
    if pair is not None and want_pair is False:
        raise TextprepError("This model takes one text, not a pair. Leave out --pair-column.")
    text = table.take(text, "--text-column") if text is not None else None
    pair = table.take(pair, "--pair-column") if pair is not None else None
    labels = table.take_labels(label) if label is not None and want_label != "no" else ()
    if want_pair is None and (pair is not None or text is not None):
        want_pair = pair is not None

    if hints is not None:
        text = text or table.take_hint(hints.text, is_text=True)
        if want_pair is not False and hints.pair is not None:
            pair = pair or table.take_hint(hints.pair, is_text=True)
        if not labels and all(table.match(name, is_text=False) for name in hints.labels):
            labels = tuple(filter(None, (table.take_hint(name, is_text=False) for name in hints.labels)))

    text, pair = _find_texts(table, text, pair, want_pair)
    if want_label == "no":
        return Columns(text, pair)
    return Columns(text, pair, labels or _find_labels(table, required=want_label == "required"))


class _Table:
    """A frame's columns, and which of them have no role yet."""

    def __init__(self, frame: pa.RecordBatch) -> None:
        # Spread over the frame, because files are often sorted by label.
        rows = np.linspace(0, len(frame) - 1, min(len(frame), SAMPLE_ROWS)).astype(np.int64)
        self.names = [name for name in frame.schema.names if name not in IGNORED_COLUMNS]
        self.free = {name: _profile(name, frame[name], rows) for name in self.names}

    def take(self, wanted: Name, flag: str) -> str:
        name = self._lookup(wanted)
        if name is None:
            close = difflib.get_close_matches(fold(str(wanted)), self.names, n=1)
            suggestion = f" Did you mean {close[0]!r}?" if close else ""
            raise TextprepError(
                f"{flag}: there is no column {wanted!r}.{suggestion} The columns are {_listed(self.names)}. "
                "If those look wrong, check --delimiter, --header and --skip-lines."
            )
        if self.free.pop(name, None) is None:
            raise TextprepError(f"Column {name!r} is named twice. {FLAGS} need different columns.")
        return name

    def take_labels(self, wanted: Name | Sequence[Name]) -> tuple[str, ...]:
        if isinstance(wanted, str | int):
            wanted = [wanted] if self._lookup(wanted) is not None else str(wanted).split(",")
        return tuple(self.take(name, "--label-column") for name in wanted)

    def match(self, hint: str, *, is_text: bool) -> str | None:
        profile = self.free.get(self._lookup(hint, by_number=False) or "")
        if profile is None:
            return None
        # A made-up name says only where the column was in another file, so the contents must agree.
        if re.fullmatch(r"column_\d+", hint) and not (profile.is_prose if is_text else profile.may_be_label):
            return None
        return profile.name

    def take_hint(self, hint: str, *, is_text: bool) -> str | None:
        name = self.match(hint, is_text=is_text)
        return self.free.pop(name).name if name is not None else None

    def named(self, key: str) -> list[_Profile]:
        return [profile for profile in self.free.values() if name_key(profile.name) == key]

    def undecided(self, problem: str, flag: str) -> TextprepError:
        return TextprepError(
            f"{problem} The columns are {_listed(self.names)}. Pass {flag} with a name or a number "
            f"(the flags are {FLAGS})."
        )

    def _lookup(self, wanted: Name, *, by_number: bool = True) -> str | None:
        if isinstance(wanted, str):
            for form in (str, fold, name_key):
                matches = [name for name in self.names if form(name) == form(wanted)]
                if len(matches) > 1:
                    raise TextprepError(f"{wanted!r} may mean any of {_listed(matches)}. Spell it exactly.")
                if matches:
                    return matches[0]
        numbered = {str(number): name for number, name in enumerate(self.names, start=1)}
        return numbered.get(str(wanted).strip()) if by_number else None


def _profile(name: str, column: pa.Array, rows: np.ndarray) -> _Profile:
    values = (column[row].as_py() for row in rows.tolist())
    cells = (fold(str(value)[:300]) for value in values if value is not None)
    return _Profile(name, column.type, [cell for cell in cells if cell])


def _find_texts(
    table: _Table, text: str | None, pair: str | None, want_pair: bool | None
) -> tuple[str, str | None]:
    if text is not None and (pair is not None or not want_pair):
        return text, pair
    if want_pair is not False:
        for first, second in names.PAIR_NAMES:
            firsts = [text] if text else [profile.name for profile in table.named(first) if profile.is_string]
            seconds = (
                [pair] if pair else [profile.name for profile in table.named(second) if profile.is_string]
            )
            if [name_key(name) for name in firsts + seconds] == [first, second]:
                return _claim(table, firsts[0]), _claim(table, seconds[0])
    if text is None and (pair is not None or not want_pair):
        found = _text_by_name(table)
        if found is not None:
            return _claim(table, found), pair

    free = [profile for profile in table.free.values() if name_key(profile.name) not in names.LABEL_NAMES]
    candidates = [profile for profile in free if profile.is_prose]
    candidates = candidates or [profile for profile in free if profile.may_be_text and not profile.repeats]
    if len(table.names) == 1:
        candidates = list(table.free.values())
    if len(candidates) > 1 and not want_pair:
        # Labels of a few words are not texts.
        longest = max(profile.words for profile in candidates)
        candidates = [
            profile for profile in candidates if not (profile.repeats and profile.words < longest / 2)
        ]
    found_names = [profile.name for profile in candidates]
    if len(found_names) == 1 and (text or pair or not want_pair):
        other = _claim(table, found_names[0])
        return (text, other) if text else (other, pair)
    if (
        len(found_names) == 2
        and not (text or pair)
        and (want_pair or (want_pair is None and _alike(*candidates)))
    ):
        return _claim(table, found_names[0]), _claim(table, found_names[1])
    if want_pair:
        raise table.undecided(
            "Cannot tell which two columns hold the texts.", "--text-column and --pair-column"
        )
    raise table.undecided("Cannot tell which column holds the text.", "--text-column")


def _claim(table: _Table, name: str) -> str:
    table.free.pop(name, None)
    return name


def _text_by_name(table: _Table) -> str | None:
    strings = [profile for profile in table.free.values() if profile.is_string]
    exact = [
        profile for profile in strings if re.sub(r"_\d+$", "", fold(profile.name)) in names.TEXT_NAMES[:2]
    ]
    if len(exact) == 1:
        return exact[0].name
    hinted = [
        profile
        for profile in strings
        if set(name_words(profile.name)[-1:]) & set(names.TEXT_NAMES)
        and not set(name_words(profile.name)) & set(names.LABEL_NAMES)
        and (profile.may_be_text or not profile.cells)
    ]
    # A name is no evidence against a column of much longer texts.
    longest = max((profile.words for profile in strings), default=0)
    return hinted[0].name if len(hinted) == 1 and hinted[0].words >= longest / 2 else None


def _alike(first: _Profile, second: _Profile) -> bool:
    """Two texts of one kind, as opposed to a title and a body, or a text and an address."""
    stems = {re.sub(r"\d+|(?<=[ _])[ab]$", "", fold(profile.name)) for profile in (first, second)}
    return len(stems) == 1 and min(first.words, second.words) >= max(first.words, second.words) / 3


def _find_labels(table: _Table, *, required: bool) -> tuple[str, ...]:
    free = list(table.free.values())
    # `label` outranks `category`, which outranks `score`. Two of one rank are for the user to choose from.
    scores = names.LABEL_NAMES.index("score")
    flags = [profile.name for profile in free if profile.is_flag]
    for rank in (names.LABEL_NAMES[:3], names.LABEL_NAMES[3:scores], names.LABEL_NAMES[scores:]):
        found = [profile for profile in free if re.sub(r"_\d+$", "", name_key(profile.name)) in rank]
        if len(found) == 1 and not any(
            fold(other.name).startswith(f"{fold(found[0].name)}_") and other.name[-1].isdigit()
            for other in free
        ):
            return (found[0].name,)
        if found:
            break
    else:
        found = [profile for profile in free if profile.may_be_label]
        if len(flags) > 1 and len(flags) == len(found):
            return tuple(flags)
        hinted = [profile for profile in found if set(name_words(profile.name)) & set(names.LABEL_NAMES)]
        if len(hinted) == 1:
            return (hinted[0].name,)
        if len(found) == 1 and (required or found[0].repeats or found[0].name.startswith("column_")):
            return (found[0].name,)
    if not required:
        return ()
    problem = (
        f"The label may be any of {_listed([p.name for p in found])}." if found else "Found no label column."
    )
    raise table.undecided(problem, "--label-column")


def _listed(columns: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:60]) for name in columns[:40])
    return shown if len(columns) <= 40 else f"{shown} and {len(columns) - 40} more"
