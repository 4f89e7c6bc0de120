"""TF-IDF of character n-grams, which need no words and so suit any script."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LENGTHS = (2, 3, 4, 5)
_BITS = 20
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Sparse(NamedTuple):
    """The cells that are not zero, in the order of the rows."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    shape: tuple[int, int]


def tf_idf(train: Sequence[str], others: Sequence[str], most_columns: int) -> tuple[Sparse, Sparse]:
    """Rows of unit length. The columns are the commonest n-grams of `train`."""
    counted = _counts(train), _counts(others)
    frequencies = np.bincount(counted[0].columns, minlength=2**_BITS)
    frequencies[frequencies <= _cut(frequencies[frequencies > 0], most_columns)] = 0
    columns, rarities = (frequencies > 0).cumsum() - 1, 1 + np.log((1 + len(train)) / (1 + frequencies))

    def weighted(counts: Sparse) -> Sparse:
        known = frequencies[counts.columns] > 0
        rows, hashes = counts.rows[known], counts.columns[known]
        values = (1 + np.log(counts.values[known])) * rarities[hashes]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        return Sparse(rows, columns[hashes], values.astype(np.float32), (counts.shape[0], columns[-1] + 1))

    return weighted(counted[0]), weighted(counted[1])


def _cut(frequencies: np.ndarray, most: int) -> int:
    """The frequency that at most this many n-grams exceed."""
    return 0 if len(frequencies) <= most else np.sort(frequencies)[-most - 1]


def _counts(texts: Sequence[str]) -> Sparse:
    """Each n-gram's column is its hash. None has a space inside it."""
    spaced = [f" {' '.join(text.lower().split())} " for text in texts]
    characters = np.frombuffer("".join(spaced).encode("utf-32-le"), np.uint32)
    rows = np.repeat(np.arange(len(texts)), list(map(len, spaced)))
    hashes, fits, cells = characters * _MIXER, np.ones(len(characters), bool), []
    for length in _LENGTHS:
        hashes = (hashes[:-1] + characters[length - 1 :]) * _MIXER
        fits = fits[:-1] & (rows[length - 1 :] == rows[: len(hashes)])
        cells.append((rows[: len(hashes)] << _BITS | (hashes >> (64 - _BITS)).astype(np.int64))[fits])
        fits &= characters[length - 1 :] != ord(" ")
    distinct, counts = np.unique(np.concatenate(cells), return_counts=True)
    return Sparse(distinct >> _BITS, distinct % 2**_BITS, counts, (len(texts), 2**_BITS))
