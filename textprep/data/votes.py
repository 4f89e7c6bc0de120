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
    """Return the labels that over half of those who were asked chose, and whether all agreed."""
    chosen = Counter(label for vote in votes for label in dict.fromkeys(vote.chosen))
    asked = {label: sum(vote.asked in (None, label) for vote in votes) for label in chosen}
    return sorted(label for label in chosen if 2 * chosen[label] > asked[label]), chosen == Counter(asked)


def preview(frame: pa.RecordBatch, export: Export) -> pa.RecordBatch:
    """Return the frame with a plain column for each column that may be the label, to choose among."""
    rows = frame.to_pylist()
    for name in export.labels or [name for name in frame.schema.names if name not in export.bookkeeping]:
        votes = [[vote for vote in export.votes(row, name) if not vote.is_blank] for row in rows]
        if export.labels or any(votes):
            frame = assign(
                frame, **{name: pa.array([",".join(v[0].chosen) if v else None for v in votes], pa.string())}
            )
    return frame


def with_votes_counted(
    frames: Frames,
    export: Export,
    label: str,
    texts: Callable[[pa.RecordBatch], list[pa.Array]],
    kind: str | None,
) -> Frames:
    """Give every row, with its labels as a list. Of the rows of one task, only the first gets them.

    `kind` is the kind of task, if it is known. Otherwise the first frame shows whether it is multi-label.
    """
    first = next(frames)
    frames = chain([first], frames)
    separator = _separator(first, export, label) if kind in (None, "multi-label") else None

    def tasks(frame: pa.RecordBatch) -> Iterator[tuple[Any, list[Vote]]]:
        """Give each row's task and votes. Ids of two projects may be equal, so the text is part of a task."""
        for row, *text in zip(
            frame.to_pylist(), *(column.to_pylist() for column in texts(frame)), strict=True
        ):
            task = row.get(export.task)
            votes = export.votes(row, label)
            if separator:
                votes = [
                    Vote([part for cell in vote.chosen for part in cell.split(separator)]) for vote in votes
                ]
            yield None if task in (None, "") else (str(task), hash(tuple(text))), votes

    votes_of: defaultdict[Any, list[Vote]] = defaultdict(list)
    if export.task:
        stored = store(frames)  # A task's rows may lie anywhere.
        for key, votes in chain.from_iterable(map(tasks, stored.frames())):
            if key is not None:
                votes_of[key] += votes
        frames = stored.frames() if stored.count else iter([first])
    known_votes = chain(votes_of.values(), (votes for _, votes in tasks(first)))
    is_multi_label = kind == "multi-label" or (kind is None and any(map(_gives_several_labels, known_votes)))

    tallies = {outcome: Tally() for outcome in _OUTCOMES}
    for frame in frames:
        cells = []
        outcomes = []
        for key, own in tasks(frame):
            is_merged = key is not None and bool(own) and key not in votes_of
            votes = votes_of.pop(key, []) if own and key is not None else own
            outcome, chosen = ("merged", None) if is_merged else _decide(votes, is_multi_label)
            outcomes.append(outcome)
            cells.append(chosen)
        for outcome, tally in tallies.items():
            tally.add(frame, np.array(outcomes, str) == outcome)
        yield assign(frame, **{label: pa.array(cells, pa.list_(pa.string()))})
    for outcome, tally in tallies.items():
        tally.report(_OUTCOMES[outcome].format(tool=export.tool))


def _decide(votes: list[Vote], is_multi_label: bool) -> tuple[str, list[str] | None]:
    """Return the outcome of one task's votes, and its labels, or None if it is left out."""
    votes = [vote for vote in votes if is_multi_label or not vote.is_blank]
    if not votes:
        return "skipped", None
    chosen, is_agreed = majority(votes)
    if is_agreed:
        is_answer = chosen or is_multi_label or any(vote.asked is None for vote in votes)
        return ("agreed", chosen) if is_answer else ("rejected", None)
    most_chose_none = is_multi_label and 2 * sum(not vote.chosen for vote in votes) > len(votes)
    return ("outvoted", chosen) if chosen or most_chose_none else ("tied", None)


def _gives_several_labels(votes: list[Vote]) -> bool:
    return len(majority(votes)[0]) > 1 or any(len(vote.chosen) > 1 for vote in votes)


def _separator(frame: pa.RecordBatch, export: Export, label: str) -> str | None:
    """Return the tool's separator if it separates labels in this frame, or else None.

    It may also be part of a name, as in C#. It separates if a part occurs alone too.
    """
    if export.separator is None:
        return None
    cells = {cell for row in frame.to_pylist() for vote in export.votes(row, label) for cell in vote.chosen}
    joined = [cell.split(export.separator) for cell in cells if export.separator in cell]
    return export.separator if all(map(all, joined)) and any(cells & set(parts) for parts in joined) else None


_OUTCOMES = {
    "skipped": "skipped, cancelled or not labelled in {tool}",
    "rejected": "whose label was rejected in {tool}",
    "merged": "merged into an earlier row of the same task",
    "outvoted": "on which annotators disagree, kept with the labels that have over half of the votes",
    "tied": "on which annotators disagree, left out because no label has over half of the votes",
}
