"""torchtext.functional: each takes a list, or a list of lists."""

from typing import Any

import torch

from textprep.compat.torchtext._absent import refuse_torchscript
from textprep.compat.torchtext._rows import each_row, is_row
from textprep.steps.lists import pad

__all__ = ["add_token", "str_to_int", "to_tensor", "truncate"]


def to_tensor(input: Any, padding_value: int | None = None, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    """Turn ids into a tensor. Rows of different lengths need a `padding_value`."""
    if is_row(input, int):
        return torch.tensor(input, dtype=torch.int64)  # torchtext ignores `dtype` for a single row.
    rows = each_row(list, input, int)
    if padding_value is None:
        return torch.tensor(rows, dtype=dtype)
    return torch.from_numpy(pad(rows, int(padding_value)).ids).to(dtype)


def truncate(input: Any, max_seq_len: int) -> Any:
    return each_row(lambda row: row[:max_seq_len], input, int, str)


def add_token(input: Any, token_id: Any, begin: bool = True) -> Any:
    kind = str if isinstance(token_id, str) else int
    return each_row(lambda row: [token_id, *row] if begin else [*row, token_id], input, kind)


def str_to_int(input: Any) -> Any:
    return each_row(lambda row: list(map(int, row)), input, str)


for _function in (to_tensor, truncate, add_token, str_to_int):
    vars(_function)["__prepare_scriptable__"] = refuse_torchscript
