"""Fit an n-gram model by AdaGrad, on a stream of rows. Time is linear in the rows, and memory is bounded.

While it is fitted, a token's weights are the sum of its own and those of its character n-grams. The sum is
taken once at the end, so the character n-grams cost nothing in prediction.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack

from textprep.data.weights import weights_or_ones
from textprep.frames.blocks import Blocks
from textprep.ngram_model.features import FIRST_COLUMN, UNKNOWN_COLUMN, Features, Ngrams, in_parts
from textprep.ngram_model.model import NgramModel
from textprep.ngram_model.privacy import CommonKeys
from textprep.ngram_model.spelling import Spellings
from textprep.steps.ragged import Ragged
from textprep.tasks import Classification, Task
from textprep.tasks.cells import targets_as_numpy

# The weights are 32 MB in fp16, unless there are over a thousand labels.
_MAX_WEIGHTS = 2**24
_MIN_COLUMNS = 2**14
_MAX_COLUMNS = 2**20
_ROWS_TO_SEE = 600_000  # Over all epochs, within the next two limits.
_MIN_EPOCHS = 2
_MAX_EPOCHS = 12
_STEPS_AN_EPOCH = 24  # Within the next limits on a batch.
_MIN_BATCH_ROWS = 64
_MAX_BATCH_ROWS = 2048
_MAX_BATCH_TOKENS = 2**17
_MAX_BATCH_LOGITS = 2**21
_BIAS_RATE = 0.1  # As a share of the learning rate.
_DROPOUT = 0.2
_MARGIN = 4.0  # By which the right class's logit should lead, before a row stops pulling on the weights.

_Batch = tuple[Ragged, np.ndarray, np.ndarray]  # The ids, the targets, and the weights as [rows, 1].


@dataclass(frozen=True)
class Step:
    epoch: int
    rows: int
    learning_rate: float
    loss: float  # Summed over the rows.


class Fitter:
    """Fits an n-gram model to some rows.

    `rows` hold `input_ids`, targets as `label`, and any weights. `spellings` come from `character_ngrams`.
    """

    def __init__(
        self,
        task: Task,
        rows: Blocks,
        ngrams: Ngrams,
        spellings: Spellings,
        *,
        seed: int = 0,
        class_weights: np.ndarray | None = None,
    ) -> None:
        self._task = task
        self._rows = rows
        self._seed = seed
        self._class_weights = None if class_weights is None else class_weights.astype(np.float32)
        row_counts = np.zeros(ngrams.key_count, np.int32)
        common = CommonKeys(ngrams, spellings.letter_sums)
        target_sums = np.zeros(len(task.labels))
        self.row_count = 0
        for ids, targets, weights in self._batches(_MAX_BATCH_ROWS, seed=None):
            np.add.at(row_counts, ngrams.counts(ids).indices, np.int32(1))
            common.add(ids)
            target_sums += (task.as_matrix(targets) * weights).sum(axis=0)
            self.row_count += len(targets)
        row_counts[~common.is_common] = 0

        max_columns = int(np.clip(_MAX_WEIGHTS // len(task.labels), _MIN_COLUMNS, _MAX_COLUMNS))
        self._features, self._sharing = _choose_columns(
            ngrams, spellings.ngrams, row_counts, self.row_count, max_columns
        )
        self._parameters = np.zeros((self._sharing.shape[1], len(task.labels)), np.float32)
        self._squared_gradients = np.ones(len(self._parameters), np.float32)
        self._bias = task.logits_for((target_sums + 0.5) / (self.row_count + 1)).astype(np.float32)
        self.epochs = int(np.clip(round(_ROWS_TO_SEE / max(self.row_count, 1)), _MIN_EPOCHS, _MAX_EPOCHS))
        self._batch_rows = int(
            np.clip(math.ceil(self.row_count / _STEPS_AN_EPOCH), _MIN_BATCH_ROWS, _MAX_BATCH_ROWS)
        )

    def count_steps(self) -> int:
        return sum(1 for epoch in range(self.epochs) for _ in self._epoch(epoch))

    def steps(self) -> Iterator[Step]:
        """Fit the model, one batch at a time. The learning rate falls linearly to zero."""
        generator = np.random.default_rng(self._seed)
        rows_seen = 0
        for epoch in range(self.epochs):
            for ids, targets, weights in self._epoch(epoch):
                rate = _learning_rate(self._task) * (1 - rows_seen / (self.epochs * self.row_count))
                rows_seen += len(targets)
                loss = self._update(ids, targets, weights, rate, generator)
                yield Step(epoch, len(targets), rate, loss)

    def fit(self) -> NgramModel:
        for _ in self.steps():
            pass
        return self.model()

    def model(self) -> NgramModel:
        weights = (self._sharing @ self._parameters).astype(np.float16).astype(np.float32)
        return NgramModel(self._features, weights, self._bias.copy())

    def _epoch(self, epoch: int) -> Iterator[_Batch]:
        return self._batches(self._batch_rows, seed=[self._seed, epoch])

    def _batches(self, max_rows: int, seed: list[int] | None) -> Iterator[_Batch]:
        max_rows = min(max_rows, max(_MAX_BATCH_LOGITS // len(self._task.labels), 1))
        for frame in self._rows.frames(seed=seed):
            ids = Ragged.of(frame["input_ids"], "Training", "ids")
            weights = weights_or_ones(frame).astype(np.float32)[:, None]
            for rows, part in in_parts(ids, max_rows=max_rows, max_tokens=_MAX_BATCH_TOKENS):
                yield part, targets_as_numpy(frame["label"][rows]), weights[rows]

    def _update(
        self,
        ids: Ragged,
        targets: np.ndarray,
        weights: np.ndarray,
        rate: float,
        generator: np.random.Generator,
    ) -> float:
        features = self._features(ids)
        is_kept = generator.random(features.nnz, np.float32) >= _DROPOUT
        features.data *= np.where(features.indices < FIRST_COLUMN, 1, is_kept / (1 - _DROPOUT))
        features.eliminate_zeros()
        columns, features = _without_empty_columns(features)
        used, sharing = _without_empty_columns(self._sharing[columns])
        parameters = self._parameters[used]
        logits = features @ (sharing @ parameters) + self._bias

        slopes = self._slopes(logits, targets) * weights
        gradients = sharing.T @ (features.T @ slopes)
        # One running sum serves all the labels of an n-gram, which saves memory and treats the labels alike.
        self._squared_gradients[used] += np.einsum("ij,ij->i", gradients, gradients)
        gradients *= (rate / np.sqrt(self._squared_gradients[used]))[:, None]
        parameters -= gradients
        self._parameters[used] = parameters
        self._bias -= _BIAS_RATE * rate * slopes.mean(axis=0)
        return float((self._task.outcomes(logits, targets).losses * weights[:, 0]).sum())

    def _slopes(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the derivative of each row's loss by its logits."""
        task = self._task
        wanted = task.as_matrix(targets)
        weights = self._class_weights
        if not task.has_classes:
            return logits - wanted
        if isinstance(task, Classification):
            margin = (
                _MARGIN if targets.ndim == 1 else 0.0
            )  # A teacher's probabilities are fitted as they are.
            slopes = task.probabilities(logits - margin * wanted) - wanted
            return slopes if weights is None else slopes * (wanted @ weights)[:, None]
        probabilities = task.probabilities(logits)
        pulls_up = wanted * (1 - probabilities)
        return (1 - wanted) * probabilities - (pulls_up if weights is None else pulls_up * weights)


