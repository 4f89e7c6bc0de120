"""Counts rows that have some fault, for one warning at the end."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from textprep.base.notices import row_logger
from textprep.frames.origin import place

logger = row_logger(__name__)

_PLACES_SHOWN = 10


@dataclass
class Tally:
    """A count of rows with some fault, and where the first few are."""

    rows: int = 0
    places: list[str] = field(default_factory=list)

    def add(self, frame: pa.RecordBatch, faulty: np.ndarray) -> None:
        rows = np.flatnonzero(faulty)
        self.rows += len(rows)
        self.places += [place(frame, row) for row in rows[: _PLACES_SHOWN - len(self.places)].tolist()]

    def report(self, what: str) -> None:
        if self.rows:
            more = f"; and {self.rows - len(self.places):,} more" if self.rows > len(self.places) else ""
            rows = "1 row" if self.rows == 1 else f"{self.rows:,} rows"
            logger.warning("%s %s: %s%s.", rows, what, "; ".join(self.places), more)
