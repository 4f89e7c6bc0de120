"""Carry a trained head over to a run's labels, which may be reordered, merged, more or fewer."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from textprep.data.splits.sample import RowSample
from textprep.errors import listed
from textprep.inference.predictor import Predictor
from textprep.model.classifier import Classifier
from textprep.tasks.label_map import DROPPED
from textprep.training.linear import refit_outputs

logger = logging.getLogger(__name__)

_TOKENS = 30_000
_ROWS_A_LABEL = 20


def relabel_head(model: Classifier, places: Sequence[int], sample: RowSample, predictor: Predictor) -> None:
    """Give the model one output for each label. `places` has the label of each of its present outputs.

    A label with exactly one output keeps that output as it is. The outputs of new and merged labels are
    fitted to a sample of the rows, with all other weights fixed.
    """
    task = sample.task
    layer = model.output_layer
    numbers = torch.tensor(places)
    is_kept = numbers != DROPPED
    counts = torch.bincount(numbers[is_kept], minlength=len(task.labels))
    old = torch.cat([layer.weight.data, layer.bias.data[:, None]], dim=1).cpu()[is_kept]
    new = (
        torch.zeros(len(task.labels), old.shape[1]).index_add(0, numbers[is_kept], old)
        / counts.clamp(min=1)[:, None]
    )
    weight = new[:, :-1]
    bias = torch.where(counts > 0, new[:, -1], old[:, -1].mean())
    if (counts == 1).all():
        logger.info("Keeping the model's head.")
    else:
        fitted = [task.labels[number] for number in np.flatnonzero(counts != 1)]
        logger.info(
            f"Keeping the model's head for {int((counts == 1).sum()):,} of the labels. New or merged labels "
            f"start from their rows: {listed(fitted, 8)}."
        )
        sample = sample.first(tokens=_TOKENS, rows_a_label=_ROWS_A_LABEL)
        # With the identity as its output layer, the model gives what that layer is fed.
        model.set_output_layer(torch.eye(layer.in_features), torch.zeros(layer.in_features))
        features = torch.from_numpy(predictor.logits(sample.ids))
        weight, bias = refit_outputs(
            task, features, sample.targets, weight, bias, is_free=counts != 1, row_weights=sample.weights
        )
    model.set_output_layer(weight, bias)
