"""torchtext.data.functional"""

from collections.abc import Iterable
from typing import Any

from torch.utils.data import Dataset

__all__ = ["to_map_style_dataset"]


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
