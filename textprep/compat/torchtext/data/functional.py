"""torchtext.data.functional"""

from collections.abc import Iterable
from typing import Any

from torch.utils.data import Dataset

from textprep.compat.torchtext._absent import explain_absent

__all__ = ["to_map_style_dataset"]
__getattr__ = explain_absent(__name__)


def to_map_style_dataset(iter_data: Iterable[Any]) -> Dataset[Any]:
    """Read an iterable into memory, as a dataset that has a length and can be indexed."""
    return _ListDataset(list(iter_data))


class _ListDataset(Dataset[Any]):
    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]
