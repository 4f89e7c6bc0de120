"""The columns that steer the dev split: each row's group as a hash, and its time as a number."""

import datetime
import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.data.splitting import text_keys
from textprep.errors import TextprepError
from textprep.frames.origin import place
from textprep.frames.tally import Tally
from textprep.steps.columns import assign

_NUMBER = re.compile(r"[-+]?\d{1,30}(\.\d+)?([eE][-+]?\d\d?)?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?(?!\d)")


class SplitColumns:
    """Turns the `group` and `time` cells of frames from `Input.labelled` into uint64 and float64."""

    def __init__(self, seed: int) -> None:
        self._seed, self._ungrouped = seed, Tally()
        self._first_time: tuple[str, str] | None = None  # Its kind and its place.

    def __call__(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if "group" in rows.schema.names:
            cells = pc.utf8_trim_whitespace(rows["group"]).fill_null("").dictionary_encode()
            codes = cells.indices.to_numpy()
            is_empty = pc.equal(cells.dictionary, "").to_numpy(zero_copy_only=False)[codes]
            self._ungrouped.add(rows, is_empty)
            groups = text_keys([cells.dictionary], self._seed)[codes]
            rows = assign(rows, group=np.where(is_empty, ~rows["key"].to_numpy(), groups))
        if "time" in rows.schema.names:
            cells = rows["time"].fill_null("").dictionary_encode()
            codes = cells.indices.to_numpy()
            first_rows = np.unique(codes, return_index=True)[1]
            found = zip(cells.dictionary.to_pylist(), first_rows, strict=True)
            times = np.array([self._time(cell.strip(), partial(place, rows, row)) for cell, row in found])
            rows = assign(rows, time=times[codes])
        return rows

    def report(self) -> None:
        self._ungrouped.report("with an empty --group-column, each taken as a group of its own")

    def _time(self, cell: str, where: Callable[[], str]) -> float:
        try:
            kind, time = _parse_time(cell)
        except ValueError:
            problem = f"cannot tell the time {cell!r:.40} for sure" if cell else "the time is empty"
            raise TextprepError(
                f"{where()}: {problem}. Give every row of --time-column an ISO date (2024-03-01 or "
                "2024-03-01 14:30) or a number."
            ) from None
        self._first_time = self._first_time or (kind, where())
        if kind != self._first_time[0]:
            raise TextprepError(
                f"{where()}: the time {cell!r:.40} is {kind}, but {self._first_time[1]} has "
                f"{self._first_time[0]}. Write all times alike."
            )
        return time


def _parse_time(cell: str) -> tuple[str, float]:
    """Its kind, of which only times of one can be compared, and its value: for a date, in seconds."""
    if _NUMBER.fullmatch(cell):
        return "a number", float(cell)
    if date := _YEAR_FIRST.match(cell):
        cell = f"{date[1]}-{date[2]:0>2}-{date[3] or 1:0>2}{cell[date.end() :]}"
    time = datetime.datetime.fromisoformat(re.sub(r" ?UTC$", "Z", cell))
    kind = "a date with a time zone" if time.tzinfo else "a date with no time zone"
    return kind, time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
