"""A random sample of the training rows, of bounded size, for the baselines and for a head's start."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.data.preprocessor import unpadded_ids
from textprep.data.splits.folds import Folds, deal_folds
from textprep.data.splits.history import History
from textprep.data.splits.keys import key_columns
from textprep.data.weights import WEIGHT_COLUMN, weights_of
from textprep.errors import TextprepError
from textprep.frames.origin import FILE_COLUMN, LINE_COLUMN
from textprep.steps.columns import assign
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import Outcomes, Task
from textprep.tasks.cells import targets_as_numpy

logger = logging.getLogger(__name__)

_MAX_TOKENS = 400_000
_MAX_CHARACTERS = 5000  # Of a text, which is kept only for the report to quote.
# A linear model has a logit for each row and label. To hold every label, a sample may have this many.
_MAX_LOGITS = 2**25
_MIN_ROWS_A_LABEL = 2  # One to learn from while the other is held out.
_MAX_CROSS_VALIDATED_ROWS = 200_000


def check_fits_in_one_sample(rows: int, task: Task) -> None:
    limit = min(_MAX_CROSS_VALIDATED_ROWS, _MAX_LOGITS // len(task.labels))
    if rows > limit:
        raise TextprepError(
            f"--folds takes up to {limit:,} rows with this many labels, and there are {rows:,}. Leave it "
            "out: with so many rows, the dev rows give a precise score."
        )


@dataclass(frozen=True)
class RowSample:
    """A sample of rows, with their token ids and targets.

    The rows are in random order, so the first rows are a fair sample too. Rare labels' rows come last.
    """

    task: Task
    tokenizer: Tokenizer
    rows: pa.RecordBatch  # `input_ids`, `label` as targets, the keys, `is_learnt`, and texts and origin.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def ids(self) -> pa.Array:
        return self.rows["input_ids"]

    @cached_property
    def targets(self) -> np.ndarray:
        return targets_as_numpy(self.rows["label"])

    @property
    def weights(self) -> np.ndarray | None:
        """Each row's weight in the loss, if they differ. A row of weight 0 is scored, but never learnt."""
        return weights_of(self.rows)

    @cached_property
    def folds(self) -> Folds:
        return deal_folds(self.task, self.rows, self.targets)

    def first(self, *, tokens: float, rows_a_label: int) -> Self:
        """Take so many tokens' worth of rows, or more where the labels need them."""
        count = max(_rows_within(self.ids, tokens), rows_a_label * len(self.task.labels))
        return replace(self, rows=self.rows.take(_with_every_label(self.task, self.targets, count)))

    def unknown_share(self) -> float:
        """Return the share of tokens that the tokenizer does not know."""
        vocab = self.tokenizer.vocab
        return (
            0.0 if vocab.default is None else np.mean(self.ids.flatten().to_numpy() == vocab[vocab.default])
        )

    def trivial_outcomes(self) -> Outcomes:
        logits = np.tile(self.task.trivial_logits(self.targets), (len(self), 1))
        return self.task.tuned(self.task.outcomes(logits, self.targets))[1]


class Sampler:
    """Keeps the rows that draw the lowest random numbers, and a few rows of each label that those lack."""

    def __init__(self, task: Task, tokenizer: Tokenizer, *, keeps_all: bool = False) -> None:
        self._keeps_all = keeps_all
        self._task = task
        self._tokenizer = tokenizer
        self._generator = np.random.default_rng(0)
        self._rows: pa.RecordBatch | None = None
        self._highest_draw = 1.0
        self._is_rare = np.ones(len(task.labels), bool)
        self._is_seen = np.zeros(len(task.labels), bool)

    def add(self, frame: pa.RecordBatch, targets: np.ndarray) -> None:
        draws = self._generator.random(len(frame))
        is_kept = draws < self._highest_draw
        rows, labels = self._task.rows_and_labels(targets)
        is_kept[rows[self._is_rare[labels]]] = True
        self._is_seen[labels] = True
        if not is_kept.any():
            return
        frame = frame.filter(is_kept)
        ids = unpadded_ids(frame).to_arrow().cast(pa.large_list(pa.int32()))
        names = [name for name in ("text", "pair") if name in frame.schema.names]
        texts = {name: pc.utf8_slice_codeunits(frame[name], 0, _MAX_CHARACTERS) for name in names}
        kept = key_columns(frame, "label", WEIGHT_COLUMN, FILE_COLUMN, LINE_COLUMN)
        new = assign(kept, **texts, input_ids=ids, draw=draws[is_kept])
        self._trim(
            new if self._rows is None else pa.concat_batches([self._rows, new.cast(self._rows.schema)])
        )

    def sample(self, history: History) -> RowSample:
        assert self._rows is not None
        rows = assign(self._rows, is_learnt=history.has_learnt(self._rows))
        sample = RowSample(self._task, self._tokenizer, rows)
        is_sampled = _label_counts(self._task, sample.targets) > 0
        if missing := int((self._is_seen & ~is_sampled).sum()):
            logger.warning(
                f"There are too many labels for one sample: {missing:,} of the labels are missing from the "
                f"sample of {len(sample):,} rows. The baselines learn from that sample, and so does a "
                "few-shot head before training."
            )
        return sample

    def _trim(self, rows: pa.RecordBatch) -> None:
        rows = rows.sort_by("draw")
        if self._keeps_all:
            self._rows = rows
            return
        count = max(2, min(_rows_within(rows["input_ids"], _MAX_TOKENS), self._task.rows_at_once))
        if count < len(rows):
            self._highest_draw = min(self._highest_draw, rows["draw"][count].as_py())
        count = min(count, int(rows["draw"].to_numpy().searchsorted(self._highest_draw)))
        targets = targets_as_numpy(rows["label"])
        kept = _with_every_label(self._task, targets, count)
        self._is_rare = _label_counts(self._task, targets[kept]) < _MIN_ROWS_A_LABEL
        self._rows = rows.take(kept)


def _rows_within(ids: pa.Array, tokens: float) -> int:
    return int(ids.value_lengths().to_numpy().cumsum().searchsorted(tokens, "right"))


def _label_counts(task: Task, targets: np.ndarray) -> np.ndarray:
    return np.bincount(task.rows_and_labels(targets)[1], minlength=len(task.labels))


def _with_every_label(task: Task, targets: np.ndarray, count: int) -> np.ndarray:
    """Number the first `count` rows, and each label's first few rows where those come later."""
    rows, labels = task.rows_and_labels(targets)
    by_label = labels.argsort(kind="stable")
    ranks = np.arange(len(labels)) - labels[by_label].searchsorted(labels[by_label])
    room = max(_MAX_LOGITS // len(task.labels) - count, 0)
    is_needed = (ranks < _MIN_ROWS_A_LABEL) & (rows[by_label] >= count)
    # Where there is not room for all, every label's first row goes before any label's second.
    later_rows = rows[by_label][is_needed][ranks[is_needed].argsort(kind="stable")[:room]]
    return np.union1d(np.arange(min(count, len(targets))), later_rows)
