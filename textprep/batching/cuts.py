"""Where to cut a run of rows into batches. Everything here is a list of batch sizes."""

import numpy as np

from textprep.batching.lengths import Ints
from textprep.batching.options import Options

PADDING_TARGET = 0.05
# The share of the token budget that a cut must save to be worth one more step.
WORTHWHILE_SAVING = 0.02


def fill(widths: Ints, options: Options) -> Ints:
    """Return the sizes of the fullest batches that cover rows of these widths, which must not rise."""
    run_ends = np.append(np.flatnonzero(np.diff(widths)) + 1, len(widths))
    starts, position = [], 0
    for run_end in run_ends.tolist():
        if position < run_end:
            # A batch's first row is its widest, so narrower rows can fill a run's last batch.
            capacity = options.capacity(int(widths[position]))
            starts.append(np.arange(position, run_end, capacity))
            position = run_end if options.has_boundaries else int(starts[-1][-1]) + capacity
    return np.diff(np.concatenate(starts), append=len(widths))


def trim_padding(sizes: Ints, widths: Ints, *, max_tokens: int, row_multiple: int) -> Ints:
    """Cut the most wasteful batches in two: the few longest rows differ too much to fill a large one."""
    while True:
        ends = sizes.cumsum()
        starts = ends - sizes
        if widths.sum() >= (1 - PADDING_TARGET) * (widths[starts] @ sizes):
            return sizes
        row_starts, rows = np.repeat(starts, sizes), np.arange(len(widths))
        savings = (widths[row_starts] - widths) * (np.repeat(ends, sizes) - rows)
        savings[(rows - row_starts) % row_multiple > 0] = 0
        if savings.max() < WORTHWHILE_SAVING * max_tokens:
            return sizes
        sizes = np.diff(np.union1d(ends, [savings.argmax()]), prepend=0)


def split_for_replicas(sizes: Ints, options: Options) -> Ints:
    """Halve the largest batches until every replica gets as many, or nothing is left to halve."""
    for _ in range(-len(sizes) % options.replicas):
        largest = len(sizes) - 1 - int(sizes[::-1].argmax())
        if sizes[largest] < 2:
            break
        halves = split_evenly(sizes[largest : largest + 1], parts=2, row_multiple=options.row_multiple)
        sizes = np.concatenate([sizes[:largest], halves, sizes[largest + 1 :]])
    return sizes


def split_evenly(sizes: Ints, *, parts: int, row_multiple: int) -> Ints:
    """Cut each batch into near-equal parts, in whole multiples where every part can have one."""
    sizes = sizes[:, None]
    unit = np.where(sizes >= parts * row_multiple, row_multiple, 1)
    units, odd_rows = np.divmod(sizes, unit)
    shares = unit * (units // parts + (np.arange(parts) < units % parts))
    shares[:, -1:] += odd_rows
    return shares.ravel()
