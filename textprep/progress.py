"""Show how many rows a model has finished: as a bar on a terminal, and elsewhere as occasional lines."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_SECONDS_BEFORE_A_BAR = 2


@contextmanager
def row_progress(total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of rows that have just been finished."""
    is_shown = logger.isEnabledFor(logging.INFO)
    start = last_line = time.monotonic()
    done = 0

    def advance(rows: int) -> None:
        nonlocal done, last_line
        done += rows
        bar.update(rows)
        if bar.disable and (now := time.monotonic()) - last_line >= _SECONDS_BETWEEN_LINES:
            of_total = f" of {total:,}" if total else ""
            logger.info(
                f"{done:,}{of_total} rows are done, at {done / (now - start or 1):,.0f} rows a second."
            )
            last_line = now

    options = {"unit": "row", "dynamic_ncols": True, "leave": False, "delay": _SECONDS_BEFORE_A_BAR}
    with tqdm(total=total, disable=None if is_shown else True, **options) as bar:  # type: ignore[call-overload]
        yield advance
