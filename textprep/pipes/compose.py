"""The stages that divide one stream of rows in two, and that mix several into one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from numbers import Real

import pyarrow as pa
from torch.utils.data import IterDataPipe

from textprep.base.conversion import with_plain_types
from textprep.batching.mixing import frames_in, mixed, shares_of
from textprep.batching.passes import Pass
from textprep.batching.splitting import is_held_out
from textprep.batching.streams import as_frame
from textprep.errors import TextprepError
from textprep.pipes.batch import BatchFrames
from textprep.pipes.checks import nearest, stages
from textprep.pipes.source import FrameSource
from textprep.pipes.stage import Stage, frames_of
from textprep.steps.lists import check_count


def split_rows(
    source: IterDataPipe, share: float, by: str | Sequence[str] = "text", seed: int = 0
) -> tuple[IterDataPipe, IterDataPipe]:
    """The stage `.split_rows()`, which divides the rows in two by a hash of some columns.

    Rows with the same values there are on the same side, however the rows are ordered or framed.

    Args:
        source: The stage before this one. Leave it out when you call this stage as a method.
        share: The share of the values that is held out, between 0 and 1.
        by: The column, or columns, whose values decide a row's side.
        seed: The number that decides which values are held out.

    Returns:
        Two stages: one with the rows that stay, and one with the rows that are held out.
    """
    if not (isinstance(share, Real) and 0 < share < 1):
        raise TextprepError(f"split_rows needs a share between 0 and 1, such as 0.1, not {share!r}.")
    check_count("seed", seed, minimum=0)
    columns = [by] if isinstance(by, str) else sorted(set(by))
    if not columns:
        raise TextprepError("split_rows needs at least one column in `by`.")
    _refuse_batches("split_rows", source)
    side = partial(SplitSide, source, float(share), columns, seed)
    return side(held_out=False), side(held_out=True)


IterDataPipe.register_function("split_rows", split_rows)


class SplitSide(Stage):
    def __init__(
        self, source: IterDataPipe, share: float, by: list[str], seed: int, *, held_out: bool
    ) -> None:
        self.source, self._share, self._by, self._seed, self._held_out = source, share, by, seed, held_out
        # With the same hash, a second split would find no row to hold out among those that the first left.
        repeats = sum(
            isinstance(stage, SplitSide) and (stage._by, stage._seed) == (by, seed)
            for stage in stages(source)
        )
        self._salt = f"{seed} {repeats}"
        self.settings = f"split_rows {share} {by} {seed} {held_out}"

    def frames(self, at: Pass) -> Iterator[pa.RecordBatch]:
        for frame in map(with_plain_types, map(as_frame, frames_of(self.source, at))):
            yield frame.filter(is_held_out(frame, self._by, self._share, self._salt) == self._held_out)


def mix(
    sources: Sequence[IterDataPipe],
    weights: Sequence[float] | None = None,
    rows: int | None = None,
    seed: int = 0,
) -> IterDataPipe:
    """Draw rows from several graphs by weight, in the same proportions all through the epoch.

    A source that runs out starts again, so its rows come equally often, give or take one.

    Args:
        sources: The graphs, before `batch_frames`. They need the same columns.
        weights: Each source's share of the rows, in any scale. `None` gives the sources equal shares.
        rows: The number of rows in an epoch. A source with more rows than its share then gives a new random
            sample in each epoch. `None` ends the epoch as soon as every source has given all its rows.
        seed: The number that, with the epoch, decides the order and the samples.

    Returns:
        A stage that yields frames of the mixed rows. With `rows`, `len` gives the number of those frames.
    """
    is_list = isinstance(sources, Sequence) and all(isinstance(source, IterDataPipe) for source in sources)
    if not (is_list and sources):
        raise TextprepError(
            'mix needs a list of graphs, such as [FrameSource("a.csv"), FrameSource("b.csv")].'
        )
    weights = [1] * len(sources) if weights is None else list(weights)
    are_numbers = all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in weights)
    if len(weights) != len(sources) or not are_numbers or not any(weights):
        raise TextprepError(
            f"mix needs a weight of at least 0 for each of its {len(sources)} sources, and one above 0, not "
            f"{weights!r:.80}."
        )
    if rows is not None:
        check_count("rows", rows, minimum=1)
    check_count("seed", seed, minimum=0)
    for source in sources:
        _refuse_batches("mix", source)
    return Mix(sources, weights, rows and int(rows), seed)


class Mix(Stage):
    uses_epoch = reorders = rows_vary = True

    def __init__(
        self, sources: Sequence[IterDataPipe], weights: Sequence[float], rows: int | None, seed: int
    ) -> None:
        self.sources, self._shares, self._rows, self._seed = (
            list(sources),
            shares_of(weights, rows),
            rows,
            seed,
        )
        self.settings = f"mix {[str(share) for share in self._shares]} {rows} {seed}"
        for source in nearest(self, FrameSource):
            source.open(shuffled=rows is not None)

    def frames(self, at: Pass) -> Iterator[pa.RecordBatch]:
        seed = (*(at.seed or ()), self._seed, at.epoch, *at.branch)
        # In the input's order, an epoch of `rows` would never reach the end of a large source.
        shuffles = at.seed is not None or self._rows is not None

        def lap_of(number: int, lap: int) -> Iterator[pa.RecordBatch]:
            order = (*seed, number, lap, 2**32 - 1) if shuffles else None
            inner = replace(at, seed=order, first=0, branch=(*at.branch, number, lap))
            return frames_of(self.sources[number], inner)

        laps = [partial(lap_of, number) for number in range(len(self.sources))]
        return islice(mixed(laps, self._shares, self._rows, seed), at.first, None)

    def __len__(self) -> int:
        if self._rows is None:
            raise TypeError(
                "A mix without `rows` has no length, since it ends only when its sources have run out. Give "
                "it `rows`, or add batch_frames, which counts its batches."
            )
        return frames_in(self._rows)


def _refuse_batches(name: str, source: IterDataPipe) -> None:
    if nearest(source, BatchFrames):
        raise TextprepError(
            f"{name} would change batches that are planned already. Put it before batch_frames."
        )
