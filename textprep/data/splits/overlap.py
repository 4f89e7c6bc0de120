"""Warn where scored rows are not new to the model, since their scores are then too high."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from textprep.data.inputs import Input, RowFilter, text_columns
from textprep.data.preprocessor import Preprocessor
from textprep.data.splits.history import History
from textprep.data.splits.keys import DUPLICATE_KEYS, KeyMaker, Matches, key_columns
from textprep.steps.columns import assign

logger = logging.getLogger(__name__)


def warn_of_overlap(
    scored: pa.RecordBatch, learnt: Iterable[pa.RecordBatch], *, name: str, advice: str, data: str
) -> None:
    """Warn of scored rows that repeat a learnt row, share a group with one, or are not newer than them all.

    `scored` and `learnt` hold key columns. `name` says which rows are scored, and `data` what the model
    learns from.
    """
    matches = Matches(scored).search(learnt)
    overlaps = {
        f"are also in {data}": matches.sharing(DUPLICATE_KEYS),
        f"are in a group that is also in {data}": matches.sharing(["group"]),
        f"are not newer than all of {data}": matches.not_newer(),
    }
    for problem, rows in overlaps.items():
        if rows.any():
            logger.warning(
                f"{rows.sum():,} of the {len(rows):,} {name} rows {problem}, so their scores will be too "
                f"high. {advice}"
            )


class KeyCollector:
    """Collects the keys of the labelled rows of a file, while something else reads the file."""

    def __init__(self, source: Input, preprocessor: Preprocessor | None) -> None:
        self._filter = RowFilter(source)
        self._preprocessor = preprocessor
        self._add_keys = KeyMaker(requires_times=False)
        self._parts: list[pa.RecordBatch] = []

    def add(self, frame: pa.RecordBatch) -> pa.RecordBatch:
        rows = self._filter(frame)
        if self._preprocessor:
            rows = assign(rows, input_ids=self._preprocessor(text_columns(rows)))
        self._parts.append(key_columns(self._add_keys(rows)))
        return frame

    def keys(self) -> pa.RecordBatch:
        return pa.concat_batches(self._parts)


def with_split_columns(source: Input, history: History) -> Input:
    """Read the group and time columns that the model's run was split by, where the input has them too."""
    theirs = history.split_by() if history else {}
    present = {role: column for role, column in theirs.items() if column in source.schema.names}
    return replace(source, split_by=present | source.split_by)


def checked_against(history: History, source: Input, preprocessor: Preprocessor | None, model: str) -> Input:
    """Return the same input. Once it has been read, it warns of the rows that `model` has learnt from."""
    if not history:
        return source
    collector = KeyCollector(with_split_columns(source, history), preprocessor)

    def frames() -> Iterator[pa.RecordBatch]:
        yield from map(collector.add, source.frames)
        warn_of_overlap(
            collector.keys(),
            history.learnt(),
            name="scored",
            advice="Score the model on rows that it has not seen.",
            data=f"the training data of {model}",
        )

    return replace(source, frames=frames())
