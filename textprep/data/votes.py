"""One answer for each text of an export, however many annotators gave theirs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.frames.blocks import store
from textprep.frames.columns.exports import Export, Vote
from textprep.frames.tally import Tally
from textprep.steps.columns import assign

Frames = Iterator[pa.RecordBatch]


def majority(votes: list[Vote]) -> tuple[list[str], bool]:
    """The labels that over half of those who were asked chose, and whether all agreed."""
    chosen = Counter(label for vote in votes for label in dict.fromkeys(vote.chosen))
    asked = {label: sum(vote.asked in (None, label) for vote in votes) for label in chosen}
    return sorted(label for label in chosen if 2 * chosen[label] > asked[label]), chosen == Counter(asked)


def preview(frame: pa.RecordBatch, export: Export) -> pa.RecordBatch:
    """The frame with a plain column for each that may be the label, to choose among."""
    rows = frame.to_pylist()
    for name in export.labels or [name for name in frame.schema.names if name not in export.bookkeeping]:
        votes = [export.votes(row, name) for row in rows]
        if export.labels or any(votes):
            frame = assign(
                frame, **{name: pa.array([",".join(v[0].chosen) if v else None for v in votes], pa.string())}
            )
    return frame


def with_votes_counted(
    frames: Frames, export: Export, label: str, texts: Callable[[pa.RecordBatch], list[pa.Array]]
) -> Frames:
    """Every row, with its labels as a list. Of the rows of one task, only the first gets them."""

    def tasks(frame: pa.RecordBatch) -> Iterator[tuple[Any, list[Vote]]]:
        """Ids of two projects may be equal, so the text is part of a task's key."""
        for row, *text in zip(
            frame.to_pylist(), *(column.to_pylist() for column in texts(frame)), strict=True
        ):
            task = row.get(export.task)
            yield None if task in (None, "") else (str(task), hash(tuple(text))), export.votes(row, label)

    votes_of: defaultdict[Any, list[Vote]] = defaultdict(list)
    if export.task:
        first = next(frames)
        stored = store(chain([first], frames))  # A task's rows may lie anywhere.
        for key, votes in chain.from_iterable(map(tasks, stored.frames())):
            if key is not None:
                votes_of[key] += votes
        frames = stored.frames() if stored.count else iter([first])

    tallies = {outcome: Tally() for outcome in _OUTCOMES}
    for frame in frames:
        cells, outcomes = [], []
        for key, own in tasks(frame):
            votes = votes_of.pop(key, []) if own and key is not None else own
            chosen, is_agreed = majority(votes)
            if not votes:
                outcome = "merged" if own else "skipped"
            elif not is_agreed:
                outcome = "outvoted" if chosen else "tied"
            else:
                outcome = "agreed" if chosen or any(vote.asked is None for vote in votes) else "rejected"
            outcomes.append(outcome)
            cells.append(chosen if outcome in ("agreed", "outvoted") else None)
        for outcome, tally in tallies.items():
            tally.add(frame, np.array(outcomes, str) == outcome)
        yield assign(frame, **{label: pa.array(cells, pa.list_(pa.string()))})
    for outcome, tally in tallies.items():
        tally.report(_OUTCOMES[outcome].format(tool=export.tool))


_OUTCOMES = {
    "skipped": "skipped, cancelled or not labelled in {tool}",
    "rejected": "whose label was rejected in {tool}",
    "merged": "merged into an earlier row of the same task",
    "outvoted": "on which annotators disagree, given the labels that over half of them chose",
    "tied": "on which annotators disagree, with no label that over half of them chose",
}
