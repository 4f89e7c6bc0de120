"""A long row is read in windows, and its logits are the mean of theirs."""

from dataclasses import dataclass

import numpy as np

from textprep.config.topics import MAX_WINDOWS
from textprep.steps.ragged import Ragged


@dataclass(frozen=True)
class TextWindows:
    length: int
    # The tokens at each end of a row that every window repeats: the special ones, and the model's prefix.
    begin: int
    end: int

    @property
    def span(self) -> int:
        """The length of a row that fills `MAX_WINDOWS` windows."""
        return self.length + (MAX_WINDOWS - 1) * self._room

    @property
    def _room(self) -> int:
        return self.length - self.begin - self.end

    def are_needed(self, rows: Ragged) -> bool:
        return len(rows.codes) > self.length and rows.lengths.max() > self.length

    def split(self, rows: Ragged, *, tokens: int | None = None, turn: int = 0) -> tuple[Ragged, np.ndarray]:
        """Cut the rows into windows. Return the windows, and how many each row has.

        They are spread evenly and overlap, so that all are full and may count the same. With `tokens`, a row
        gets only as many as a row of that length would. They come from all over the row, and each `turn`
        moves them on by one window.
        """
        excess = np.maximum(rows.lengths - self.length, 0)
        needed = 1 + -(-excess // self._room)
        counts = np.minimum(needed, 1 + -(-max(tokens - self.length, 0) // self._room)) if tokens else needed
        row, number = _owners_and_places(counts)
        number = number * needed[row] // counts[row] + turn * (needed > counts)[row]
        shifts = number % needed[row] * excess[row] // np.maximum(needed[row] - 1, 1)
        lengths = np.minimum(rows.lengths, self.length)[row]
        window, place = _owners_and_places(lengths)
        is_special = [place < self.begin, place >= self.length - self.end]
        shift = np.select(is_special, [0, excess[row][window]], shifts[window])
        return Ragged(rows.codes[rows.offsets[row][window] + place + shift], lengths), counts


def _owners_and_places(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each member's group and its place in that group, for groups of these sizes laid end to end."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners]
