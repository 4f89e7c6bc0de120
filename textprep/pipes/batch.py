"""The stage that turns large frames into this rank's batches, and the controls for its order."""

import copy
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any, Self, Unpack

import pyarrow as pa
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset, IterDataPipe, functional_datapipe, get_worker_info
from torch.utils.data.datapipes.iter import Mapper

from textprep.batching.determinism import RandomRowsError, check_same_rows, first_frames
from textprep.batching.options import Options, PlanKeywords
from textprep.batching.shared_cursor import SharedCursor
from textprep.batching.windows import WINDOW_ROWS, Batching, Cursor, Step
from textprep.errors import TextprepError
from textprep.pipes import checks
from textprep.pipes.source import CacheFrames, FrameSource, independent_copy

logger = logging.getLogger(__name__)

_RANDOM_STEP = (
    "a step before batch_frames gives different rows or lengths each time. Put .cache_frames() after that "
    "step, or move the step after batch_frames."
)


@functional_datapipe("batch_frames")
class BatchFrames(IterDataPipe):
    """The stage `.batch_frames()`, which shuffles rows, batches them and divides them among ranks.

    It yields Arrow record batches. Every row is in exactly one batch, unless `max_length` drops it. Give
    `batch_size`, `max_tokens` or both. A DataLoader's workers share the batches without changing them.

    Args:
        source: The stage before this one. Leave it out when you call this stage as a method.
        batch_size: The most rows in a batch.
        shuffle: Whether to shuffle the rows. Call `set_epoch` before each pass to get a new order.
        seed: The number that, with the epoch, decides the shuffled order.
        by: The list column, or columns, whose lengths count.
        window: How many rows are held in memory and planned at once. A window also ends at 512 MiB.
        rank: This process's number, counted from 0. Give both `rank` and `replicas`, or neither. By default
            both come from `torch.distributed`, so start the process group first.
        replicas: The number of processes (ranks) that share the batches.
        max_tokens: The most tokens in a batch, counted as rows × padded width, in each column.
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
    """

    def __init__(
        self,
        source: IterDataPipe,
        batch_size: int | None = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        by: str | Sequence[str] = "input_ids",
        window: int = WINDOW_ROWS,
        rank: int | None = None,
        replicas: int | None = None,
        **options: Unpack[PlanKeywords],
    ) -> None:
        if rank is None and replicas not in (None, 1):
            raise TextprepError(f"With replicas={replicas}, give this process's rank too, or leave out both.")
        self._rank_is_set = rank is not None or replicas is not None
        if not self._rank_is_set and _world_size() > 1:
            rank, replicas, self._rank_is_set = dist.get_rank(), dist.get_world_size(), True
        self.source, self.rank, replicas = source, rank or 0, replicas or 1
        if not 0 <= self.rank < replicas:
            raise TextprepError(f"rank must be from 0 to {replicas - 1} for {replicas} replicas, not {rank}.")
        self.batching = Batching(
            Options(batch_size=batch_size, seed=seed, replicas=replicas, **options),
            columns=(by,) if isinstance(by, str) else tuple(by),
            seed=seed if shuffle else None,
            window_rows=window,
        )
        self.start = Cursor()
        self.first_worker_step = 0
        self.shared_start = SharedCursor()
        self.last_start: Cursor | None = None  # Of the latest pass, if there was one since `seek`.
        self._warns_of_repeats = shuffle
        self._counted: tuple[Cursor, Batching, int] | None = None
        self._is_random = False
        for frame_source in checks.nearest(source, FrameSource):
            frame_source.open(shuffled=shuffle)
        self._check_caches()

    @contextmanager
    def adjusted(self, *, rank: int, replicas: int, times: int = 1) -> Iterator[Self]:
        """Temporarily serve another rank or larger batches, in a `with` block.

        Args:
            rank: The rank to serve.
            replicas: The number of ranks.
            times: The factor by which `batch_size` and `max_tokens` grow.
        """
        before = self.rank, self._rank_is_set, self.batching, self.start, self.first_worker_step
        warned = self._warns_of_repeats
        options = self.batching.options
        larger = replace(
            options,
            replicas=replicas,
            batch_size=options.batch_size and options.batch_size * times,
            max_tokens=options.max_tokens and options.max_tokens * times,
        )
        self.rank, self._rank_is_set, self.batching = rank, True, replace(self.batching, options=larger)
        self._warns_of_repeats = False  # A run sets its own epochs, and may repeat the dev order.
        seek(self, Cursor())
        try:
            self._check_caches()
            yield self
        finally:
            self.rank, self._rank_is_set, self.batching, self.start, self.first_worker_step = before
            self._warns_of_repeats, self.last_start = warned, None

    def steps(self, start: Cursor, *, report: bool = False) -> Iterator[Step]:
        """Yield the planned steps from a position to the end of its epoch.

        Args:
            start: The position to start from.
            report: Whether to warn of rows that `max_length` drops.
        """
        return self.batching.steps(self._frames(start), start, report=report)

    def own_steps(self) -> Iterator[Step]:
        """Yield the steps of this pass, apart from those of other workers."""
        worker, workers = checks.worker_share()
        start = self.start
        self._check_ranks()
        if get_worker_info() is None:
            self._note_pass()
        if workers > 1 or self.batching.options.replicas > 1 or start.step:
            frames = self._repeatable_frames(start, workers)
        else:
            frames = self._frames(start)
        for step in self.batching.steps(frames, start, report=self.rank == worker == 0):
            if (step.cursor.step - 1 - self.first_worker_step) % workers == worker:
                yield step

    def set_seed(self, seed: int) -> None:
        """Tell persistent workers the new epoch.

        A DataLoader calls this before each pass, in its own process and then in each worker. torch has not
        yet set a worker's info at the first call, so a new worker keeps the start that it was created with.

        Args:
            seed: Ignored. The order depends only on the stage's own `seed` and the epoch.
        """
        if get_worker_info() is None:
            self.publish_start()
            if checks.workers_are_starting():
                self._note_pass()
        else:
            seek(self, self.shared_start.read() or self.start)

    def publish_start(self) -> None:
        """Share the start of the next pass with a DataLoader's persistent workers."""
        self._check_ranks()
        self.shared_start.write(self.start)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for step in self.own_steps():
            yield step.batch(self.rank)

    def __len__(self) -> int:
        """Count the batches of the next pass. A map may drop rows, so this takes a pass of its own."""
        if self._is_random:
            raise TypeError(f"The graph has no length: {_RANDOM_STEP}")
        if self._counted is None or self._counted[:2] != (self.start, self.batching):
            self._check_ranks()
            counter = copy.copy(self)
            counter.source = independent_copy(self.source)
            try:
                steps = self.batching.steps(counter._compared_frames(self.start), self.start, report=False)
            except RandomRowsError:
                # list() would hide the TypeError, though a step that keeps state has now seen these rows.
                logger.warning("The graph's steps were run to count its batches, but %s", _RANDOM_STEP)
                self._is_random = True
                raise TypeError(f"The graph has no length: {_RANDOM_STEP}") from None
            self._counted = self.start, self.batching, sum(1 for _ in steps)
        return self._counted[2]

    def __bool__(self) -> bool:
        return True  # Else `if graph:` would count the batches.

    def _note_pass(self) -> None:
        if self._warns_of_repeats and self.last_start == self.start and self.rank == 0:
            self._warns_of_repeats = False
            logger.warning(
                "This pass repeats the order of the previous pass. Call pipes.set_epoch(graph, epoch) "
                "before each pass, with the graph or its loader."
            )
        self.last_start = self.start

    def _frames(self, start: Cursor) -> Iterator[pa.RecordBatch]:
        feeder = self.source
        while type(feeder) is Mapper:
            feeder = feeder.datapipe
        # Maps keep frames one to one, so the source can jump. Behind other stages, frames are skipped.
        jump = start.frame if isinstance(feeder, FrameSource) else 0
        seed = self.batching.seed
        for frame_source in checks.nearest(self.source, FrameSource):
            # The last number sets this stream of random numbers apart from those of the windows.
            frame_source.plan_pass(None if seed is None else (seed, start.epoch, 2**32 - 1), jump)
        return islice(self.source, start.frame - jump, None)

    def _repeatable_frames(self, start: Cursor, workers: int) -> Iterator[pa.RecordBatch]:
        """Return the frames for a pass whose plan must equal that of another worker, rank or earlier pass.

        Stages that would divide the rows again, or put them in another order, are refused.
        """
        earlier = list(checks.stages(self.source, stop_at=FrameSource))
        before, after = {type(stage).__name__ for stage in earlier}, checks.consumers()
        divided = workers > 1 or self.batching.options.replicas > 1
        batchers = [stage for stage in earlier if isinstance(stage, BatchFrames)]
        divided_before = any(workers > 1 or stage.batching.options.replicas > 1 for stage in batchers)
        if divided and (divided_before or checks.SHARDING_FILTER in before | after):
            raise TextprepError(
                "batch_frames already gives each worker and rank its share, so dividing the rows again "
                f"would lose some. Remove {'one batch_frames' if divided_before else 'sharding_filter'}."
            )
        if checks.SHUFFLER in (before | after if start.step else before):
            raise TextprepError(
                "The order of .shuffle() is not the same for every worker, rank and resumed pass. "
                "Remove it, and use batch_frames(shuffle=True)."
            )
        must_agree = divided or self.batching.options.plans_by_length
        return self._compared_frames(start) if must_agree else self._frames(start)

    def _compared_frames(self, start: Cursor) -> Iterator[pa.RecordBatch]:
        """Return the frames, after making the first of them twice to find and refuse random steps."""
        if isinstance(self.source, FrameSource):
            return self._frames(start)
        sample = first_frames(self._frames(start))
        frames = self._frames(start)
        again = first_frames(frames)
        check_same_rows(sample, again, self.batching)
        return chain(again, frames)

    def _check_caches(self) -> None:
        """Refuse random steps before a cache if there are several ranks.

        Workers inherit a cache, but each rank fills its own.
        """
        if self.batching.options.replicas > 1:
            for cache in checks.nearest(self.source, CacheFrames):
                first, second = (first_frames(iter(cache.source)) for _ in range(2))
                check_same_rows(first, second, self.batching)

    def _check_ranks(self) -> None:
        if not self._rank_is_set and _world_size() > 1:
            raise TextprepError(
                "The graph was built before the process group started, so every rank would get every row. "
                "Build the graph after the process group starts, or give batch_frames a rank and replicas "
                "(rank=0 and replicas=1 for all rows)."
            )
        if self.batching.options.replicas > 1:
            checks.refuse_accelerate()


