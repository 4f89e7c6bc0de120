"""Turn rows of ids into TF-IDF features.

Every n-gram has a number, its key. A token's key is its id. A pair of neighbouring tokens is hashed to a key
above the ids. A model's folder stores keys, so how they are computed is part of that format.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, hstack

from textprep.steps.ragged import Ragged

HASH_BITS = 22
# The first two columns stand for no single n-gram.
UNKNOWN_COLUMN = 0  # Every n-gram that has no column of its own. Its weights stay zero.
SIMILARITY_COLUMN = 1  # For pairs of texts: the cosine between the two.
FIRST_COLUMN = 2

_KEY_BITS = 26  # Every key fits, with a vocabulary of up to 60 million tokens.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_PAIR_WEIGHT = 0.7  # A pair of tokens is rarer than a token, but no more telling.


@dataclass(frozen=True)
class Ngrams:
    vocab_size: int
    separator_id: int | None = None  # If the rows are pairs of texts: the id that ends the first.

    @property
    def key_count(self) -> int:
        return self.vocab_size + 2**HASH_BITS

    def counts(self, ids: Ragged) -> csr_array:
        """Return a matrix of rows by keys, with the number of times that each n-gram occurs."""
        keys = self.keys(ids)
        return self._counted(keys.ravel(), ids.offsets * keys.shape[1])

    def keys(self, ids: Ragged) -> np.ndarray:
        """Return, for each token, its own key and then those of the other n-grams that end in it."""
        tokens = self._tokens(ids)
        previous = np.roll(tokens, 1)
        previous[ids.offsets[:-1][ids.lengths > 0]] = self.vocab_size
        keys = [tokens]
        if self.separator_id is None:
            keys.append(self._hashed(previous, tokens))
        else:
            # It matters which of the two texts holds a token, and whether the other text holds it too.
            rows, is_second = self._places(ids)
            cells = rows * self.vocab_size + tokens
            is_shared = np.isin(cells, cells[is_second]) & np.isin(cells, cells[~is_second])
            keys.append(self._hashed(previous + is_second * 2 * self.vocab_size, tokens))
            keys.append(self._hashed(4 * self.vocab_size + np.where(is_shared, 2, is_second), tokens))
        return np.stack(keys, axis=1)

    def text_numbers(self, ids: Ragged) -> np.ndarray:
        """Return the number of each token's text. Each row takes two numbers, whether or not it is a pair."""
        rows, is_second = self._places(ids)
        return 2 * rows + is_second

    def token_counts_of_each_text(self, ids: Ragged) -> list[csr_array]:
        rows, is_second = self._places(ids)
        tokens = self._tokens(ids)
        ends = np.arange(len(ids.lengths) + 1)
        return [
            self._counted(tokens[side], rows[side].searchsorted(ends)) for side in (~is_second, is_second)
        ]

    def rarities(self, keys: np.ndarray, row_counts: np.ndarray, rows: int) -> np.ndarray:
        """Weigh n-grams by the root of their IDF. The plain IDF would make rare ones too easy to memorise."""
        weights = np.sqrt(1 + np.log((1 + rows) / (1 + row_counts)))
        return np.where(keys < self.vocab_size, weights, _PAIR_WEIGHT * weights).astype(np.float32)

    def _tokens(self, ids: Ragged) -> np.ndarray:
        """Return the ids, capped at the last of the vocabulary.

        A user's graph may hold ids that its tokenizer lacks.
        """
        return np.minimum(ids.codes, self.vocab_size - 1, dtype=np.int32)

    def _hashed(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        numbers = first.astype(np.uint64)
        numbers *= np.uint64(self.vocab_size)
        numbers += second.view(np.uint32)
        numbers *= _MIXER
        numbers >>= np.uint64(64 - HASH_BITS)
        return numbers.astype(np.int32) + self.vocab_size

    def _places(self, ids: Ragged) -> tuple[np.ndarray, np.ndarray]:
        """Return each token's row, and whether the token belongs to that row's second text."""
        rows = np.repeat(np.arange(len(ids.lengths)), ids.lengths)
        separators_before = np.append(0, np.cumsum(ids.codes == self.separator_id))
        return rows, separators_before[:-1] > separators_before[ids.offsets[rows]]

    def _counted(self, keys: np.ndarray, offsets: np.ndarray) -> csr_array:
        cells = (np.ones(len(keys), np.float32), _sorted_in_rows(keys, offsets), offsets.astype(np.int32))
        matrix = csr_array(cells, shape=(len(offsets) - 1, self.key_count))
        matrix.has_sorted_indices = True
        matrix.sum_duplicates()
        return matrix


@dataclass(frozen=True)
class Features:
    ngrams: Ngrams
    keys: np.ndarray  # Those of the columns from `FIRST_COLUMN` on.
    rarities: np.ndarray  # One for each column.
    _column_of_key: np.ndarray = field(init=False, repr=False)

    def __post_init__(self) -> None:
        columns = np.zeros(self.ngrams.key_count, np.int32)
        columns[self.keys] = FIRST_COLUMN + np.arange(len(self.keys))
        object.__setattr__(self, "_column_of_key", columns)

    def __call__(self, ids: Ragged) -> csr_array:
        """Return a matrix of rows by columns. Unknown n-grams count in a row's length, and so weaken it."""
        counts = self.ngrams.counts(ids)
        columns = self._columns(counts)
        cells = (self._unit_values(counts, columns), columns, counts.indptr)
        matrix = csr_array(cells, shape=(len(ids.lengths), len(self.rarities)))
        if self.ngrams.separator_id is None:
            return matrix
        first, second = self.ngrams.token_counts_of_each_text(ids)
        for text in (first, second):
            text.data = self._unit_values(text, self._columns(text))
        cosines = csr_array(first.multiply(second).sum(axis=1)[:, None])
        return hstack([matrix[:, :SIMILARITY_COLUMN], cosines, matrix[:, FIRST_COLUMN:]], format="csr")

    def _columns(self, counts: csr_array) -> np.ndarray:
        """Look up each key's column. Every key is in range, and "wrap" is NumPy's fastest mode."""
        return self._column_of_key.take(counts.indices, mode="wrap")

    def _unit_values(self, counts: csr_array, columns: np.ndarray) -> np.ndarray:
        """Weigh the counts, and scale each row to unit length."""
        values = np.log(counts.data)
        values += 1
        values *= self.rarities.take(columns)
        sizes = np.diff(counts.indptr)
        lengths = np.sqrt(np.add.reduceat(values * values, counts.indptr[:-1][sizes > 0]))
        values /= np.repeat(lengths, sizes[sizes > 0])
        return values


def _sorted_in_rows(keys: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Sort each row's keys. With the row's number in the spare bits, NumPy sorts 64 rows in one fast call."""
    numbers = np.arange(len(offsets) - 1, dtype=np.uint32) << _KEY_BITS
    numbered = np.repeat(numbers, np.diff(offsets))
    numbered |= keys.view(np.uint32)
    rows_a_call = 2 ** (32 - _KEY_BITS)
    for start, stop in pairwise([*offsets[:-1:rows_a_call].tolist(), len(keys)]):
        numbered[start:stop].sort()
    numbered &= 2**_KEY_BITS - 1
    return numbered.view(np.int32)


def in_parts(ids: Ragged, *, max_rows: int, max_tokens: int) -> Iterator[tuple[slice, Ragged]]:
    """Cut the rows into runs of bounded size. A row with more tokens than that is a run of its own."""
    offsets = ids.offsets
    start = 0
    while start < len(ids.lengths):
        fitting = int(offsets.searchsorted(offsets[start] + max_tokens, "right")) - 1
        end = min(max(fitting, start + 1), start + max_rows)
        yield slice(start, end), Ragged(ids.codes[offsets[start] : offsets[end]], ids.lengths[start:end])
        start = end
