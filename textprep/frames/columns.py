"""Chooses the text, pair and label columns of a table."""

import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import pyarrow as pa

from textprep.errors import TextprepError, listed
from textprep.frames import names
from textprep.frames.names import fold, name_key, name_words
from textprep.frames.origin import FILE_COLUMN, LINE_COLUMN
from textprep.frames.profiles import Profile, profile_column

IGNORED_COLUMNS = (FILE_COLUMN, LINE_COLUMN, "input_ids")
UNNAMED = re.compile(r"column_\d+")
FLAGS = "--text-column, --pair-column and --label-column"

Name = str | int
_listed = partial(listed, most=40)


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
    if not labels:
        # A model's optional labels must be plainly so: any other column may just be the user's own notes.
        labels = _find_labels(table, required=want_label == "required", guess=hints is None)
    return Columns(text, pair, labels)


class _Table:
    """A frame's columns, and which of them have no role yet."""

    def __init__(self, frame: pa.RecordBatch) -> None:
        self.names = [name for name in frame.schema.names if name not in IGNORED_COLUMNS]
        self.free = {name: profile_column(name, frame[name]) for name in self.names}

    def take(self, wanted: Name, flag: str) -> str:
        name = self._lookup(wanted)
        if name is None:
            folded = {fold(name[:60]): name[:60] for name in self.names}
            close = difflib.get_close_matches(fold(f"{wanted!s:.60}"), folded, n=1, cutoff=0.75)
            suggestion = f" Did you mean {folded[close[0]]!r}?" if close else ""
            raise TextprepError(
                f"{flag}: there is no column {wanted!r:.60}.{suggestion} The columns are "
                f"{_listed(self.names)}. If those look wrong, check --delimiter, --header and --skip-lines."
            )
        if self.free.pop(name, None) is None:
            raise TextprepError(f"Column {name!r:.60} is named twice. {FLAGS} need different columns.")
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
        if UNNAMED.fullmatch(hint) and not (profile.is_prose if is_text else profile.may_be_label):
            return None
        return profile.name

    def take_hint(self, hint: str, *, is_text: bool) -> str | None:
        name = self.match(hint, is_text=is_text)
        return self.free.pop(name).name if name is not None else None

    def claim(self, name: str) -> str:
        self.free.pop(name, None)
        return name

    def named(self, keys: Collection[str]) -> list[Profile]:
        """Columns with one of these names. A name that a header repeats was read as `name_2`."""
        found = {name for name in self.free if name_key(name) in keys}
        return [self.free[name] for name in self.free if found & {name, re.sub(r"_\d+$", "", name)}]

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
                    raise TextprepError(
                        f"{wanted!r:.60} may mean any of {_listed(matches)}. Spell it exactly."
                    )
                if matches:
                    return matches[0]
        numbered = {str(number): name for number, name in enumerate(self.names, start=1)}
        return numbered.get(str(wanted).strip()) if by_number else None


def _find_texts(
    table: _Table, text: str | None, pair: str | None, want_pair: bool | None
) -> tuple[str, str | None]:
    if text is not None and (pair is not None or not want_pair):
        return text, pair
    if want_pair is not False and (both := _pair_by_name(table, text, pair)):
        return table.claim(both[0]), table.claim(both[1])
    if text is None and (pair is not None or not want_pair) and (named := _text_by_name(table)):
        return table.claim(named), pair

    found = _texts_by_content(table)
    if len(found) == 1 and (text or pair or not want_pair):
        other = table.claim(found[0].name)
        return (text, other) if text else (other, pair)
    if len(found) == 2 and not (text or pair) and (want_pair or (want_pair is None and _alike(*found))):
        return table.claim(found[0].name), table.claim(found[1].name)
    if want_pair:
        raise table.undecided(
            "Cannot tell which two columns hold the pair.", "--text-column and --pair-column"
        )
    raise table.undecided("Cannot tell which column holds the text.", "--text-column")


def _pair_by_name(table: _Table, text: str | None, pair: str | None) -> list[str] | None:
    strings = [profile.name for profile in table.free.values() if profile.is_string]
    for keys in names.PAIR_NAMES:
        firsts = [text] if text else [name for name in strings if name_key(name) == keys[0]]
        seconds = [pair] if pair else [name for name in strings if name_key(name) == keys[1]]
        if tuple(map(name_key, firsts + seconds)) == keys:
            return firsts + seconds
    return None


def _text_by_name(table: _Table) -> str | None:
    strings = [profile for profile in table.free.values() if profile.is_string]
    if sure := table.named(names.SURE_TEXT_NAMES):
        return sure[0].name if len(sure) == 1 else None
    likely = [
        profile
        for profile in strings
        if set(name_words(profile.name)[-1:]) & names.TEXT_NAMES
        and not set(name_words(profile.name)) & names.LABEL_NAMES
        and (profile.may_be_text or not profile.cells)
    ]
    # A name is no evidence against a column of much longer texts.
    longest = max((profile.words for profile in strings), default=0)
    return likely[0].name if len(likely) == 1 and likely[0].words >= longest / 2 else None


def _texts_by_content(table: _Table) -> list[Profile]:
    free = [profile for profile in table.free.values() if name_key(profile.name) not in names.LABEL_NAMES]
    if len(table.names) == 1:
        return [profile for profile in free if profile.is_string]
    found = [profile for profile in free if profile.is_prose]
    found = found or [profile for profile in free if profile.may_be_text and not profile.repeats]
    # Labels of a few words are not texts.
    longest = max((profile.words for profile in found), default=0)
    return [profile for profile in found if not (profile.repeats and profile.words < longest / 2)]


def _alike(first: Profile, second: Profile) -> bool:
    """Two texts of one kind, as opposed to a title and a body, or a text and an address."""
    stems = {re.sub(r"\d+|(?<=[ _])[ab]$", "", fold(profile.name)) for profile in (first, second)}
    return len(stems) == 1 and min(first.words, second.words) >= max(first.words, second.words) / 3


def _find_labels(table: _Table, *, required: bool, guess: bool) -> tuple[str, ...]:
    ranks = names.LABEL_RANKS if required or guess else names.LABEL_RANKS[:1]
    found = next(filter(None, map(table.named, ranks)), [])
    if not found and (required or guess):
        found = [profile for profile in table.free.values() if profile.may_be_label]
        if len(found) > 1 and all(profile.is_flag for profile in found):
            return tuple(profile.name for profile in found)
        likely = [profile for profile in found if set(name_words(profile.name)) & names.LABEL_NAMES]
        if not (likely or required):
            found = [profile for profile in found if profile.repeats or UNNAMED.fullmatch(profile.name)]
        found = likely or found
    if len(found) == 1:
        return (found[0].name,)
    if not required:
        return ()
    choices = _listed([profile.name for profile in found])
    raise table.undecided(
        f"The label may be any of {choices}." if found else "Found no label.", "--label-column"
    )
