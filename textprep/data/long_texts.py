"""`--keep all`: a long row is read in windows, and its logits are the mean of theirs."""

from dataclasses import dataclass

import numpy as np

from textprep.config.topics import MAX_WINDOWS
from textprep.steps.ragged import Ragged


@dataclass(frozen=True)
class TextWindows:
    length: int
    # The special tokens at each end of a row, which every window repeats.
    begin: int
    end: int

    @property
    def longest_row(self) -> int:
        return self.length + (MAX_WINDOWS - 1) * self._room

    @property
    def _room(self) -> int:
        return self.length - self.begin - self.end

    def split(self, rows: Ragged) -> tuple[Ragged, np.ndarray]:
        """Cut the rows into windows. Return the windows, and how many each row has.

        They are spread evenly and overlap, so that all are full and may count the same.
        """
        excess = np.maximum(rows.lengths - self.length, 0)
        counts = 1 + -(-excess // self._room)
        row, number = _owners_and_places(counts)
        shifts = number * excess[row] // np.maximum(counts[row] - 1, 1)
        lengths = np.minimum(rows.lengths, self.length)[row]
        window, place = _owners_and_places(lengths)
        is_special = [place < self.begin, place >= self.length - self.end]
        shift = np.select(is_special, [0, excess[row][window]], shifts[window])
        return Ragged(rows.codes[rows.offsets[row][window] + place + shift], lengths), counts


def _owners_and_places(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each member's group and its place in that group, for groups of these sizes laid end to end."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners]
