"""A head fitted on frozen embeddings: where few-shot starts, and what auto and audit judge by."""

import numpy as np
import torch

from textprep.config.settings import DeviceSettings
from textprep.hub import ModelFiles
from textprep.inference.model_folder import ModelSpec
from textprep.inference.predictor import Predictor
from textprep.inference.torch_backend import TorchBackend
from textprep.locks import torch_state
from textprep.model.devices import Hardware
from textprep.model.head import SentenceHead
from textprep.model.loading import load_classifier
from textprep.runs.sample import Sample
from textprep.tasks.classification import Classification
from textprep.training.linear import cross_validate_probe, fit_probe

_MOST_TOKENS = 60_000
_VERY_FEW_ROWS_A_CLASS, _SOFT_PENALTY = 20, 0.1


class Probe:
    """`outcomes` are cross-validated."""

    def __init__(self, predictor: Predictor, sample: Sample, label_names: Sample | None = None) -> None:
        task, rows = sample.task, sample.first(tokens=_MOST_TOKENS, rows_a_label=20)
        parts = [rows, label_names] if label_names else [rows]
        self._task, self._targets = task, np.concatenate([part.targets for part in parts])
        self._embeddings = np.concatenate([predictor.embeddings(part.ids) for part in parts])
        folds = np.pad(rows.folds, (0, len(self._targets) - len(rows)), constant_values=-1)
        self._penalty, logits = cross_validate_probe(task, self._embeddings, self._targets, folds)
        self.outcomes = task.tuned(task.outcomes(logits, rows.targets))[1]
        if isinstance(task, Classification) and len(sample) < _VERY_FEW_ROWS_A_CLASS * len(task.labels):
            # A head that is sure of every row already would leave the encoder nothing to learn.
            self._penalty = max(self._penalty, _SOFT_PENALTY)

    def output_layer(self) -> dict[str, torch.Tensor]:
        """The state of a `SentenceHead`'s, fitted on all the rows."""
        weight, bias = fit_probe(self._task, self._embeddings, self._targets, self._penalty)
        if self._task.has_classes and not (seen := torch.tensor(self._task.totals(self._targets) > 0)).all():
            # The fit has ruled these labels out so firmly that training could not bring them back.
            weight[~seen], bias[~seen] = 0, bias[seen].min() if seen.any() else 0
        return {"weight": weight / SentenceHead.LENGTH, "bias": bias}


def sentence_encoder(
    files: ModelFiles, spec: ModelSpec, settings: DeviceSettings, hardware: Hardware
) -> Predictor:
    """Only its embeddings mean anything."""
    with torch_state(), torch.random.fork_rng(devices=[]):
        model = load_classifier(files, len(spec.task.labels), keep_head=False, mean_pooled=True)
    return Predictor(spec, TorchBackend(model.to(hardware.device).eval(), hardware), settings.eval_batch_size)
