"""The stage that turns large frames into this rank's batches, and the controls for its order."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, Self

import pyarrow as pa
import torch.distributed as dist
from torch.utils.data import IterDataPipe, functional_datapipe, get_worker_info
from torch.utils.data.datapipes.iter import Mapper
from torch.utils.data.graph import traverse_dps

from textprep.batching.options import Options
from textprep.batching.windows import WINDOW_ROWS, Batching, Cursor, Step
from textprep.errors import TextprepError
from textprep.pipes.source import FrameSource


@functional_datapipe("batch_frames")
class BatchFrames(IterDataPipe):
    """Every row once, in batches that `plan_batches` forms from `window` rows at a time.

    `by` names the list columns whose lengths count, and `options` are those of `plan_batches`.
    `rank` and `replicas` default to torch.distributed's. Workers share the batches without changing them.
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
        **options: Any,
    ) -> None:
        if rank is None and replicas not in (None, 1):
            raise TextprepError(f"With replicas={replicas}, give this process's rank too, or leave out both.")
        if rank is None and replicas is None and dist.is_available() and dist.is_initialized():
            rank, replicas = dist.get_rank(), dist.get_world_size()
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
        for frame_source in _nearest(source, FrameSource):
            frame_source.open(shuffled=shuffle)

    @contextmanager
    def adjusted(self, *, rank: int, replicas: int, times: int = 1) -> Iterator[Self]:
        """For a while, serve this rank, in batches `times` as large."""
        before = self.rank, self.batching, self.start, self.first_worker_step
        options = self.batching.options
        larger = replace(
            options,
            replicas=replicas,
            batch_size=options.batch_size and options.batch_size * times,
            max_tokens=options.max_tokens and options.max_tokens * times,
        )
        self.rank, self.batching = rank, replace(self.batching, options=larger)
        seek(self, Cursor())
        try:
            yield self
        finally:
            self.rank, self.batching, self.start, self.first_worker_step = before

    def steps(self, start: Cursor, *, report: bool = False) -> Iterator[Step]:
        """The plan from `start` to the end of its epoch."""
        feeder = self.source
        while type(feeder) is Mapper:
            feeder = feeder.datapipe
        # Maps keep frames one to one, so the source can jump. Behind other stages, frames are passed over.
        jump = start.frame if isinstance(feeder, FrameSource) else 0
        seed = self.batching.seed
        for frame_source in _nearest(self.source, FrameSource):
            # The last number sets this stream of random numbers apart from those of the windows.
            frame_source.plan_pass(None if seed is None else (seed, start.epoch, 2**32 - 1), jump)
        return self.batching.steps(islice(self.source, start.frame - jump, None), start, report=report)

    def own_steps(self) -> Iterator[Step]:
        """This pass's steps, less those of other workers."""
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        for step in self.steps(self.start, report=self.rank == worker == 0):
            if (step.cursor.step - 1 - self.first_worker_step) % workers == worker:
                yield step

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for step in self.own_steps():
            yield step.batch(self.rank)


def set_epoch(pipe: IterDataPipe, epoch: int) -> None:
    """Give a graph the order of this epoch. Call it before each pass, as with DistributedSampler."""
    seek(pipe, Cursor(epoch))


def seek(pipe: IterDataPipe, cursor: Sequence[int]) -> None:
    """Make a graph's passes begin just after the batch that carried this `cursor`."""
    batcher = batcher_of(pipe)
    batcher.start = Cursor(*cursor)
    batcher.first_worker_step = batcher.start.step  # A DataLoader always asks worker 0 first.


def batcher_of(pipe: IterDataPipe) -> BatchFrames:
    found = _nearest(pipe, BatchFrames) if isinstance(pipe, IterDataPipe) else []
    if len(found) != 1:
        raise TextprepError(f"Expected a DataPipe graph with one batch_frames stage, found {len(found)}.")
    return found[0]


def _nearest(pipe: IterDataPipe, kind: type) -> list[Any]:
    """The first stage of this kind on each path that leads up from `pipe`."""

    def search(graph: dict[int, Any]) -> Iterator[Any]:
        for stage, upstream in graph.values():
            yield from [stage] if isinstance(stage, kind) else search(upstream)

    return list(search(traverse_dps(pipe)))
