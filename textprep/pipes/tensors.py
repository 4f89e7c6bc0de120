"""The stage that turns a batch of rows into tensors."""

import copy
from collections.abc import Iterator, Sequence, Sized
from itertools import accumulate
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import IterDataPipe, functional_datapipe

from textprep.batching.collating import Collator, Padding, PadId, Side
from textprep.batching.streams import as_frame
from textprep.batching.windows import Cursor, Stamp
from textprep.errors import TextprepError
from textprep.pipes.batch import BatchFrames
from textprep.pipes.checks import nearest
from textprep.pipes.stage import frames_of
from textprep.steps.lists import check_choice

_LOST_CURSOR = (
    "A stage after batch_frames lost the batch's cursor. Put only .map, map_frames and map_random between "
    "batch_frames and to_tensors. After to_tensors, change the batch in place."
)


class _Unset:
    """Stands for an attribute that `to_tensors` did not set. A default would be silently wrong."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, batch: Any, owner: type) -> Any:
        if batch is None:
            return self
        raise TextprepError(
            f"This batch was rebuilt without its {self._name}, which happens when some libraries copy or "
            f"move a batch. Read batch.{self._name} before the library gets the batch, as "
            "docs/guides/use-other-libraries.md shows."
        )


class Batch(dict[str, Any]):
    """The dict of tensors, by column name, that `to_tensors` yields.

    Its `cursor` is the position after it, for `seek`. Its `step_rows` counts the step's rows on all ranks.
    """

    cursor: Cursor | None = cast(Any, _Unset())
    """The position after this batch, for `seek`."""
    step_rows: int = cast(Any, _Unset())
    """The rows in this step over all ranks: what a summed loss is divided by."""

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """Copy the batch's tensors to a device.

        Args:
            device: The device, such as `"cuda"`.
            non_blocking: Whether the copy may be asynchronous, as in `Tensor.to`.

        Returns:
            A new batch with the same `cursor`, `step_rows` and lists.
        """
        moved = copy.copy(self)
        for name, value in self.items():
            if isinstance(value, torch.Tensor):
                moved[name] = value.to(device=device, non_blocking=non_blocking)
        return moved


def cursor_of(batch: Any) -> Cursor:
    """Return the position after a batch, which may be a frame or a `Batch`."""
    stamp = Stamp.of(batch) if isinstance(batch, pa.RecordBatch) else None
    cursor = stamp.cursor if stamp else getattr(batch, "__dict__", {}).get("cursor")
    if cursor is None:
        raise TextprepError(_LOST_CURSOR)
    return cursor


@functional_datapipe("to_tensors")
class ToTensors(IterDataPipe):
    """The stage `.to_tensors()`, which turns each batch of rows into a `Batch` of tensors.

    A batch is a record batch or any other table. Numbers and fixed-size lists of numbers become int64,
    float32 or bool tensors. Other lists of numbers are padded and get a mask, which is named `attention_mask`
    for `input_ids` and `NAME_mask` for any other column. A column that has that name already is the mask.

    Unless a mapping says otherwise, a list is padded with:

    - 0 if it holds floats or booleans.
    - 0 for `token_type_ids`, `position_ids` and `positions`, 1 for `special_tokens_mask`, and -100 for
      `labels` and `label`, if the frame has `input_ids`.
    - `pad_id` if it holds ids: its name ends in `input_ids`, or is in the `by` of `batch_frames`.
    - -100 if it has a value for each id, as tags do, or 0 if its name also ends in `_mask`.
    - `pad_id` in any other case.

    Args:
        source: The stage before this one. Leave it out when you call this stage as a method.
        pad_id: The id to pad with, such as `tokenizer.pad_id`, or a mapping from column name to value.
        columns: The columns to keep. A named column that cannot be a tensor, such as text, comes as a Python
            list. `None` keeps every column that can be a tensor. A `label` column must become one.
        side: Whether the padding goes on the `"right"` or the `"left"` of each row.
    """

    _is_child_datapipe = False  # torch looks this up for each batch, which is slow where it is absent.

    def __init__(
        self,
        source: IterDataPipe,
        pad_id: PadId,
        *,
        columns: Sequence[str] | None = None,
        side: Side = "right",
    ) -> None:
        check_choice("side", side, ("right", "left"))
        self.source, self.pad_id, self.columns, self.side = source, pad_id, columns, side

    def __iter__(self) -> Iterator[Batch]:
        for collator, rows, stamp in self._runs():
            arrays = collator.collate(rows, stamp.widths if stamp else {}, stamp and stamp.pad_rows)
            batch = Batch()
            for name, array in arrays.items():
                batch[name] = array if isinstance(array, list) else torch.from_numpy(array)
            batch.cursor, batch.step_rows = (stamp.cursor, stamp.step_rows) if stamp else (None, rows.stop)
            yield batch

    def __len__(self) -> int:
        if not isinstance(self.source, Sized):
            raise TypeError(
                f"The graph has no length, since its {type(self.source).__name__} has none. Only "
                "batch_frames counts batches, so put only .map stages between batch_frames and to_tensors."
            )
        return len(self.source)

    def __bool__(self) -> bool:
        return True  # Else `if graph:` would count the batches.

    def selections(self) -> Iterator[tuple[pa.RecordBatch, np.ndarray, Stamp | None]]:
        """Yield each batch before it is padded: a frame, the batch's row numbers in it, and its stamp."""
        source = self.source
        if type(source) is BatchFrames:
            # With no stage between, rows come straight from their window: a frame for each batch is slow.
            return (
                (step.window, step.rows(source.rank), step.stamp(source.rank)) for step in source.own_steps()
            )
        return ((frame, np.arange(len(frame)), stamp) for frame, stamp in self._stamped_frames())

    def _stamped_frames(self) -> Iterator[tuple[pa.RecordBatch, Stamp | None]]:
        plans = [batcher.batching.options for batcher in nearest(self.source, BatchFrames)]
        needs_stamps = any(options.replicas > 1 or options.static for options in plans)
        for frame in map(as_frame, frames_of(self.source)):
            stamp = Stamp.of(frame)
            if needs_stamps and stamp is None:  # Else `step_rows` or the shape would be silently wrong.
                raise TextprepError(_LOST_CURSOR)
            yield frame, stamp

    def _runs(self) -> Iterator[tuple[Collator, slice, Stamp | None]]:
        """Yield each batch as a collator, a run of its rows, and a stamp.

        Unlike in `selections`, a window is put in its plan's order, so that each batch is a run of rows.
        """
        source, plan, padding = self.source, None, Padding(self.pad_id, self.side)
        if type(source) is not BatchFrames:
            for frame, stamp in self._stamped_frames():
                collator = Collator(frame, padding, self.columns, stamp.widths if stamp else ())
                yield collator, slice(0, len(frame)), stamp
            return
        for step in source.own_steps():
            if step.plan is not plan:
                plan, edges = step.plan, [0, *accumulate(map(len, step.plan))]
                collator = Collator(
                    step.window, padding, self.columns, step.batching.columns, np.concatenate(plan)
                )
            number = step.batches[source.rank]
            yield collator, slice(edges[number], edges[number + 1]), step.stamp(source.rank)
