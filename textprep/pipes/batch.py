"""The stage that turns large frames into this rank's batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Self, Unpack

import pyarrow as pa
import torch.distributed as dist
from torch.utils.data import IterDataPipe, functional_datapipe, get_worker_info

from textprep.batching.determinism import check_same_rows, first_frames, steps_of_all_ranks
from textprep.batching.options import Options, PlanKeywords
from textprep.batching.passes import Pass, Ranks
from textprep.batching.recording import Recording
from textprep.batching.shared_cursor import SharedCursor
from textprep.batching.streams import as_frame
from textprep.batching.windows import WINDOW_ROWS, Batching, Cursor, Step
from textprep.errors import TextprepError
from textprep.pipes import checks
from textprep.pipes.progress import Progress
from textprep.pipes.ranks import all_ranks, world_size
from textprep.pipes.source import CacheFrames, FrameSource
from textprep.pipes.stage import Stage, frames_of, is_repeatable


@dataclass
class _Count:
    """The number of steps in a pass, and the frames that were made to count them."""

    start: Cursor
    batching: Batching
    steps: int
    frames: Recording | None


@functional_datapipe("batch_frames")
class BatchFrames(Stage):
    """The stage `.batch_frames()`, which shuffles rows, batches them and divides them among ranks.

    It yields Arrow record batches. Every row is in exactly one batch, unless `max_length` drops it. Give
    `batch_size`, `max_tokens` or both. A DataLoader's workers share the batches without changing them.

    Args:
        source: The stage before this one. Leave it out when you call this stage as a method.
        batch_size: The most rows in a batch.
        shuffle: Whether to shuffle the rows. Each epoch has another order.
        seed: The number that, with the epoch, decides the shuffled order.
        by: The list column, or columns, whose lengths count.
        window: How many rows are held in memory and planned at once. A window also ends at 512 MiB. After
            `map_frames` or `map_random`, an epoch's windows start at 4,096 rows and double up to this size.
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
        if not self._rank_is_set and world_size() > 1:
            rank, replicas, self._rank_is_set = dist.get_rank(), world_size(), True
        self.source, self.rank, replicas = source, rank or 0, replicas or 1
        if not 0 <= self.rank < replicas:
            raise TextprepError(f"rank must be from 0 to {replicas - 1} for {replicas} replicas, not {rank}.")
        earlier = [stage for stage in self._earlier() if isinstance(stage, Stage)]
        self.is_costly = any(stage.is_costly for stage in earlier)
        self.uses_epoch = shuffle or any(stage.uses_epoch for stage in earlier)
        self.needs_ranks = any(stage.needs_ranks for stage in earlier)
        self.batching = Batching(
            Options(batch_size=batch_size, seed=seed, replicas=replicas, **options),
            columns=(by,) if isinstance(by, str) else tuple(by),
            seed=seed if shuffle else None,
            window_rows=window,
            starts_small=self.is_costly,
            earlier_settings=" ".join(stage.settings for stage in earlier),
        )
        self.start = Cursor()
        self.first_worker_step = 0
        self.shared_start = SharedCursor()
        self._count: _Count | None = None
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
        needed_ranks, spare_passes = self.needs_ranks, self.spare_passes
        options = self.batching.options
        larger = replace(
            options,
            replicas=replicas,
            batch_size=options.batch_size and options.batch_size * times,
            max_tokens=options.max_tokens and options.max_tokens * times,
        )
        self.rank, self._rank_is_set, self.batching = rank, True, replace(self.batching, options=larger)
        self.needs_ranks = False  # A run may read ahead on a thread, and so not in step with other ranks.
        self.move_to(Cursor())
        try:
            self._check_caches()
            yield self
        finally:
            self.rank, self._rank_is_set, self.batching, self.start, self.first_worker_step = before
            self.needs_ranks, self.spare_passes, self.progress = needed_ranks, spare_passes, None

    @property
    def counts_vary(self) -> bool:
        """Whether each epoch may have its own number of steps."""
        earlier = (stage for stage in self._earlier() if isinstance(stage, Stage))
        return self.batching.options.groups_by_length or any(stage.rows_vary for stage in earlier)

    def steps(self, start: Cursor, *, report: bool = False) -> Iterator[Step]:
        """Yield the planned steps from a position to the end of its epoch.

        Args:
            start: The position to start from.
            report: Whether to warn of rows that `max_length` drops.
        """
        return self.batching.steps(frames_of(self.source, self._pass(start)), start, report=report)

    def own_steps(self) -> Iterator[Step]:
        """Yield the steps of the next pass, apart from those of other workers."""
        progress = Progress()
        if get_worker_info() is None:
            self.next_start()
            self.progress = progress
        yield from progress.follow(self._own_steps())

    def move_to(self, start: Cursor) -> None:
        """Make the next pass begin at a position.

        Args:
            start: The position.
        """
        self.start, self.progress, self.spare_passes = start, None, None
        self.first_worker_step = start.step  # A DataLoader always asks worker 0 first.

    def next_start(self) -> Cursor:
        """Return where the next pass begins. That is the next epoch if a pass has used up `start`."""
        if self._is_start_used(self._counted_steps()):
            self.move_to(self.start_after(self.start))
        self._forget_pass()
        return self.start

    @property
    def resumed_at(self) -> Cursor | None:
        """The cursor from `seek`, if the next pass will begin there, in the middle of an epoch."""
        return self.start if self.start.step and not self._is_start_used(self._counted_steps()) else None

    def start_after(self, start: Cursor) -> Cursor:
        """Return where a second pass begins without `set_epoch`, or refuse that pass.

        Args:
            start: Where the first pass began.
        """
        if self._needs_set_epoch():
            raise TextprepError(
                "Call pipes.set_epoch(graph, epoch) before each pass, with the graph or its loader. If ranks "
                "counted their own passes, one more pass on one rank would make them lose and repeat rows."
            )
        return Cursor(start.epoch + 1)

    def set_seed(self, seed: int) -> None:
        """Tell a DataLoader's workers where to begin.

        A DataLoader calls this before each pass, in its own process and then in each worker. torch has not
        yet set a worker's info at the first call, so a new worker keeps the start that it was created with.

        Args:
            seed: Ignored. The order depends only on the stage's own `seed` and the epoch.
        """
        if get_worker_info() is None:
            self.next_start()
            self.publish_start()
            self.progress = Progress.of_starting_workers()
        else:
            self.move_to(self.shared_start.read() or self.start)

    def publish_start(self) -> None:
        """Share the start of the next pass with a DataLoader's persistent workers."""
        self._check_ranks()
        self.shared_start.write(self.start)

    def frames(self, at: Pass) -> Iterator[pa.RecordBatch]:
        return islice((step.batch(self.rank) for step in self._own_steps()), at.first, None)

    def __len__(self) -> int:
        """Count the batches of the pass that is under way, or else of the next one.

        A step may drop rows, so the earlier stages must run. Their frames are kept for the pass itself.
        """
        has_ended = self.progress is not None and self.progress.has_ended
        start, is_ahead = self.start, has_ended or not (self.progress and self.progress.has_begun)
        if has_ended and self._is_start_used(self._counted_steps()) and not self._needs_set_epoch():
            self.move_to(start := self.start_after(start))
        if count := self._count_from(start):
            return count.steps
        self._check_countable()
        self._check_ranks()
        frames, kept = self._checked_frames(start, self._ranks("len()"), workers=1), None
        if is_ahead and (self.is_costly or not isinstance(self.source, FrameSource)):
            kept = Recording(map(as_frame, frames))
            frames = kept.frames()
        steps = sum(1 for _ in self.batching.steps(frames, start, report=False))
        self._count = _Count(start, self.batching, steps, kept)
        return steps

    def _own_pass(self) -> Iterator[pa.RecordBatch]:
        return (step.batch(self.rank) for step in self.own_steps())

    def _own_steps(self) -> Iterator[Step]:
        worker, workers = checks.worker_share()
        start, ranks = self.start, self._ranks("a pass")
        self._check_ranks()
        self._check_stages(start, workers)
        if self.is_costly:  # The first worker makes all the batches, or each would repeat the costly work.
            if worker > 0:
                return
            workers = 1
        if (count := self._count_from(start)) and count.frames:
            frames, count.frames = count.frames.frames(), None
        else:
            frames = self._checked_frames(start, ranks, workers)
        steps = self.batching.steps(frames, start, report=self.rank == worker == 0)
        for step in steps_of_all_ranks(steps, ranks) if ranks else steps:
            if (step.cursor.step - 1 - self.first_worker_step) % workers == worker:
                yield step

    def _earlier(self) -> list[Any]:
        return list(checks.stages(self.source, stop_at=FrameSource))

    def _needs_set_epoch(self) -> bool:
        return self.uses_epoch and self.batching.options.replicas > 1

    def _count_from(self, start: Cursor) -> _Count | None:
        count = self._count
        return count if count and (count.start, count.batching) == (start, self.batching) else None

    def _counted_steps(self) -> int | None:
        return count.steps if (count := self._count_from(self.start)) else None

    def _ranks(self, purpose: str) -> Ranks | None:
        """Return the ranks if an earlier stage needs them, and they share this stage's batches."""
        if self.needs_ranks and self.batching.options.replicas == world_size():
            return all_ranks(purpose)
        return None

    def _pass(self, start: Cursor, ranks: Ranks | None = None) -> Pass:
        seed = self.batching.seed
        # The last number sets this stream of random numbers apart from those of the windows.
        order = None if seed is None else (seed, start.epoch, 2**32 - 1)
        window = self.batching.window_rows
        return Pass(start.epoch, order, start.frame, window=window, ranks=ranks, is_old=start.is_old)

    def _checked_frames(self, start: Cursor, ranks: Ranks | None, workers: int) -> Iterator[pa.RecordBatch]:
        """Return the frames of a pass, and refuse random steps if other processes must get the same frames.

        Ranks that talk to each other compare their windows. Other processes make their first frames twice.
        """
        at, is_alone = self._pass(start, ranks), workers == self.batching.options.replicas == 1
        if is_alone or ranks or isinstance(self.source, FrameSource):
            return frames_of(self.source, at)
        sample = first_frames(frames_of(self.source, replace(at, is_sample=True)), is_costly=self.is_costly)
        frames = frames_of(self.source, at)
        again = first_frames(frames, is_costly=self.is_costly)
        check_same_rows(sample, again, self.batching)
        return chain(again, frames)

    def _check_countable(self) -> None:
        for stage in self._earlier():
            if not is_repeatable(stage):
                raise TypeError(
                    f"The graph has no length, since its {type(stage).__name__} may not give the same frames "
                    "twice. Put .cache_frames() after that stage."
                )
        # A progress bar would show nothing for as long as the count takes. list(loader) asks for the length
        # after it has started the workers, which could no longer be given the counted frames.
        workers_wait = self.progress is not None and self.progress.has_waiting_workers
        if self.is_costly and (workers_wait or "tqdm" in checks.consumers()):
            raise TypeError("Counting would run the slow steps. Call len() before the pass begins.")

    def _check_stages(self, start: Cursor, workers: int) -> None:
        """Refuse stages that would divide the rows again, or put them in an order that cannot be repeated."""
        divided = workers > 1 or self.batching.options.replicas > 1
        if not (divided or start.step):
            return
        earlier = self._earlier()
        before, after = {type(stage).__name__ for stage in earlier}, checks.consumers()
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

    def _check_caches(self) -> None:
        """Refuse random steps before a cache if there are several ranks.

        Workers inherit a cache, but each rank fills its own.
        """
        if self.batching.options.replicas > 1:
            for cache in checks.nearest(self.source, CacheFrames):
                is_costly = any(stage.is_costly for stage in checks.nearest(cache.source, Stage))
                samples = (frames_of(cache.source, Pass(is_sample=True)) for _ in range(2))
                first, second = (first_frames(frames, is_costly=is_costly) for frames in samples)
                check_same_rows(first, second, self.batching)

    def _check_ranks(self) -> None:
        if not self._rank_is_set and world_size() > 1:
            raise TextprepError(
                "The graph was built before the process group started, so every rank would get every row. "
                "Build the graph after the process group starts, or give batch_frames a rank and replicas "
                "(rank=0 and replicas=1 for all rows)."
            )
        if self.batching.options.replicas > 1:
            checks.refuse_accelerate()
