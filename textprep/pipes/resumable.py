"""A graph whose place torchdata's StatefulDataLoader can save."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset, IterDataPipe

from textprep.batching.windows import Cursor, Stamp
from textprep.errors import TextprepError
from textprep.pipes.batch import batcher_of, set_epoch
from textprep.pipes.tensors import Batch
from textprep.storage import check_version

FORMAT_VERSION = 1


class Resumable(IterableDataset):
    """A plain dataset around a graph, since StatefulDataLoader never asks a DataPipe for its state."""

    def __init__(self, pipe: IterDataPipe) -> None:
        self.pipe = pipe
        self.set_epoch(batcher_of(pipe).start.epoch)

    def set_epoch(self, epoch: int) -> None:
        set_epoch(self.pipe, epoch)
        self._cursor = self._next_start = Cursor(epoch)

    def state_dict(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, "cursor": list(self._cursor)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_version(state.get("version"), newest=FORMAT_VERSION, what="The graph's state")
        self._cursor = self._next_start = Cursor(*state["cursor"])

    def __iter__(self) -> Iterator[Any]:
        # A loaded state holds for one pass. Each worker has its own, and keeps its share of the steps.
        self._cursor = batcher_of(self.pipe).start = self._next_start
        self._next_start = Cursor(self._cursor.epoch)
        return self._batches()

    def _batches(self) -> Iterator[Any]:
        for batch in self.pipe:
            marked = batch if isinstance(batch, Batch) else hasattr(batch, "schema") and Stamp.of(batch)
            if not isinstance(marked, Batch | Stamp) or marked.cursor is None:
                raise TextprepError(
                    "A stage after batch_frames lost the batch's cursor. Have it change the batch "
                    "with textprep.assign, or in place, and not build a new one."
                )
            self._cursor = marked.cursor
            yield batch
