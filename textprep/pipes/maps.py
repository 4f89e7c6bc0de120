"""The stages that run a slow or a random step."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
from torch.utils.data import IterDataPipe, functional_datapipe, get_worker_info

from textprep.batching.dropping import DropCheck
from textprep.batching.mapping import PIECE_ROWS, Call, Task, mapped
from textprep.batching.passes import Pass
from textprep.batching.streams import cut
from textprep.errors import TextprepError
from textprep.pipes.batch import BatchFrames
from textprep.pipes.checks import nearest, stages
from textprep.pipes.compose import Mix
from textprep.pipes.progress import Progress
from textprep.pipes.ranks import world_size
from textprep.pipes.source import FrameSource
from textprep.pipes.stage import Stage, frames_of, is_repeatable, order_varies
from textprep.pipes.tensors import cursor_of
from textprep.steps.lists import check_count


@functional_datapipe("map_frames")
class MapFrames(Stage):
    """The stage `.map_frames()`, which runs a slow step in processes, in order and ahead of the loop.

    The step sees each row once an epoch. Before `batch_frames` it gets frames of at most 1,024 rows, and
    after it each batch. It must give the same result for the same frame: a random step is for `map_random`.
    To check that, textprep may run it again on one frame, if it drops rows or there are several ranks.

    Args:
        source: The stage before this one. Leave it out when you call this stage as a method.
        function: The step, which takes a frame and returns a frame.
        workers: The number of processes that run the step. With 1, this process runs it.
        across_ranks: Whether the ranks of `torch.distributed` divide the frames, and send each other the
            results. Every rank must then read the graph at the same time.
    """

    is_costly = rows_vary = True

    def __init__(
        self,
        source: IterDataPipe,
        function: Callable[[pa.RecordBatch], Any],
        workers: int = 1,
        across_ranks: bool = False,
    ) -> None:
        check_count("workers", workers, minimum=1)
        if not callable(function):
            raise TextprepError(f"Expected a function of a frame, got {type(function).__name__}.")
        self.source, self.workers, self.needs_ranks = source, workers, across_ranks
        self._call = Call(function, seed=None)
        self._drop_check = DropCheck(function)
        self._depth = 0
        earlier = list(stages(source, stop_at=(FrameSource, Mix)))
        self._follows_batching = any(isinstance(stage, BatchFrames) for stage in earlier)
        # Frames that are cut already stay whole, so that a resumed pass can jump through both stages.
        self._gets_pieces = all(map(is_repeatable, earlier)) and any(
            isinstance(stage, MapFrames) for stage in earlier
        )

    def frames(self, at: Pass) -> Iterator[Any]:
        if self._follows_batching:
            batches = frames_of(self.source, replace(at, first=0))
            return self._mapped_batches(islice(batches, at.first, None))
        if self.needs_ranks and world_size() > 1 and get_worker_info() is not None:
            raise TextprepError(
                "A DataLoader's workers cannot reach the other ranks, as across_ranks needs. Give the loader "
                "num_workers=0, and give this stage the workers."
            )
        ranks = at.ranks if self.needs_ranks else None
        workers = 1 if at.is_sample else self.workers
        pairs = mapped(self._call, self._tasks(at), workers=workers, rows_ahead=at.window, ranks=ranks)
        if not self.uses_epoch and order_varies(self.source, at):
            return self._drop_check.results(pairs)
        return (result for _, result in pairs)

    def __len__(self) -> int:
        return len(self.source) if self._follows_batching else super().__len__()

    def _own_pass(self) -> Iterator[Any]:
        return self._own_batches() if self._follows_batching else super()._own_pass()

    def _own_batches(self) -> Iterator[Any]:
        results = self._mapped_batches(frames_of(self.source))
        first = list(islice(results, 1))
        # Workers read ahead, so batch_frames cannot tell how many batches the loop has taken.
        progress = nearest(self.source, BatchFrames)[0].progress = Progress()
        yield from progress.follow(chain(first, results))

    def _tasks(self, at: Pass) -> Iterator[Task]:
        if self._gets_pieces:
            pieces = frames_of(self.source, at)
        else:
            pieces = islice(cut(frames_of(self.source, replace(at, first=0)), PIECE_ROWS), at.first, None)
        for number, piece in enumerate(pieces, at.first):
            # A slice is copied, or it would be sent to a worker with its whole frame.
            yield pa.concat_batches([piece]), (self._depth, at.epoch, number, *at.branch)

    def _mapped_batches(self, batches: Iterator[Any]) -> Iterator[Any]:
        rank = nearest(self.source, BatchFrames)[0].rank

        def task(batch: Any) -> Task:
            if not self.uses_epoch:
                return batch, ()
            cursor = cursor_of(batch)
            return batch, (self._depth, cursor.epoch, cursor.step, rank)

        return (result for _, result in mapped(self._call, map(task, batches), workers=self.workers))


@functional_datapipe("map_random")
class MapRandom(MapFrames):
    """The stage `.map_random()`, which is `map_frames` for a random step, such as an augmentation.

    The step's generator depends only on the seed, the epoch and the frame's position. So its results differ
    in each epoch, and are the same after resuming and for any number of workers.

    Args:
        source: The stage before this one. Leave it out when you call this stage as a method.
        function: The step, which takes a frame and a `numpy.random.Generator`, and returns a frame.
        seed: The number that, with the epoch and the position, decides the generator.
        workers: The number of processes that run the step. With 1, this process runs it.
        across_ranks: Whether the ranks of `torch.distributed` divide the frames, and send each other the
            results. Every rank must then read the graph at the same time.
    """

    uses_epoch = True

    def __init__(
        self,
        source: IterDataPipe,
        function: Callable[[pa.RecordBatch, np.random.Generator], Any],
        seed: int = 0,
        workers: int = 1,
        across_ranks: bool = False,
    ) -> None:
        check_count("seed", seed, minimum=0)
        super().__init__(source, function, workers, across_ranks)  # type: ignore[arg-type]
        self._call = Call(function, seed)
        # Two random steps with the same seed must not draw the same numbers.
        self._depth = sum(isinstance(stage, MapRandom) for stage in stages(source))
        self.settings = f"map_random {seed}"
