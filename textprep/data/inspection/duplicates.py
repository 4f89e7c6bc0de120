"""Find repeated texts and conflicting labels exactly, in bounded memory."""

import heapq
import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.data.inputs import text_columns
from textprep.frames.blocks import Blocks
from textprep.frames.options import FRAME_ROWS
from textprep.frames.origin import place

NO_ANSWER = -np.inf
PARTITION_ROWS = 250_000
_EXAMPLES, _LABELS_SHOWN, _PLACES_SHOWN = 5, 5, 3
_RECORD = np.dtype([("key", "u8"), ("answer", "f8"), ("rows", "i8")])

# A number for each row, equal where the labels mean the same, and NO_ANSWER where there is none.
Answers = Callable[[pa.RecordBatch], np.ndarray]


@dataclass
class _Groups:
    """Groups of rows that share a text."""

    texts: int = 0
    rows: int = 0
    largest: list[tuple[int, int]] = field(default_factory=list)  # Rows and key.

    def add(self, keys: np.ndarray, sizes: np.ndarray) -> None:
        self.texts += len(keys)
        self.rows += int(sizes.sum())
        top = np.lexsort((keys, sizes))[-_EXAMPLES:]
        candidates = zip(sizes[top].tolist(), keys[top].tolist(), strict=True)
        self.largest = heapq.nlargest(_EXAMPLES, [*self.largest, *candidates])


def find_duplicates(rows: Blocks, count: int, answers: Answers) -> dict[str, Any]:
    """Count the texts that are repeated and those whose labels conflict, and give examples of each.

    `rows` are `count` rows of `key`, `label`, their origin, `text` and perhaps `pair`.
    """
    repeated, conflicting = _Groups(), _Groups()
    for records in _partitions((_records(frame, answers) for frame in rows.frames()), count):
        keys, starts = np.unique(records["key"], return_index=True)
        sizes = np.add.reduceat(records["rows"], starts)
        labels = np.add.reduceat(records["answer"] != NO_ANSWER, starts, dtype=np.int64)
        repeated.add(keys[sizes > 1], sizes[sizes > 1])
        conflicting.add(keys[labels > 1], sizes[labels > 1])

    examples = _examples(rows, {key: size for size, key in repeated.largest + conflicting.largest}, answers)
    return {
        name: {"texts": one.texts, "rows": one.rows, "examples": [examples[key] for _, key in one.largest]}
        for name, one in (("duplicates", repeated), ("conflicts", conflicting))
    }


def _records(frame: pa.RecordBatch, answers: Answers) -> np.ndarray:
    records = np.ones(len(frame), _RECORD)
    records["key"], records["answer"] = frame["key"].to_numpy(), answers(frame)
    # Merged at once, or a text that fills the file would fill one partition.
    return _merged(records)


def _merged(records: np.ndarray) -> np.ndarray:
    """Sort the records, and merge those that have the same key and answer."""
    records = records[np.lexsort((records["answer"], records["key"]))]
    keys, answers, is_first = records["key"], records["answer"], np.ones(len(records), bool)
    is_first[1:] = (keys[1:] != keys[:-1]) | (answers[1:] != answers[:-1])
    merged = records[is_first]
    merged["rows"] = np.add.reduceat(records["rows"], np.flatnonzero(is_first))
    return merged


def _partitions(parts: Iterator[np.ndarray], count: int) -> Iterator[np.ndarray]:
    """Yield the merged records in partitions that memory can hold. Equal keys share a partition."""
    partitions = math.ceil(count / PARTITION_ROWS)
    with tempfile.TemporaryDirectory(prefix="textprep-") as folder:
        # Several frames at a time, so that the many files of a large input are not opened for each.
        while group := list(islice(parts, math.ceil(PARTITION_ROWS / FRAME_ROWS))):
            records = np.concatenate(group)
            partition_of = records["key"] % np.uint64(partitions)
            order = np.argsort(partition_of)
            numbers, starts = np.unique(partition_of[order], return_index=True)
            for number, part in zip(numbers, np.split(records[order], starts[1:]), strict=True):
                with Path(folder, str(number)).open("ab") as file:
                    file.write(part.tobytes())
        for path in Path(folder).iterdir():
            yield _merged(np.fromfile(path, _RECORD))


def _examples(rows: Blocks, sizes: dict[int, int], answers: Answers) -> dict[int, dict[str, Any]]:
    texts: dict[int, list[str]] = {}
    labels: dict[int, dict[float, dict[str, Any]]] = {key: {} for key in sizes}
    for frame in rows.frames() if sizes else []:
        frame = frame.filter(np.isin(frame["key"].to_numpy(), np.array(list(sizes), np.uint64)))
        for row, (key, answer) in enumerate(zip(frame["key"].to_pylist(), answers(frame), strict=True)):
            if key not in texts:
                texts[key] = [column[row].as_py() for column in text_columns(frame)]
            if answer not in labels[key] and len(labels[key]) < _LABELS_SHOWN:
                label = None if answer == NO_ANSWER else frame["label"][row].as_py()
                labels[key][answer] = {"label": label, "rows": 0, "places": []}
            if entry := labels[key].get(answer):
                entry["rows"] += 1
                if len(entry["places"]) < _PLACES_SHOWN:
                    entry["places"].append(place(frame, row))
    return {
        key: {"texts": texts[key], "rows": sizes[key], "labels": list(labels[key].values())} for key in sizes
    }
