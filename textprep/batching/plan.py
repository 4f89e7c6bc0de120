"""Decide which rows share a batch, from their lengths alone."""

import logging
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from textprep.batching.cuts import fill, split_evenly, split_for_replicas, trim_padding
from textprep.batching.lengths import Ints, Lengths, read_columns, too_long
from textprep.batching.options import Buckets, Budget, MaxLength, Options, Seed
from textprep.batching.widths import padded_widths
from textprep.errors import TextprepError

logger = logging.getLogger(__name__)

Shape = tuple[int, tuple[int, ...]]


class BatchPlan(list[Ints]):
    """One array of row indices for each batch. It serves as a torch `batch_sampler`."""

    shapes: list[Shape]
    """For each batch, what to pad it to: `(rows, (width of each column, ...))`."""
    dropped: Ints
    """The rows that `max_length` left out."""

    def __init__(self, batches: Iterable[Ints], *, shapes: list[Shape], dropped: Ints) -> None:
        super().__init__(batches)
        self.shapes = shapes
        self.dropped = dropped

    def restore_order(self, values: Any) -> Any:
        """Put results that are in the plan's order back in input order.

        Args:
            values: One result for each planned row, as a list, a NumPy array, a tensor or Arrow data. Dropped
                rows have no result.

        Returns:
            The same kind of collection, in input order.
        """
        rows = np.concatenate(self) if self else np.empty(0, dtype=np.int64)
        if len(values) != len(rows):
            raise TextprepError(
                f"The plan has {len(rows)} rows, but there are {len(values)} results. Concatenate the "
                "results of all batches, and leave out the results of padding rows."
            )
        positions = np.argsort(rows)
        if isinstance(values, list | tuple):
            return [values[position] for position in positions.tolist()]
        if type(values).__module__.startswith(("pyarrow", "pandas")):
            return values.take(positions)
        return values[positions]


def plan_batches(
    lengths: Lengths,
    *,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    replicas: int = 1,
    seed: Seed = None,
    buckets: Buckets = None,
    max_length: MaxLength = None,
    row_multiple: int = 1,
    static: bool = False,
    budget: Budget = "device",
) -> BatchPlan:
    """Group rows into batches, given only their lengths.

    Every row is in exactly one batch, unless `max_length` drops it. Give `batch_size`, `max_tokens` or both.

    Args:
        lengths: The number of tokens in each row: one column, a mapping of named columns, or an array of rows
            × columns.
        batch_size: The most rows in a batch.
        max_tokens: The most tokens in a batch, counted as rows × padded width, in each column.
        replicas: The number of processes (ranks) that share the batches. Each gets equally many: rank `r`
            takes `plan[r::replicas]`.
        seed: An integer, or a sequence such as `(seed, epoch)`, that shuffles the rows and the batches.
            `None` shuffles nothing, and batches that are grouped by length then come longest first.
        buckets: How to group rows of similar length. `"sorted"`, the default with `max_tokens`, batches
            neighbours in order of length. The other choices pad each row to a bucket's boundary:
            `"geometric"` for boundaries about 10% apart, a number such as 8 for its multiples, or a rising
            list of widths.
        max_length: Drop rows that are longer than this, with a warning. Give one limit, or a mapping from
            column to limit.
        row_multiple: Round a full batch's number of rows down to a multiple of this, such as 8.
        static: Whether to give every batch the same padded shape.
        budget: Whether `batch_size` and `max_tokens` limit the batch of each `"device"`, or the `"global"`
            batch of all ranks together.

    Returns:
        A list with an array of row indices for each batch, which works as a torch `batch_sampler`. Its
        `shapes` say what to pad each batch to, `dropped` lists the rows that `max_length` left out, and
        `restore_order(values)` puts results back in input order.
    """
    options = Options(
        batch_size=batch_size,
        max_tokens=max_tokens,
        replicas=replicas,
        seed=seed,
        buckets=buckets,
        max_length=max_length,
        row_multiple=row_multiple,
        static=static,
        budget=budget,
    )
    columns = read_columns(lengths)
    over = too_long(columns, max_length)
    rows, dropped = np.flatnonzero(~over), np.flatnonzero(over)
    if len(dropped):
        logger.warning(
            f"Dropped {len(dropped)} of {len(over)} rows for being longer than max_length={max_length}. "
            f"The first is row {dropped[0] + 1}."
        )
    if len(rows) == 0:
        return BatchPlan([], shapes=[], dropped=dropped)

    widths = padded_widths(columns, rows, options)
    order, sizes = _arrange(widths, options)
    edges = np.append(0, sizes.cumsum())
    rows = rows[order]
    return BatchPlan(
        (rows[start:end] for start, end in pairwise(edges.tolist())),
        shapes=_static_shapes(widths, sizes, options) if static else _shapes(widths[:, order], edges),
        dropped=dropped,
    )


def _arrange(widths: Ints, options: Options) -> tuple[Ints, Ints]:
    """Return the rows in the plan's order, and the sizes of the batches that they are cut into."""
    random = None if options.seed is None else np.random.default_rng(options.seed)
    order = np.arange(widths.shape[1]) if random is None else random.permutation(widths.shape[1])
    widest = widths.max(axis=0)
    if options.groups_by_length:
        # The widest column decides how many rows fit. Sorting ties by the others keeps those narrow too.
        keys = np.vstack([widths, widest]) if len(widths) > 1 else widths
        order = order[_falling_order(keys[:, order])]
        widest = widest[order]
        sizes = fill(widest, options)
        if options.max_tokens is not None:
            sizes = trim_padding(
                sizes, widest, max_tokens=options.max_tokens, row_multiple=options.row_multiple
            )
    else:
        sizes = fill(np.full_like(widest, widest.max()), options)

    if options.budget == "device":
        sizes = split_for_replicas(sizes, options)
    if options.groups_by_length and random is not None:
        order, sizes = _shuffle_batches(order, sizes, random)
    if options.budget == "global":
        sizes = split_evenly(sizes, parts=options.replicas, row_multiple=options.row_multiple)
    return order, np.pad(sizes, (0, -len(sizes) % options.replicas))


def _falling_order(keys: Ints) -> Ints:
    """Return the stable order that sorts the rows by falling keys, with the last key deciding first.

    The keys are narrowed, since NumPy sorts 16-bit keys in linear time.
    """
    top = keys.max()
    return np.lexsort((top - keys).astype(np.min_scalar_type(top)))


def _shuffle_batches(order: Ints, sizes: Ints, random: np.random.Generator) -> tuple[Ints, Ints]:
    batches = random.permutation(len(sizes))
    old_ends, new_sizes = sizes.cumsum()[batches], sizes[batches]
    shifts = np.repeat(old_ends - new_sizes.cumsum(), new_sizes)
    return order[np.arange(len(order)) + shifts], new_sizes


def _shapes(widths: Ints, edges: Ints) -> list[Shape]:
    sizes = np.diff(edges)
    batch_widths = np.zeros((len(widths), len(sizes)), dtype=np.int64)
    batch_widths[:, sizes > 0] = np.maximum.reduceat(widths, edges[:-1][sizes > 0], axis=1)
    return list(zip(sizes.tolist(), zip(*batch_widths.tolist(), strict=True), strict=True))


def _static_shapes(widths: Ints, sizes: Ints, options: Options) -> list[Shape]:
    rows = options.capacity(int(widths.max()))
    if options.budget == "global":
        parts = split_evenly(np.array([rows]), parts=options.replicas, row_multiple=options.row_multiple)
        rows = int(parts.max())
    return [(rows, tuple(widths[:, 0].tolist()))] * len(sizes)
