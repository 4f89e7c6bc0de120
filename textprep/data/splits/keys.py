"""The numbers by which rows are compared. Rows that share a key give away each other's label.

| Column      | Equal for                                                                   |
| `text_key`  | Texts that differ only in case or spacing                                   |
| `input_key` | Rows that the model sees as the same ids, after text steps and truncation   |
| `group`     | Rows with one value of --group-column                                       |
| `time`      | Not a key, but the value of --time-column as a number                       |
| `draw`      | Like `group`, or without groups like `text_key`, but it follows the seed    |

A run's folder stores all but `draw`, so how they are computed is part of that format.
"""

import datetime
import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.data.inputs import text_columns
from textprep.data.preprocessor import unpadded_ids
from textprep.errors import TextprepError
from textprep.frames.origin import place
from textprep.frames.tally import Tally
from textprep.steps.columns import assign

DUPLICATE_KEYS = ("text_key", "input_key")
KEY_COLUMNS = (*DUPLICATE_KEYS, "group", "time")

_HASHED_ROWS = 1024  # At one time, since hashing takes several numbers for each token.
_NUMBER = re.compile(r"[-+]?\d{1,30}(\.\d+)?([eE][-+]?\d\d?)?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?(?!\d)")


def text_keys(texts: Sequence[pa.Array], seed: int = 0) -> np.ndarray:
    """Hash each row's texts into 64 bits, ignoring case and spacing."""
    salt = seed.to_bytes(8, "little")
    rows = zip(*(column.to_pylist() for column in texts), strict=True)
    plain = ("\t".join(" ".join(text.casefold().split()) for text in row).encode() for row in rows)
    digests = (hashlib.blake2b(text, digest_size=8, salt=salt).digest() for text in plain)
    return np.frombuffer(b"".join(digests), "<u8")


def input_keys(frame: pa.RecordBatch) -> np.ndarray:
    """Hash each row's `input_ids` into 64 bits, as a sum of its ids times a number for each position."""
    keys = np.empty(len(frame), np.uint64)
    for start in range(0, len(frame), _HASHED_ROWS):
        ids = unpadded_ids(frame.slice(start, _HASHED_ROWS))
        positions = np.arange(len(ids.codes)) - np.repeat(ids.offsets[:-1], ids.lengths)
        factors = _scramble(np.arange(1, ids.lengths.max() + 1, dtype=np.uint64))
        sums = np.zeros(len(positions) + 1, np.uint64)
        np.cumsum((ids.codes + 1).astype(np.uint64) * factors[positions], out=sums[1:])
        keys[start : start + _HASHED_ROWS] = _scramble(np.diff(sums[ids.offsets]))
    return keys


def key_columns(frame: pa.RecordBatch, *others: str) -> pa.RecordBatch:
    """Select those of the key columns, and of the `others`, that a frame has."""
    return frame.select([name for name in (*KEY_COLUMNS, *others) if name in frame.schema.names])


