"""A linear head on frozen embeddings: where few-shot starts, and what auto and audit judge by."""

import numpy as np
import pyarrow as pa
import torch

from textprep.base.hub import ModelFiles
from textprep.base.locks import torch_state
from textprep.config.settings import AuditSettings, FitSettings
from textprep.data.sentence_files import SentenceFiles
from textprep.data.splits.sample import RowSample
from textprep.inference.answers import Answers, Folding
from textprep.inference.model_folder import ModelSpec
from textprep.inference.predictor import Predictor
from textprep.inference.torch_backend import TorchBackend
from textprep.model.devices import Hardware
from textprep.model.head import SentenceHead
from textprep.model.loading import load_classifier
from textprep.runs.choices import Choices
from textprep.tasks import Task
from textprep.tasks.cells import targets_as_numpy
from textprep.tasks.classification import Classification
from textprep.training.linear import cross_validate_probe, fit_probe

_MAX_TOKENS = 60_000
_VERY_FEW_ROWS_A_CLASS = 20
_SOFT_PENALTY = 0.1


class Probe:
    """A head that is fitted to a sample. Its `answers` are out of fold, or None if no row can be held out."""

    def __init__(
        self,
        encoder: Predictor,
        sample: RowSample,
        known_embeddings: dict[tuple[str, int], np.ndarray],
        unscored: pa.RecordBatch | None = None,
    ) -> None:
        """Embed the sample's first rows, and cross-validate the head's penalty if there are folds.

        `unscored` rows, such as the labels' names, are learnt from but never held out.
        """
        task = sample.task
        # Only a row's first window counts, so that long texts do not leave the head with fewer rows.
        lengths = sample.ids.value_lengths().to_numpy()
        growth = lengths.sum() / np.minimum(lengths, encoder.spec.preprocessor.max_length).sum()
        self.sample = sample.first(tokens=_MAX_TOKENS * growth, rows_a_label=20)
        self._embeddings = _embed(encoder, self.sample, known_embeddings)
        self._targets = self.sample.targets
        folds = self.sample.folds
        if unscored:
            self._embeddings = np.concatenate([self._embeddings, encoder.embeddings(unscored["input_ids"])])
            self._targets = np.concatenate([self._targets, targets_as_numpy(unscored["label"])])
            folds = folds.with_unscored_rows(len(unscored))

        self._penalty = _SOFT_PENALTY
        self.answers = None
        if folds:
            self._penalty, logits = cross_validate_probe(task, self._embeddings, self._targets, folds)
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
            self._penalty = max(self._penalty, _SOFT_PENALTY)

    def output_layer(self) -> dict[str, torch.Tensor]:
        """Fit the head on all the rows, and return the state of a `SentenceHead`'s output layer."""
        task = self.sample.task
        weight, bias = fit_probe(task, self._embeddings, self._targets, self._penalty)
        if task.has_classes and not (is_seen := torch.tensor(task.totals(self._targets) > 0)).all():
            # The fit has ruled these labels out so firmly that training could not bring them back.
            weight[~is_seen] = 0
            bias[~is_seen] = bias[is_seen].min() if is_seen.any() else 0
        return {"weight": weight / SentenceHead.LENGTH, "bias": bias}


def sentence_encoder(
    files: ModelFiles, task: Task, settings: FitSettings | AuditSettings, hardware: Hardware
) -> Predictor:
    """Load a model for its embeddings. Its head is random, so its logits mean nothing."""
    stated = SentenceFiles.of(files)
    choices = Choices(settings)
    stated.check(files)
    choices.follow(stated)
    spec = ModelSpec(task, choices.preprocessor(files), None)
    with torch_state(), torch.random.fork_rng(devices=[]):
        model = load_classifier(files, len(task.labels), keep_head=False, sentence_pooling=stated.pooling)
    backend = TorchBackend(model.to(hardware.device).eval(), hardware)
    return Predictor(spec, backend, files, settings.eval_batch_size)


def _embed(encoder: Predictor, sample: RowSample, known: dict[tuple[str, int], np.ndarray]) -> np.ndarray:
    """Return the embeddings of the sample's rows, computing and adding to `known` those that it lacks."""
    keys = [(str(encoder.files), key) for key in sample.rows["input_key"].to_pylist()]
    new = {key: row for row, key in enumerate(keys) if key not in known}
    if new:
        known.update(zip(new, encoder.embeddings(sample.ids.take(list(new.values()))), strict=True))
    return np.stack([known[key] for key in keys])
