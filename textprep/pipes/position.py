"""The functions that choose where a graph's next pass begins."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, IterDataPipe

from textprep.batching.windows import Cursor
from textprep.errors import TextprepError
from textprep.pipes import checks
from textprep.pipes.batch import BatchFrames
from textprep.pipes.stage import Stage


def set_epoch(pipe: IterableDataset[Any] | DataLoader[Any], epoch: int) -> None:
    """Set the epoch, which decides a graph's shuffled order and its random steps.

    Without this call, one process goes on to the next epoch with each pass. On several ranks, call it before
    each pass, as with torch's `DistributedSampler`. A position that `seek` has restored is kept if it is in
    this epoch. To give up that position, seek `Cursor(epoch)`.

    Args:
        pipe: A graph with one `batch_frames` stage, a `Resumable`, or a DataLoader over either.
        epoch: The epoch's number, counted from 0.
    """
    dataset: Any = pipe.dataset if isinstance(pipe, DataLoader) else pipe
    if not isinstance(dataset, IterDataPipe) and hasattr(dataset, "set_epoch"):  # Such as Resumable.
        dataset.set_epoch(epoch)
    elif not checks.nearest(dataset, BatchFrames) and any(_is_random(s) for s in checks.stages(dataset)):
        for stage in checks.nearest(dataset, Stage):
            stage.epoch = Cursor.checked([epoch]).epoch
            stage.hold_start()
    else:
        resumed = batcher_of(dataset).resumed_at
        seek(dataset, resumed if resumed and resumed.epoch == epoch else Cursor(epoch))


def seek(pipe: IterDataPipe | DataLoader[Any], cursor: Sequence[int]) -> None:
    """Make a graph's next pass begin just after a given batch.

    That pass is refused if the graph would not have made that batch, as after a change of its batch size.

    Args:
        pipe: A graph with one `batch_frames` stage, or its DataLoader.
        cursor: The `cursor` of the last batch that was used, or a list of the same integers.
    """
    batcher = batcher_of(pipe.dataset if isinstance(pipe, DataLoader) else pipe)
    batcher.move_to(Cursor.checked(cursor))
    batcher.hold_start()


def batcher_of(pipe: object) -> BatchFrames:
    found = checks.nearest(pipe, BatchFrames) if isinstance(pipe, IterDataPipe) else []
    if len(found) != 1:
        raise TextprepError(f"Expected a DataPipe graph with one batch_frames stage, found {len(found)}.")
    return found[0]


def _is_random(stage: object) -> bool:
    return isinstance(stage, Stage) and stage.uses_epoch
