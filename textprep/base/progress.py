"""Show how many rows a model has finished: as a bar on a terminal, and elsewhere as occasional lines."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_SECONDS_BEFORE_A_BAR = 2


class RowProgress:
    """A report of progress through rows. Call it with the number of rows that have just been finished."""

    def __init__(self, bar: tqdm) -> None:
        self._bar = bar
        self._start = self._last_line = time.monotonic()
        self._new_rows = 0
        self._earlier_rows = 0

    def __call__(self, rows: int) -> None:
        self._new_rows += rows
        self._bar.update(rows)
        now = time.monotonic()
        if self._bar.disable and now - self._last_line >= _SECONDS_BETWEEN_LINES:
            done = self._earlier_rows + self._new_rows
            of_total = f" of {self._bar.total:,}" if self._bar.total else ""
            speed = self._new_rows / (now - self._start or 1)
            logger.info(f"{done:,}{of_total} rows are done, at {speed:,.0f} rows a second.")
            self._last_line = now

    def skip(self, rows: int) -> None:
        """Count rows that an earlier job has finished. They do not add to the speed in a line."""
        self._earlier_rows += rows
        self._bar.update(rows)


@contextmanager
def row_progress(total: int | None = None) -> Iterator[RowProgress]:
    is_shown = logger.isEnabledFor(logging.INFO)
    options = {"unit": "row", "dynamic_ncols": True, "leave": False, "delay": _SECONDS_BEFORE_A_BAR}
    with tqdm(total=total, disable=None if is_shown else True, **options) as bar:  # type: ignore[call-overload]
        yield RowProgress(bar)
