"""torcharrow.pytorch"""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch

from textprep.compat.torcharrow._absent import explain_absent
from textprep.errors import ColumnTypeError

__getattr__ = explain_absent(__name__)


@dataclass(kw_only=True)
class PadSequence:
    """The conversion for `to_tensor` that pads a column's lists of numbers into a matrix of their dtype."""

    batch_first: bool = True
    padding_value: float = 0.0

    def __call__(self, col: Any) -> torch.Tensor:
        if not pa.types.is_list(col.dtype) or col.dtype.value_type == pa.string() or col.null_count:
            raise ColumnTypeError(f"PadSequence needs a list of numbers in every row, got {col!r}.")
        rows = col.to_arrow()
        values, lengths = type(col)(rows.flatten()).to_tensor(), rows.value_lengths().to_numpy()
        filled = torch.arange(lengths.max(initial=0)) < torch.tensor(lengths)[:, None]
        padded = values.new_full(filled.shape, self.padding_value).masked_scatter_(filled, values)
        return padded if self.batch_first else padded.T.contiguous()
