"""Where to cut a run of rows into batches. Everything here is a list of batch sizes."""

import numpy as np

from textprep.batching.lengths import Ints
from textprep.batching.options import Options


def fill(widths: Ints, options: Options) -> Ints:
    """The sizes of the fullest batches that cover rows of these widths, which must not rise."""
    buckets = options.buckets
    may_mix_widths = buckets is None or (isinstance(buckets, str) and buckets == "sorted")
    run_ends = np.append(np.flatnonzero(np.diff(widths)) + 1, len(widths))
    starts, position = [], 0
    for run_end in run_ends.tolist():
        if position < run_end:
            # A batch's first row is its widest, so narrower rows may always top up a run's last batch.
            capacity = options.capacity(int(widths[position]))
            starts.append(np.arange(position, run_end, capacity))
            position = int(starts[-1][-1]) + capacity if may_mix_widths else run_end
    return np.diff(np.concatenate(starts), append=len(widths))


def split_for_replicas(sizes: Ints, options: Options) -> Ints:
    """Halve the largest batches until every replica gets as many, or nothing is left to halve."""
    for _ in range(-len(sizes) % options.replicas):
        largest = len(sizes) - 1 - int(sizes[::-1].argmax())
        if sizes[largest] < 2:
            break
        halves = deal(sizes[largest : largest + 1], parts=2, row_multiple=options.row_multiple)
        sizes = np.concatenate([sizes[:largest], halves, sizes[largest + 1 :]])
    return sizes


def deal(sizes: Ints, *, parts: int, row_multiple: int) -> Ints:
    """Cut each batch into near-equal parts, in whole multiples where every part can have one."""
    sizes = sizes[:, None]
    unit = np.where(sizes >= parts * row_multiple, row_multiple, 1)
    units, odd_rows = np.divmod(sizes, unit)
    shares = unit * (units // parts + (np.arange(parts) < units % parts))
    shares[:, -1:] += odd_rows
    return shares.ravel()
