"""Tools that allow several labels write a list even for one. Where none has two, they are classes."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa

from textprep.steps.columns import assign
from textprep.tasks.cells import label_cells, map_cells, only_label


def with_single_labels(
    frames: Iterator[pa.RecordBatch], label: str, kind: str | None, *, empty_may_be_unlabelled: bool
) -> Iterator[pa.RecordBatch]:
    """Turn lists of at most one label into plain labels: ['good'] becomes good, and [] no label.

    This is done only if the first labelled frame and the task's `kind` allow it.
    """
    first, unwraps = next(frames), None
    if kind == "multi-label" or not (_has_only_short_lists(label_cells(first, [label]))):
        yield from chain([first], frames)
        return
    for frame in chain([first], frames):
        cells = label_cells(frame, [label])
        if unwraps is None and cells.null_count < len(cells):
            unwraps = _has_only_short_lists(cells)
            if (
                unwraps
                and kind is None
                and "" in (names := set(map(only_label, cells.drop_null().unique().to_pylist())))
            ):
                unwraps = (
                    empty_may_be_unlabelled and len(names) != 2
                )  # Beside one label, [] is the other class.
        yield assign(frame, **{label: map_cells(cells, _unwrapped) if unwraps else cells})


def _has_only_short_lists(cells: pa.Array) -> bool:
    return all(only_label(cell.as_py()) is not None for cell in cells.drop_null().unique())


def _unwrapped(cell: str) -> str | None:
    name = only_label(cell)
    return cell if name is None else name or None