def set_epoch(pipe: IterableDataset[Any] | DataLoader[Any], epoch: int) -> None:
    """Set the epoch, which decides a graph's shuffled order.

    Call it before each pass, as with torch's `DistributedSampler`. A pass without it repeats the last order.

    Args:
        pipe: A graph with one `batch_frames` stage, a `Resumable`, or a DataLoader over either.
        epoch: The epoch's number, counted from 0.
    """
    dataset: Any = pipe.dataset if isinstance(pipe, DataLoader) else pipe
    if not isinstance(dataset, IterDataPipe) and hasattr(dataset, "set_epoch"):  # Such as Resumable.
        dataset.set_epoch(epoch)
    else:
        seek(dataset, Cursor(epoch))


def seek(pipe: IterDataPipe | DataLoader[Any], cursor: Sequence[int]) -> None:
    """Make a graph's passes begin just after a given batch, until the next `set_epoch`.

    Args:
        pipe: A graph with one `batch_frames` stage, or its DataLoader.
        cursor: The `cursor` of the last batch that was used, or a list of the same six integers.
    """
    batcher = batcher_of(pipe.dataset if isinstance(pipe, DataLoader) else pipe)
    batcher.start, batcher.last_start = Cursor.checked(cursor), None
    batcher.first_worker_step = batcher.start.step  # A DataLoader always asks worker 0 first.


def batcher_of(pipe: object) -> BatchFrames:
    found = checks.nearest(pipe, BatchFrames) if isinstance(pipe, IterDataPipe) else []
    if len(found) != 1:
        raise TextprepError(f"Expected a DataPipe graph with one batch_frames stage, found {len(found)}.")
    return found[0]


def _world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1
