"""The stage that turns a batch of rows into tensors."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import IterDataPipe, functional_datapipe

from textprep.batching.windows import Cursor, Stamp
from textprep.errors import TextprepError
from textprep.steps.lists import pad


class Batch(dict[str, Any]):
    """Tensors by column name."""

    cursor: Cursor | None = None
    """The place after this batch, for `seek`."""
    step_rows: int = 0
    """The rows in this step over all ranks: what a summed loss is divided by."""


@functional_datapipe("to_tensors")
class ToTensors(IterDataPipe):
    """Numbers become tensors. Lists of ids are padded, and get a mask: `attention_mask` for `input_ids`,
    else `NAME_mask`. Other columns are left out, unless `columns` names them: then they come as lists.
    """

    def __init__(
        self, source: IterDataPipe, pad_id: int | Mapping[str, int], *, columns: Sequence[str] | None = None
    ) -> None:
        self.source, self.pad_id, self.columns = source, pad_id, columns

    def __iter__(self) -> Iterator[Batch]:
        for frame in self.source:
            yield self._convert(frame)

    def _convert(self, frame: pa.RecordBatch) -> Batch:
        stamp, batch = Stamp.of(frame), Batch()
        batch.cursor, batch.step_rows = (stamp.cursor, stamp.step_rows) if stamp else (None, len(frame))
        names = frame.schema.names
        arrays: dict[str, np.ndarray] = {}
        for name in self.columns or names:
            if name not in names:
                raise TextprepError(f"to_tensors found no column {name!r}. The columns are {names}.")
            column = frame.column(name)
            if converted := self._arrays(name, column, stamp.widths.get(name, 0) if stamp else 0):
                arrays |= converted
            elif self.columns:
                batch[name] = column.to_pylist()
        if stamp and stamp.pad_rows is not None:
            arrays["row_mask"] = np.ones(len(frame), bool)
            arrays = {name: self._add_rows(name, array, stamp.pad_rows) for name, array in arrays.items()}
        batch.update({name: torch.from_numpy(array) for name, array in arrays.items()})
        return batch

    def _arrays(self, name: str, column: pa.Array, width: int) -> dict[str, np.ndarray]:
        kind = column.type
        if _is_number(kind):
            return {name: _numbers(name, column)}
        if pa.types.is_fixed_size_list(kind) and _is_number(kind.value_type):
            return {name: _numbers(name, column, flatten=True).reshape(len(column), kind.list_size)}
        if not (hasattr(column, "value_lengths") and pa.types.is_integer(kind.value_type)):
            return {}
        if isinstance(self.pad_id, Mapping) and name not in self.pad_id:
            raise TextprepError(f"pad_id has no entry for the list column {name!r}. Add one.")
        ids, mask = pad(column, self._fill(name))
        if ids.shape[1] < width:
            ids, mask = pad(column, self._fill(name), length=width)
        return {name: ids, "attention_mask" if name == "input_ids" else f"{name}_mask": mask}

    def _fill(self, name: str) -> int:
        return self.pad_id.get(name, 0) if isinstance(self.pad_id, Mapping) else self.pad_id

    def _add_rows(self, name: str, array: np.ndarray, rows: int) -> np.ndarray:
        holds_ids = array.ndim == 2 and array.dtype == np.int64
        filler = np.full((rows - len(array), *array.shape[1:]), self._fill(name) * holds_ids, array.dtype)
        return np.concatenate([array, filler])


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _numbers(name: str, column: pa.Array, *, flatten: bool = False) -> np.ndarray:
    values = column.flatten() if flatten else column
    if column.null_count or values.null_count:
        raise TextprepError(
            f"Column {name!r} holds nulls, which a tensor cannot. Fill them, or leave it out with `columns`."
        )
    array = values.to_numpy(zero_copy_only=False)
    # The types that torch's losses and layers expect.
    return array.astype({"i": np.int64, "u": np.int64, "f": np.float32}.get(array.dtype.kind, array.dtype))
