"""A graph whose position torchdata's StatefulDataLoader can save."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset, IterDataPipe, get_worker_info

from textprep.base.storage import check_version
from textprep.batching.windows import Cursor
from textprep.errors import TextprepError
from textprep.pipes.checks import nearest
from textprep.pipes.position import batcher_of, seek
from textprep.pipes.source import FrameSource
from textprep.pipes.stage import frames_of
from textprep.pipes.tensors import cursor_of

FORMAT_VERSION = 2  # A cursor of version 1 has no checksum.


class Resumable(IterableDataset):
    """A dataset around a graph, which lets torchdata's `StatefulDataLoader` save the graph's position.

    The wrapper is needed because that loader never asks a DataPipe for its state.

    Args:
        pipe: A graph with one `batch_frames` stage.
    """

    def __init__(self, pipe: IterDataPipe) -> None:
        self.pipe = pipe
        self._loaded: Cursor | None = None
        self._passes_in_worker = 0
        for source in nearest(pipe, FrameSource):  # No loader tells this dataset before it starts workers.
            source.prepare_for_workers()
        batcher = batcher_of(pipe)
        if batcher.resumed_at:
            raise TextprepError(
                "A Resumable would lose the position that seek gave this graph. Leave out seek, and restore "
                "the position with load_state_dict."
            )
        spare_passes = batcher.spare_passes
        self.set_epoch(batcher.start.epoch)
        batcher.spare_passes = spare_passes  # That call was not the user's.

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, which also decides the shuffled order.

        A position from `load_state_dict` is kept if it is in this epoch, and no pass has begun there yet.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        seek(self.pipe, Cursor(epoch))
        if self._loaded and self._loaded.epoch != epoch:
            self._loaded = None
        self._cursor = self._loaded or Cursor(epoch)
        batcher_of(self.pipe).publish_start()

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the latest batch, as a dict that can be stored as JSON."""
        return {"version": FORMAT_VERSION, "cursor": list(self._cursor)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass begin at a saved position.

        Args:
            state: What `state_dict` returned.
        """
        check_version(state.get("version"), newest=FORMAT_VERSION, what="The graph's state")
        self._cursor = self._loaded = Cursor.checked(state.get("cursor"))

    def __iter__(self) -> Iterator[Any]:
        loaded, self._loaded = self._loaded, None  # A loaded state holds for one pass.
        if info := get_worker_info():
            self._passes_in_worker += 1
            # All the workers of one pass get the same number here, and those of the next pass another.
            number = (info.seed - info.id + self._passes_in_worker) % 2**32 + 1
            return self._pass_in_worker(number, loaded, reports=info.id == 0)
        if loaded:
            seek(self.pipe, loaded)
        self._cursor = batcher_of(self.pipe).next_start()
        return self._batches()

    def __len__(self) -> int:
        raise TypeError(
            "A Resumable has no length, since only the loader knows where a loaded state begins. For an "
            "epoch's length, call len() on the graph before you wrap it."
        )

    def __bool__(self) -> bool:
        return True

    def _pass_in_worker(self, number: int, loaded: Cursor | None, *, reports: bool) -> Iterator[Any]:
        """Begin a worker's share of a pass.

        The main process does not learn of the pass. So the first worker notes the end of the pass in shared
        memory, with the pass's number as the cursor's `check`, and the next pass goes on from there.
        """
        batcher = batcher_of(self.pipe)
        if loaded and reports and batcher.shared_start.read():
            batcher.shared_start.reply(Cursor(loaded.epoch))
        shared = batcher.shared_start.read()
        if loaded or shared is None:
            start = loaded or Cursor(self._cursor.epoch)
        elif shared.check not in (0, number):
            start = batcher.start_after(shared)
        else:
            start = Cursor(shared.epoch)
        # Each worker has a state of its own, and keeps its share of the steps.
        self._cursor = batcher.start = start

        def batches() -> Iterator[Any]:
            yield from self._batches()
            if reports and shared and batcher.shared_start.read() == shared:  # No set_epoch came since.
                batcher.shared_start.reply(Cursor(start.epoch, check=number))

        return batches()

    def _batches(self) -> Iterator[Any]:
        for batch in frames_of(self.pipe):
            self._cursor = cursor_of(batch)
            yield batch
