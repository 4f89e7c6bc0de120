"""A table's columns and paths, by the names and numbers that users give them."""

import difflib
import re
from collections.abc import Collection, Sequence

import pyarrow as pa

from textprep.errors import TextprepError, listed
from textprep.frames.columns.fields import split_fields
from textprep.frames.columns.names import fold, name_key
from textprep.frames.columns.profiles import Profile, profile_column
from textprep.frames.options import FRAME_BYTES, FRAME_ROWS
from textprep.frames.origin import FILE_COLUMN, LINE_COLUMN

IGNORED_COLUMNS = (FILE_COLUMN, LINE_COLUMN, "input_ids")
UNNAMED = re.compile(r"column_\d+")
FLAGS = "--text-column, --pair-column and --label-column"

Name = str | int


class Candidates:
    """The columns of a file's first frame, and which of them have no role yet.

    With `is_compound`, records give their paths, and a title may be joined to a body. `labels` are known to
    be label columns, and `others` to be neither text nor label, unless the user or a model says so.
    """

    def __init__(
        self,
        frame: pa.RecordBatch,
        *,
        is_compound: bool = False,
        labels: Collection[str] = (),
        others: Collection[str] = (),
    ) -> None:
        self.names = [name for name in frame.schema.names if name not in IGNORED_COLUMNS]
        found = (one for name in self.names for one in profile_column(name, frame[name], unnest=is_compound))
        self.profiles = {one.name: one for one in found if not (one.key and one.name in self.names)}
        self.free = dict(self.profiles)
        self.is_compound, self.labels, self.others = is_compound, labels, set(others) - set(labels)
        # In a longer file that is sorted by label, the first frame may have only one.
        self.is_whole = len(frame) < FRAME_ROWS and frame.nbytes < FRAME_BYTES / 4

    def find(self, wanted: Name, flag: str) -> str:
        name = self._lookup(wanted)
        if name is None:
            folded = {fold(name[:60]): name[:60] for name in self.profiles}
            close = difflib.get_close_matches(fold(f"{wanted!s:.60}"), folded, n=1, cutoff=0.75)
            suggestion = f" Did you mean {folded[close[0]]!r}?" if close else ""
            raise TextprepError(
                f"{flag}: there is no column {wanted!r:.60}.{suggestion} The columns are {self._listed()}. "
                "If these names look wrong, check --delimiter, --header and --skip-lines."
            )
        if name not in self.profiles:
            paths = [path for path in self.profiles if path.startswith(f"{name}.")]
            advice = f"Name a path inside it: {listed(paths, 10)}." if paths else "Name another column."
            raise TextprepError(f"{flag}: column {name!r:.60} holds nested records. {advice}")
        return name

    def take(self, wanted: Name | Sequence[Name], flag: str) -> tuple[str, ...]:
        """Find the wanted columns, mark them as having a role, and return their names.

        `wanted` is one column, or several in a list or with commas between them.
        """
        fields = split_fields(str(wanted), self._lookup) if isinstance(wanted, str | int) else wanted
        found = tuple(self.find(field, flag) for field in ([wanted] if isinstance(wanted, int) else fields))
        for name in found:
            if self.free.pop(name, None) is None:
                raise TextprepError(f"Column {name!r:.60} is named twice. {FLAGS} need different columns.")
        return found

    def match(self, hint: str, *, is_text: bool) -> str | None:
        """Return the column that stands for one that a model was trained on, or None."""
        name = self._lookup(hint, by_number=False)
        if name is None and is_text:  # `data.review` in an export is `review` in a plain table.
            key = name_key(hint.rpartition(".")[2])
            alike = [one.name for one in self.free.values() if name_key(one.own_name) == key]
            name = alike[0] if len(alike) == 1 and "," not in hint else None
        if (profile := self.free.get(name or "")) is None:
            return name if is_text and name in self.names and name not in self.profiles else None
        # A made-up name says only where the column was in another file, so the contents must agree.
        if UNNAMED.fullmatch(hint) and not (profile.is_prose if is_text else profile.may_be_label):
            return None
        return profile.name

    def claim(self, name: str) -> str:
        self.free.pop(name, None)
        return name

    def set_aside(self) -> None:
        """Leave only the columns whose role may be guessed.

        A list of records mostly holds spans, options or comments, so a path through one must be named.
        """
        inside = tuple(f"{name}." for name in self.others)
        self.free = {
            name: one
            for name, one in self.free.items()
            if not (name in self.others or name.startswith(inside) or one.is_gathered)
        }

    def named(self, keys: Collection[str]) -> list[Profile]:
        """Return the columns that have one of these names and no role yet.

        Repeats count too: a name that a header repeats was read as `name_2`.
        """
        found = {name for name, one in self.free.items() if name_key(one.own_name) in keys}
        return [self.free[name] for name in self.free if found & {name, re.sub(r"_\d+$", "", name)}]

    def undecided(self, problem: str, flag: str) -> TextprepError:
        return TextprepError(
            f"{problem} The columns are {self._listed()}. Pass {flag} with a name or a number "
            f"(the flags are {FLAGS})."
        )

    def _listed(self) -> str:
        return listed(list(self.profiles) or self.names, 40)

    def _lookup(self, wanted: Name, *, by_number: bool = True) -> str | None:
        if isinstance(wanted, str):
            for form in (str, fold, name_key):
                matches = [
                    name
                    for name in dict.fromkeys([*self.names, *self.profiles])
                    if form(name) == form(wanted)
                ]
                if len(matches) > 1:
                    raise TextprepError(
                        f"{wanted!r:.60} may mean any of {listed(matches)}. Spell the column's name exactly."
                    )
                if matches:
                    return matches[0]
        numbered = {str(number): name for number, name in enumerate(self.names, start=1)}
        return numbered.get(str(wanted).strip()) if by_number else None