def all_keys(frames: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    """Gather the key columns of a bounded set of rows, such as the dev rows."""
    no_keys = pa.record_batch({"input_key": pa.array([], pa.uint64())})
    return pa.concat_batches([key_columns(frame) for frame in frames] or [no_keys])


class KeyMaker:
    """Adds the key columns to frames from `Input.rows`. Only with `input_ids` is there an input key."""

    def __init__(self, seed: int = 0, *, requires_times: bool = True) -> None:
        """Set the seed of the draws, and whether every time must be readable.

        Without `requires_times`, a time that cannot be read becomes NaN, which is never compared.
        """
        self._seed = seed
        self._requires_times = requires_times
        self._ungrouped = Tally()
        self._first_time: tuple[str, str] | None = None  # Its kind and its place.

    def __call__(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        keys, draws = self._keys_and_draws(text_columns(rows))
        if "group" in rows.schema.names:
            cells = pc.utf8_trim_whitespace(rows["group"]).fill_null("").dictionary_encode()
            codes = cells.indices.to_numpy()
            is_empty = np.asarray(pc.equal(cells.dictionary, ""))[codes]
            self._ungrouped.add(rows, is_empty)
            groups, group_draws = self._keys_and_draws([cells.dictionary])
            rows = assign(rows, group=np.where(is_empty, ~keys, groups[codes]))
            draws = np.where(is_empty, ~draws, group_draws[codes])
        if "time" in rows.schema.names:
            cells = rows["time"].fill_null("").dictionary_encode()
            codes = cells.indices.to_numpy()
            first_rows = np.unique(codes, return_index=True)[1]
            found = zip(cells.dictionary.to_pylist(), first_rows, strict=True)
            times = np.array([self._time(cell.strip(), partial(place, rows, row)) for cell, row in found])
            rows = assign(rows, time=times[codes])
        if "input_ids" in rows.schema.names:
            rows = assign(rows, input_key=input_keys(rows))
        return assign(rows, text_key=keys, draw=draws)

    def report(self) -> None:
        self._ungrouped.report("with an empty --group-column, each taken as a group of its own")

    def _keys_and_draws(self, texts: Sequence[pa.Array]) -> tuple[np.ndarray, np.ndarray]:
        keys = text_keys(texts)
        return keys, text_keys(texts, self._seed) if self._seed else keys

    def _time(self, cell: str, where: Callable[[], str]) -> float:
        try:
            kind, time = _parse_time(cell)
        except ValueError:
            if not self._requires_times:
                return np.nan
            problem = f"the time {cell!r:.40} is ambiguous or not valid" if cell else "the time is empty"
            raise TextprepError(
                f"{where()}: {problem}. Give every row of --time-column an ISO date (2024-03-01 or "
                "2024-03-01 14:30) or a number."
            ) from None
        self._first_time = self._first_time or (kind, where())
        if kind != self._first_time[0] and self._requires_times:
            raise TextprepError(
                f"{where()}: the time {cell!r:.40} is {kind}, but {self._first_time[1]} has "
                f"{self._first_time[0]}. Write all times in the same form."
            )
        return time


class Matches:
    """For a bounded set of rows, counts how many rows of a stream share each of their keys."""

    def __init__(self, rows: pa.RecordBatch) -> None:
        self._rows = rows
        names = [name for name in (*DUPLICATE_KEYS, "group") if name in rows.schema.names]
        self._distinct = {name: np.unique(rows[name].to_numpy(), return_inverse=True) for name in names}
        self._counts = {name: np.zeros(len(keys), np.int64) for name, (keys, _) in self._distinct.items()}
        self._latest_time = -np.inf

    def search(self, frames: Iterable[pa.RecordBatch]) -> Self:
        for frame in filter(len, frames):
            for name in self._distinct.keys() & frame.schema.names:
                places, is_found = find_in(self._distinct[name][0], frame[name].to_numpy())
                np.add.at(self._counts[name], places[is_found], 1)
            if "time" in frame.schema.names:
                self._latest_time = np.fmax.reduce(frame["time"].to_numpy(), initial=self._latest_time)
        return self

    def sharing(self, names: Iterable[str], *, besides_own: bool = False) -> np.ndarray:
        """Mark the rows that share one of these keys. `besides_own` is for a stream that holds these rows."""
        marked = np.zeros(len(self._rows), bool)
        for name in self._distinct.keys() & set(names):
            codes = self._distinct[name][1]
            marked |= self._counts[name][codes] > (np.bincount(codes)[codes] if besides_own else 0)
        return marked

    def not_newer(self) -> np.ndarray:
        """Mark the rows that are no newer than the stream's newest."""
        if "time" not in self._rows.schema.names:
            return np.zeros(len(self._rows), bool)
        return self._rows["time"].to_numpy() <= self._latest_time


def find_in(sorted_values: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the place of each wanted value, and whether it is there at all."""
    if not len(sorted_values):
        return np.zeros(len(wanted), np.int64), np.zeros(len(wanted), bool)
    places = np.searchsorted(sorted_values, wanted).clip(max=len(sorted_values) - 1)
    return places, sorted_values[places] == wanted


def has_value(column: str, values: np.ndarray) -> Callable[[pa.RecordBatch], np.ndarray]:
    """Make a function that marks the rows of a frame that have one of these values."""
    distinct = np.unique(values)
    return lambda frame: find_in(distinct, frame[column].to_numpy())[1]


def linked_sets(rows: pa.RecordBatch, names: Iterable[str]) -> np.ndarray:
    """Number the sets of rows that these keys link, directly or through other rows, in order of first row."""
    from scipy.sparse import coo_array, csgraph  # Slow to import.

    numbers = np.arange(len(rows))
    links = [numbers]
    for name in set(names) & set(rows.schema.names):
        _, first_rows, codes = np.unique(rows[name].to_numpy(), return_index=True, return_inverse=True)
        links.append(first_rows[codes])
    edges = np.tile(numbers, len(links)), np.concatenate(links)
    graph = coo_array((np.ones(len(edges[0]), bool), edges), (len(rows), len(rows)))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)


def in_marked_set(sets: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
    """Spread a mark from each row to all the rows of its set."""
    return np.isin(sets, sets[is_marked])


def _scramble(numbers: np.ndarray) -> np.ndarray:
    """Mix the bits of each number with SplitMix64's output function."""
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))


def _parse_time(cell: str) -> tuple[str, float]:
    """Return a time's kind and its value, which for a date is in seconds. Only one kind can be compared."""
    if _NUMBER.fullmatch(cell):
        return "a number", float(cell)
    if date := _YEAR_FIRST.match(cell):
        cell = f"{date[1]}-{date[2]:0>2}-{date[3] or 1:0>2}{cell[date.end() :]}"
    time = datetime.datetime.fromisoformat(re.sub(r" ?UTC$", "Z", cell))
    kind = "a date with a time zone" if time.tzinfo else "a date with no time zone"
    return kind, time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
