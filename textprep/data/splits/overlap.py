"""Find the scored rows that are not new to a model, since they would make its scores too high."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from textprep.data.inputs import Input, RowFilter
from textprep.data.labelled import StoredInput
from textprep.data.splits.history import History
from textprep.data.splits.keys import DUPLICATE_KEYS, KeyMaker, Matches, key_columns
from textprep.errors import TextprepError
from textprep.frames.blocks import store
from textprep.steps.columns import assign

logger = logging.getLogger(__name__)

Encode = Callable[[Input, pa.RecordBatch], pa.Array]  # It gives the ids of a frame of the input.


@dataclass(frozen=True)
class SeenRows:
    """Which of some labelled rows a model has learnt from, and whether they are scored all the same."""

    is_repeated: np.ndarray  # The row is a duplicate of a learnt row.
    is_in_group: np.ndarray  # It shares its group with one.
    is_old: np.ndarray  # It is not newer than all of them. That alone does not make it a seen row.
    is_included: bool

    @classmethod
    def among(cls, scored: pa.RecordBatch, learnt: Iterable[pa.RecordBatch], *, is_included: bool) -> Self:
        """Look up the key columns of the scored rows among those of the learnt rows."""
        matches = Matches(scored).search(learnt)
        return cls(
            matches.sharing(DUPLICATE_KEYS), matches.sharing(["group"]), matches.not_newer(), is_included
        )

    def __or__(self, other: Self) -> Self:
        return replace(
            self,
            is_repeated=self.is_repeated | other.is_repeated,
            is_in_group=self.is_in_group | other.is_in_group,
            is_old=self.is_old | other.is_old,
        )

    @property
    def is_seen(self) -> np.ndarray:
        return self.is_repeated | self.is_in_group

    @property
    def is_scored(self) -> np.ndarray:
        return ~self.is_seen | self.is_included

    @property
    def entries(self) -> dict[str, Any]:
        """What the rows' scores say of the seen ones."""
        return {"seen_rows": int(self.is_seen.sum()), "include_seen": self.is_included}

    def check(self, name: str, data: str, advice: str) -> None:
        """Refuse if no row is left to score. Otherwise say what is left out, or what flatters the scores.

        `name` says which rows are scored, and `data` what the model learns from.
        """
        rows = f"of the {len(self.is_seen):,} {name} rows"
        if self.is_seen.any() and not self.is_included:
            or_group = ", or share a group with it" if (self.is_in_group & ~self.is_repeated).any() else ""
            seen = f"{self.is_seen.sum():,} {rows} are also in {data}{or_group}"
            if self.is_seen.all():
                raise TextprepError(
                    f"{seen}, so their scores would say nothing of new rows. Give rows that the model has "
                    "not learnt from, or add --include-seen to score these."
                )
            logger.info("%s, so they are left out of the scores. --include-seen scores them.", seen)
        overlaps = {
            f"are also in {data}": self.is_repeated,
            f"are in a group that is also in {data}": self.is_in_group,
            f"are not newer than all of {data}": self.is_old,
        }
        for problem, has_it in overlaps.items():
            if count := (has_it & self.is_scored).sum():
                logger.warning(f"{count:,} {rows} {problem}, so their scores will be too high. {advice}")


def warn_of_overlap(
    scored: pa.RecordBatch, learnt: Iterable[pa.RecordBatch], *, name: str, advice: str, data: str
) -> None:
    """Warn of the scored rows that are not new to a model, where they cannot be left out."""
    SeenRows.among(scored, learnt, is_included=True).check(name, data, advice)


def labelled_keys(source: Input, encode: Encode) -> pa.RecordBatch:
    """Return the key columns of the rows that have a text and a label."""
    usable = RowFilter(source)
    add_keys = KeyMaker(requires_times=False)
    parts = []
    for frame in source.frames:
        rows, is_usable = usable.mark(frame)
        if is_usable.any():
            rows = assign(rows.filter(is_usable), input_ids=encode(source, frame.filter(is_usable)))
            parts.append(key_columns(add_keys(rows)))
    if not parts:
        raise TextprepError(
            f"{source.name} has no rows with both a text and a label. For rows without labels, use predict."
        )
    return pa.concat_batches(parts)


def filtered(frames: Iterable[pa.RecordBatch], is_kept: np.ndarray) -> Iterator[pa.RecordBatch]:
    """Filter a stream by a mask that has an entry for each of its rows."""
    start = 0
    for frame in frames:
        yield frame.filter(is_kept[start : start + len(frame)])
        start += len(frame)


def without_rows(rows: StoredInput, is_left_out: np.ndarray) -> StoredInput:
    """Leave out some labelled rows. The mask has an entry for each row that has a text and a label."""
    if not is_left_out.any():
        return rows
    is_labelled = np.concatenate([RowFilter(rows.source).mark(frame)[1] for frame in rows.blocks.frames()])
    is_kept = np.ones(len(is_labelled), bool)
    is_kept[is_labelled] = ~is_left_out
    return replace(rows, blocks=store(filtered(rows.blocks.frames(), is_kept)))


def with_split_columns(source: Input, history: History) -> Input:
    """Read the group and time columns that the model's run was split by, where the input has them too."""
    theirs = history.split_by() if history else {}
    present = {role: column for role, column in theirs.items() if column in source.schema.names}
    return replace(source, split_by=present | source.split_by)


def why_unchecked(source: Input, history: History, model: object) -> str | None:
    """Say why some rows that the model has learnt from could pass for new ones, if any could."""
    if "rows" in history.gaps:
        return f"textprep has no record of the rows that {model} has learnt from"
    if history and "group" not in source.split_by and (column := history.split_by().get("group")):
        return f"The run of {model} grouped its rows by {column!r}, but {source.name} has no such column"
    return None
