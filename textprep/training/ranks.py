"""The processes that train together, and what they exchange apart from gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """A process that trains alone. `distributed.py` has the class for several."""

    rank: int = 0
    count: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum(self, *values: float) -> list[float]:
        return list(values)

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, on every rank."""
        return [value]

    def on_main(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0 alone. All ranks get its result or its error, so none waits for ever."""
        return action()

    def share(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """Give rank 0's CPU tensors to every rank, so that the machines need no common disk."""
        return tensors
