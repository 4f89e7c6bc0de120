"""A linear head on frozen embeddings: where few-shot starts, and what auto judges by."""

import numpy as np
import pyarrow as pa
import torch

from textprep.data.splits.sample import RowSample
from textprep.data.weights import weights_or_ones
from textprep.inference.answers import Answers, Folding
from textprep.inference.predictor import Predictor
from textprep.model.head import SentenceHead
from textprep.runs.embedding import embed
from textprep.tasks.cells import targets_as_numpy
from textprep.tasks.classification import Classification
from textprep.training.linear import cross_validate_probe, fit_probe

_MAX_TOKENS = 60_000
_VERY_FEW_ROWS_A_CLASS = 20
_SOFT_PENALTY = 0.1


class Probe:
    """A head that is fitted to a sample. Its `answers` are out of fold, or None if no row is held out."""

    def __init__(
        self,
        encoder: Predictor,
        sample: RowSample,
        known_embeddings: dict[tuple[str, int], np.ndarray],
        unscored: pa.RecordBatch | None = None,
        penalty: float | None = None,
    ) -> None:
        """Embed the sample's first rows. Unless the head's `penalty` is given, cross-validate it.

        `unscored` rows, such as the labels' names, are learnt from but never held out.
        """
        task = sample.task
        # Only a row's first window counts, so that long texts do not leave the head with fewer rows.
        lengths = sample.ids.value_lengths().to_numpy()
        growth = lengths.sum() / np.minimum(lengths, encoder.spec.preprocessor.max_length).sum()
        self.sample = sample.first(tokens=_MAX_TOKENS * growth, rows_a_label=20)
        self._embeddings = embed(encoder, self.sample.rows, known_embeddings)
        self._targets = self.sample.targets
        self._weights = weights_or_ones(self.sample.rows)
        folds = self.sample.folds
        if unscored:
            self._embeddings = np.concatenate([self._embeddings, encoder.embeddings(unscored["input_ids"])])
            self._targets = np.concatenate([self._targets, targets_as_numpy(unscored["label"])])
            self._weights = np.concatenate([self._weights, np.ones(len(unscored))])
            folds = folds.with_unscored_rows(len(unscored))

        self.penalty = penalty or _SOFT_PENALTY
        self.answers = None
        if penalty:
            return
        if folds:
            self.penalty, logits = cross_validate_probe(
                task, self._embeddings, self._targets, folds, self._weights
            )
            scored = self.sample.rows.filter(self.sample.folds.is_scored)
            outcomes = task.tuned(task.outcomes(logits, self._targets[folds.is_scored]))[1]
            self.answers = Answers(
                outcomes,
                lambda: [scored],
                "cross_validation",
                folding=Folding("frozen embeddings", len(folds)),
            )
        if isinstance(task, Classification) and len(sample) < _VERY_FEW_ROWS_A_CLASS * len(task.labels):
            # A head that is sure of every row already would leave the encoder nothing to learn.
            self.penalty = max(self.penalty, _SOFT_PENALTY)

    def output_layer(self) -> dict[str, torch.Tensor]:
        """Fit the head on all the rows, and return the state of a `SentenceHead`'s output layer."""
        task = self.sample.task
        weight, bias = fit_probe(task, self._embeddings, self._targets, self.penalty, weights=self._weights)
        if (
            task.has_classes
            and not (is_seen := torch.tensor(task.totals(self._targets[self._weights > 0]) > 0)).all()
        ):
            # The fit has ruled these labels out so firmly that training could not bring them back.
            weight[~is_seen] = 0
            bias[~is_seen] = bias[is_seen].min() if is_seen.any() else 0
        return {"weight": weight / SentenceHead.LENGTH, "bias": bias}