def _learning_rate(task: Task) -> float:
    """Return the learning rate. It is higher with many classes, which spread each row's gradient thinly."""
    if isinstance(task, Classification):
        return 1 + math.log(len(task.labels)) / 4
    return 1.5 if task.has_classes else 0.3


def _choose_columns(
    ngrams: Ngrams, spellings: csr_array, row_counts: np.ndarray, rows: int, max_columns: int
) -> tuple[Features, csr_array]:
    """Return the features, and a matrix of columns by parameters that gives each column its weights.

    The commonest n-grams get columns, and parameters of their own. Any room that is left goes to the tokens
    that never occurred, but that share character n-grams with tokens that did.
    """
    seen = _commonest(row_counts, max_columns)
    seen_tokens = seen[seen < ngrams.vocab_size]
    shared = _commonest(np.bincount(spellings[seen_tokens].indices, minlength=1), max_columns)
    spellings = spellings[:, shared]
    alike = np.setdiff1d(np.flatnonzero(np.diff(spellings.indptr)), seen_tokens)
    keys = np.concatenate([seen, alike[: max_columns - len(seen)]])

    # The columns that stand for no single n-gram are weighed like a pair of tokens that never occurred.
    all_keys = np.concatenate([np.full(FIRST_COLUMN, ngrams.vocab_size), keys])
    counts = np.concatenate([np.zeros(FIRST_COLUMN), row_counts[keys]])
    features = Features(ngrams, keys, ngrams.rarities(all_keys, counts, rows))

    has_own = np.ones(FIRST_COLUMN + len(seen), np.float32)
    has_own[UNKNOWN_COLUMN] = 0
    own = diags_array(has_own, shape=(len(all_keys), len(has_own)))
    spellings.resize((ngrams.vocab_size + 1, len(shared)))  # Its new last row is empty.
    sharing = hstack([own.tocsr(), spellings[np.minimum(all_keys, ngrams.vocab_size)]], format="csr")
    return features, sharing


def _commonest(counts: np.ndarray, limit: int) -> np.ndarray:
    """Return the places of the highest counts above zero, in rising order of place."""
    places = np.flatnonzero(counts > 0)  # NumPy searches booleans many times as fast as integers.
    if len(places) <= limit:
        return places
    return np.sort(places[np.argsort(-counts[places], kind="stable")[:limit]])


def _without_empty_columns(matrix: csr_array) -> tuple[np.ndarray, csr_array]:
    """Return the numbers of the columns that hold a value, and the matrix of only those columns."""
    is_used = np.zeros(matrix.shape[1], bool)
    is_used[matrix.indices] = True
    used = np.flatnonzero(is_used)
    new_numbers = np.empty(matrix.shape[1], np.int32)
    new_numbers[used] = np.arange(len(used))
    cells = (matrix.data, new_numbers.take(matrix.indices), matrix.indptr)
    return used, csr_array(cells, shape=(matrix.shape[0], len(used)))
