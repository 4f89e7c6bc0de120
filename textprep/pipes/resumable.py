"""A graph whose position torchdata's StatefulDataLoader can save."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset, IterDataPipe, get_worker_info

from textprep.base.storage import check_version
from textprep.batching.windows import Cursor, Stamp
from textprep.errors import TextprepError
from textprep.pipes.batch import batcher_of, set_epoch
from textprep.pipes.tensors import Batch

FORMAT_VERSION = 1


class Resumable(IterableDataset):
    """A dataset around a graph, which lets torchdata's `StatefulDataLoader` save the graph's position.

    The wrapper is needed because that loader never asks a DataPipe for its state.

    Args:
        pipe: A graph with one `batch_frames` stage.
    """

    def __init__(self, pipe: IterDataPipe) -> None:
        self.pipe = pipe
        self._loaded: Cursor | None = None
        self.set_epoch(batcher_of(pipe).start.epoch)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, which also decides the shuffled order.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        set_epoch(self.pipe, epoch)
        self._cursor, self._loaded, self._has_run_in_worker = Cursor(epoch), None, False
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
        batcher = batcher_of(self.pipe)
        # A persistent worker's copy of this dataset missed the main process's set_epoch.
        published = batcher.shared_start.read() if self._has_run_in_worker else None
        self._has_run_in_worker = get_worker_info() is not None
        epoch = (published or self._cursor).epoch
        # A loaded state holds for one pass. Each worker has its own, and keeps its share of the steps.
        self._cursor = batcher.start = self._loaded or Cursor(epoch)
        if self._loaded:
            self._loaded = batcher.last_start = None
        return self._batches()

    def __len__(self) -> int:
        raise TypeError(
            "A Resumable has no length, since only the loader knows where a loaded state begins. For an "
            "epoch's length, call len() on the graph before you wrap it."
        )

    def __bool__(self) -> bool:
        return True

    def _batches(self) -> Iterator[Any]:
        for batch in self.pipe:
            stamp = Stamp.of(batch) if hasattr(batch, "schema") else None
            cursor = vars(batch).get("cursor") if isinstance(batch, Batch) else stamp and stamp.cursor
            if cursor is None:
                raise TextprepError(
                    "A stage after batch_frames lost the batch's cursor. Make that stage change the batch "
                    "with textprep.assign, or in place, instead of building a new batch."
                )
            self._cursor = cursor
            yield batch
