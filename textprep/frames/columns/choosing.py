"""Chooses the text, pair and label columns of a table."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Literal

import pyarrow as pa

from textprep.base.notices import row_logger
from textprep.errors import TextprepError, for_shell, listed
from textprep.frames.columns import names
from textprep.frames.columns.candidates import UNNAMED, Candidates, Name
from textprep.frames.columns.fields import split_fields
from textprep.frames.columns.names import fold, name_key, name_words, singular
from textprep.frames.columns.profiles import Profile

logger = row_logger(__name__)

_listed = partial(listed, most=40)


@dataclass(frozen=True)
class Columns:
    """Which columns to use. Several labels are the 0/1 columns of a multi-label task.

    Each may be a path, as in `data.text`. A text may be several fields, as in `subject,body`.
    """

    text: str
    pair: str | None = None
    labels: tuple[str, ...] = ()

    @property
    def is_compound(self) -> bool:
        """Whether a text may be a path into a record, or joined from several fields."""
        return any(mark in f"{self.text}{self.pair or ''}" for mark in ",.")

    def describe(self) -> str:
        parts = [f"text: {self.text!r}"]
        if self.pair is not None:
            parts.append(f"pair: {self.pair!r}")
        if self.labels:
            parts.append(f"{'label' if len(self.labels) == 1 else 'labels'}: {_listed(self.labels)}")
        return "; ".join(parts)


def find_columns(
    frame: pa.RecordBatch | Candidates,
    *,
    text: Name | None = None,
    pair: Name | None = None,
    label: Name | Sequence[Name] | None = None,
    want_label: Literal["required", "optional", "no"] = "required",
    want_pair: bool | None = None,
    hints: Columns | None = None,
) -> Columns:
    """Use the columns named, then those in `hints` that exist, then the obvious ones; else list them."""
    table = frame if isinstance(frame, Candidates) else Candidates(frame)
    if pair is not None and want_pair is False:
        raise TextprepError("This model takes one text, not a pair. Leave out --pair-column.")
    text = ",".join(table.take(text, "--text-column")) if text is not None else None
    pair = ",".join(table.take(pair, "--pair-column")) if pair is not None else None
    labels = table.take(label, "--label-column") if label is not None and want_label != "no" else ()
    if want_pair is None and (pair is not None or text is not None):
        want_pair = pair is not None

    added = names.added_by_textprep(table.names)
    if hints is not None:
        text = text or _hinted_text(table, hints.text, "--text-column")
        if want_pair is not False and hints.pair is not None:
            pair = pair or _hinted_text(table, hints.pair, "--pair-column")
        # If the model's labels were in a column such as `prediction`, `predict` has renamed that.
        hinted = [f"input_{name}" if f"input_{name}" in added else name for name in hints.labels]
        found = [table.match(name, is_text=False) for name in hinted]
        if not labels and all(found):
            labels = tuple(map(table.claim, filter(None, found)))
            if len(labels) == 1 and want_label != "no":
                _refuse_rival_labels(table, labels[0])

    for name in table.names:  # In a chat, the user gives the text and the assistant its label.
        if {f"{name}.user", f"{name}.assistant"} <= table.free.keys() and text is None and not want_pair:
            text = table.claim(f"{name}.user")
            table.others |= {f"{name}.system"}
    table.others |= added
    table.set_aside()
    text, pair = _find_texts(table, text, pair, want_pair, joins=hints is None or "," in hints.text)
    if want_label == "no":
        return Columns(text, pair)
    if not labels:
        if text in table.names:  # What is nested beside a plain text is mostly its metadata.
            plain = {name: one for name, one in table.free.items() if not one.key}
            table.free = (
                plain
                if any(one.may_be_label and not one.is_like_id for one in plain.values())
                else table.free
            )
        # A model's optional labels must be plainly so: any other column may just be the user's own notes.
        labels = _find_labels(table, required=want_label == "required", guess=hints is None)
    return Columns(text, pair, labels)


def _refuse_rival_labels(table: Candidates, hinted: str) -> None:
    """Ask which labels are true where a model's column, such as a log's, stands beside a likelier one."""
    own = table.profiles.get(hinted)
    if own is None:
        return
    likelier = takewhile(lambda rank: name_key(own.own_name) not in rank, names.LABEL_RANKS[:2])
    for rival in table.named(set[str]().union(*likelier)):
        values = set(rival.cells)
        if rival.cells != own.cells and 2 * len(values & set(own.cells)) > len(values):
            raise TextprepError(
                f"The model learnt from the column {hinted!r}, but {rival.name!r} holds such labels too. "
                "Name the column of true labels with --label-column."
            )


def _hinted_text(table: Candidates, hint: str, flag: str) -> str | None:
    """Claim and return the columns of the text that a model was trained on, if the table has all of them."""
    fields = split_fields(hint, partial(table.match, is_text=True))
    found = [table.match(field, is_text=True) for field in fields]
    if all(found):
        return ",".join(map(table.claim, filter(None, found)))
    if any(found) and not UNNAMED.fullmatch(fields[0]):
        missing = [field for field, name in zip(fields, found, strict=True) if not name]
        whole = [one.name for one in table.named(names.SURE_TEXT_NAMES)][:1] or filter(None, found)
        raise TextprepError(
            f"The model was trained on text joined from the columns {_listed(fields)}, but there is no "
            f"column {_listed(missing)}. Add the missing column, or pass {flag} {for_shell(','.join(whole))}"
        )
    return None


def _find_texts(
    table: Candidates, text: str | None, pair: str | None, want_pair: bool | None, *, joins: bool
) -> tuple[str, str | None]:
    if text is not None and (pair is not None or not want_pair):
        return text, pair
    if want_pair is not False and (both := _pair_by_name(table, text, pair)):
        return table.claim(both[0]), table.claim(both[1])
    if text is None and (pair is not None or not want_pair):
        strings = [profile for profile in table.free.values() if profile.is_string]
        plain = [profile for profile in strings if not profile.key]
        if body := _text_by_name(table, plain) or _text_by_name(table, strings):
            return _with_title(table, body, joins=joins and pair is None), pair

    found = _texts_by_content(table)
    if len(found) == 1 and (text or pair or not want_pair):
        other = table.claim(found[0].name)
        return (text, other) if text else (other, pair)
    if len(found) == 2 and not (text or pair):
        first, second = found
        if want_pair or (want_pair is None and _alike(first, second)):
            return table.claim(first.name), table.claim(second.name)
        is_title = _is_title(first) or (UNNAMED.fullmatch(first.name) and UNNAMED.fullmatch(second.name))
        if table.is_compound and is_title and 2 * first.words <= second.words:
            return _joined(table, first, second), None
        for title, body in (found, found[::-1]):
            if table.is_compound and _is_title_of(title, body):
                return _joined(table, title, body), None
    if want_pair:
        raise table.undecided(
            "Cannot tell which two columns hold the pair.", "--text-column and --pair-column"
        )
    raise table.undecided("Cannot tell which column holds the text.", "--text-column")


def _pair_by_name(table: Candidates, text: str | None, pair: str | None) -> list[str] | None:
    keys = {name: name_key(profile.own_name) for name, profile in table.profiles.items()}
    strings = [profile.name for profile in table.free.values() if profile.is_string]
    for wanted in names.PAIR_NAMES:
        firsts = [text] if text else [name for name in strings if keys[name] == wanted[0]]
        seconds = [pair] if pair else [name for name in strings if keys[name] == wanted[1]]
        if tuple(map(keys.get, firsts + seconds)) == wanted:
            return firsts + seconds
    return None


def _text_by_name(table: Candidates, strings: list[Profile]) -> Profile | None:
    has_paths = any(profile.key for profile in strings)
    if sure := [one for one in table.named(names.SURE_TEXT_NAMES) if has_paths or not one.key]:
        return sure[0] if len(sure) == 1 else None
    likely = [one for one in strings if _is_named_text(one)]
    likely = likely or [one for one in strings if _is_named_text(one, singular) and one.is_prose]
    likely = _narrowed(likely, [lambda one: not one.cells, _is_title] if table.is_compound else [])
    # A name is no evidence against a column of much longer texts.
    longest = max((profile.words for profile in strings if not profile.is_date), default=0)
    return likely[0] if len(likely) == 1 and likely[0].words >= longest / 2 else None


def _is_named_text(profile: Profile, form: Callable[[str], str] = str) -> bool:
    words = list(map(form, name_words(profile.own_name)))
    is_named = bool(set(words[-1:]) & names.TEXT_NAMES) and not set(words) & names.LABEL_NAMES
    return is_named and (profile.may_be_text or not profile.cells)


def _texts_by_content(table: Candidates) -> list[Profile]:
    free = [profile for profile in table.free.values() if name_key(profile.own_name) not in names.LABEL_NAMES]
    if len(table.profiles) == 1:
        return [profile for profile in free if profile.is_string]
    free = _narrowed([profile for profile in free if profile.may_be_text], [lambda one: one.is_sparse])
    found = [profile for profile in free if profile.is_prose] or [one for one in free if not one.repeats]
    # Labels of a few words are not texts.
    longest = max((profile.words for profile in found), default=0)
    return [profile for profile in found if not (profile.repeats and profile.words < longest / 2)]


def _alike(first: Profile, second: Profile) -> bool:
    """Tell whether two columns are texts of one kind, unlike a title and a body, or a text and an address."""
    stems = {re.sub(r"\d+|(?<=[ _])[ab]$", "", fold(profile.name)) for profile in (first, second)}
    return len(stems) == 1 and min(first.words, second.words) >= max(first.words, second.words) / 3


def _is_title(profile: Profile) -> bool:
    words = name_words(profile.own_name)
    return bool(set(words[-1:]) & names.TITLE_NAMES or set(words[:-1]) & names.TITLE_PREFIXES)


def _is_title_of(title: Profile, body: Profile) -> bool:
    """Tell whether two names differ only as a title and a text do, as in `title_en` and `content_en`."""
    first, second = (set(name_words(profile.own_name)) for profile in (title, body))
    return bool((first - second) & names.TITLE_NAMES and (second - first) & names.TEXT_NAMES)


def _with_title(table: Candidates, body: Profile, *, joins: bool) -> str:
    """Claim `body` and return the text's name, with a title column joined to it where one belongs.

    A `subject` of a few values is joined only if another column is surely the label.
    """
    table.claim(body.name)
    has_label = any(name_key(one.own_name) in names.LABEL_RANKS[0] for one in table.profiles.values())
    titles = [one for one in table.free.values() if _is_title(one) and one.may_be_text]
    titles = [one for one in titles if has_label or (one.is_prose and not one.repeats)]
    if not (joins and table.is_compound and len(titles) == 1) or bool(titles[0].key) != bool(body.key):
        return body.name
    return _joined(table, titles[0], body)


def _joined(table: Candidates, title: Profile, body: Profile) -> str:
    logger.info("%r and %r are joined as the text. --text-column overrides this.", title.name, body.name)
    return f"{table.claim(title.name)},{table.claim(body.name)}"


def _find_labels(table: Candidates, *, required: bool, guess: bool) -> tuple[str, ...]:
    ranks = names.LABEL_RANKS if required or guess else names.LABEL_RANKS[:1]
    found = [table.free[name] for name in table.labels if name in table.free]
    found = found or next(filter(None, map(table.named, ranks)), [])
    by_content = not found and (required or guess)
    if by_content and required:
        _refuse_labels_in_records(table)
    if by_content:
        found = [one for one in table.free.values() if one.may_be_label]
        found = [one for one in found if _is_named_label(one) or not one.never_repeats]
    # What speaks against a column, the strongest first. None of it rules out the last one left.
    doubts: list[Callable[[Profile], object]] = [
        lambda one: one.is_confidence,
        lambda one: one.is_like_id and not _is_named_label(one),
        lambda one: not _is_named_label(one),
        lambda one: one.is_sparse,
        lambda one: table.is_whole and len(set(one.cells)) == 1,
        lambda one: not set(map(singular, name_words(one.own_name))) & names.LABEL_NAMES,
    ]
    for doubt in doubts:
        if by_content and len(found) > 1 and all(profile.is_flag for profile in found):
            return tuple(profile.name for profile in found)
        found = _narrowed(found, [doubt])
    if by_content and not required:
        found = [one for one in found if _is_named_label(one) or one.repeats or UNNAMED.fullmatch(one.name)]
    if len(found) == 1:
        if by_content and required:
            _refuse_further_slots(table, found[0])
        return (found[0].name,)
    if not required:
        return ()
    choices = _listed([profile.name for profile in found])
    raise table.undecided(
        f"The label may be any of {choices}."
        if found
        else "Found no label column. This file has no labels, or none that textprep can recognise.",
        "--label-column",
    )


def _refuse_further_slots(table: Candidates, first: Profile) -> None:
    """Ask for the columns where `cat_1` has a partly filled `cat_2`, which may hold a row's second label."""
    stem = first.name.removesuffix("1")
    others = [one for one in table.free.values() if one.name.removeprefix(stem).isdecimal() and one.cells]
    has_gaps = any(len(one.cells) < len(first.cells) for one in others)
    if has_gaps and stem != first.name and not UNNAMED.fullmatch(first.name):
        every = for_shell(",".join(one.name for one in others))
        raise TextprepError(
            f"The label may be {first.name!r} alone, or a row may have several labels. Pass --label-column "
            f"{for_shell(first.name)} or --label-column {every}"
        )


def _refuse_labels_in_records(table: Candidates) -> None:
    """Ask for a path where a column such as `labels` holds lists of records, rather than guess another."""
    paths = [
        one.name
        for one in table.profiles.values()
        if one.is_gathered and name_key(one.name.partition(".")[0]) in names.LABEL_RANKS[0]
    ]
    if paths:
        raise table.undecided(f"The labels are records, with the fields {_listed(paths)}.", "--label-column")


def _is_named_label(profile: Profile) -> bool:
    return bool(set(name_words(profile.own_name)) & names.LABEL_NAMES)


def _narrowed(found: list[Profile], doubts: Sequence[Callable[[Profile], object]]) -> list[Profile]:
    """Rule out columns by each doubt in turn, skipping a doubt that would leave none."""
    for doubt in doubts:
        found = [profile for profile in found if not doubt(profile)] or found
    return found
