"""How far a loop has taken a pass over a graph, which decides where the next pass begins."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from textprep.pipes.checks import running_frames

T = TypeVar("T")


class Progress:
    """How far a pass has come. A pass has ended once it is complete, or once the loop has left it."""

    def __init__(self, taken: int = 0, is_complete: bool = False, has_ended: bool = False) -> None:
        self._taken, self._is_complete, self._has_ended = taken, is_complete, has_ended
        self._loader: dict[str, Any] | None = None

    @classmethod
    def of_starting_workers(cls) -> "Progress | None":
        """Follow the DataLoader that is resetting its workers for a new pass, if one is."""
        for frame in running_frames():
            if frame.f_code.co_qualname.endswith("MultiProcessingDataLoaderIter._reset"):
                progress, iterator = cls(), frame.f_locals["self"]
                progress._loader = vars(iterator)  # The iterator itself must be free to end its workers.
                weakref.finalize(iterator, progress._end)
                return progress
        return None

    def follow(self, batches: Iterable[T]) -> Iterator[T]:
        try:
            for batch in batches:
                self._taken += 1
                yield batch
            self._is_complete = True
        finally:
            self._end()

    @property
    def taken(self) -> int:
        return self._taken if self._loader is None else self._loader.get("_rcvd_idx", 0)

    @property
    def is_complete(self) -> bool:
        return self._is_complete if self._loader is None else 0 < self.taken == self._loader["_send_idx"]

    @property
    def has_begun(self) -> bool:
        """Whether the loop has used the pass. Lightning starts the workers twice for an epoch."""
        return self.taken > 0 or self.is_complete

    @property
    def has_ended(self) -> bool:
        if self._loader is None:
            return self._has_ended
        return self.has_begun and not any(self._loader["_workers_status"])

    @property
    def has_waiting_workers(self) -> bool:
        return self._loader is not None and not self.has_begun

    def _end(self) -> None:
        self._taken, self._is_complete = self.taken, self.is_complete
        self._has_ended, self._loader = True, None

    def __reduce__(self) -> tuple[type, tuple[int, bool, bool]]:
        return Progress, (self.taken, self.is_complete, self.has_ended)
