"""For each task: the loss, the predictions and the scores that follow from a model's outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textprep.errors import TextprepError
from textprep.frames.labels import Task, UnknownLabelError
from textprep.training.metrics import classification_metrics, multi_label_metrics, regression_metrics

# The first of each is the default for choosing the best model.
METRICS = {
    "classification": ["accuracy", "macro_f1", "matthews", "loss"],
    "multi-label": ["micro_f1", "macro_f1", "accuracy", "loss"],
    "regression": ["spearman", "pearson", "rmse", "loss"],
}
LOWER_IS_BETTER = {"loss", "rmse"}


def choose_metric(task: Task, wanted: str | None) -> str:
    if wanted is not None and wanted not in METRICS[task.kind]:
        raise TextprepError(
            f"--metric {wanted} does not suit {task.kind}. Use {', '.join(METRICS[task.kind])}."
        )
    return wanted or METRICS[task.kind][0]


def row_losses(task: Task, outputs: Tensor, targets: Tensor, class_weights: Tensor | None = None) -> Tensor:
    """One loss for each row. In regression the outputs are standardised scores, and the targets are not."""
    outputs = outputs.float()
    if task.kind == "classification":
        return F.cross_entropy(outputs, targets, class_weights, reduction="none")
    if task.kind == "multi-label":
        return F.binary_cross_entropy_with_logits(
            outputs, targets.float(), pos_weight=class_weights, reduction="none"
        ).mean(dim=1)
    return (outputs[:, 0] - (targets - task.center) / task.spread) ** 2


def weigh_classes(
    task: Task, wanted: str | Mapping[str, float] | None, counts: np.ndarray, rows: int
) -> Tensor | None:
    """A weight for each class; in multi-label, for the rows that have each label."""
    if wanted is None:
        return None
    if task.kind == "regression":
        raise TextprepError("--class-weights needs classes, but the task is regression.")
    if isinstance(wanted, Mapping):
        weights = np.ones(len(task.labels))
        try:
            weights[[task.index(label) for label in wanted]] = list(wanted.values())
        except UnknownLabelError as error:
            raise TextprepError(f"--class-weights: {error}") from None
    elif task.kind == "classification":
        weights = rows / (len(counts) * np.maximum(counts, 1))
    else:
        weights = np.maximum(rows - counts, 1) / np.maximum(counts, 1)
    return torch.tensor(weights, dtype=torch.float32)


def probabilities(task: Task, outputs: Tensor) -> np.ndarray:
    return (outputs.softmax(dim=1) if task.kind == "classification" else outputs.sigmoid()).numpy()


def predictions(task: Task, outputs: Tensor) -> np.ndarray:
    """Class numbers, rows of yes or no, or scores."""
    if task.kind == "regression":
        return (outputs[:, 0] * task.spread + task.center).numpy()
    return (outputs.argmax(dim=1) if task.kind == "classification" else outputs > 0).numpy()


def score(task: Task, outputs: Tensor, targets: Tensor) -> dict[str, Any]:
    truth, predicted = targets.numpy(), predictions(task, outputs)
    if task.kind == "regression":
        scores: dict[str, Any] = regression_metrics(truth, predicted)
    elif task.kind == "multi-label":
        scores = multi_label_metrics(truth.astype(bool), predicted, task.labels)
    else:
        scores = classification_metrics(truth, predicted, task.labels)
    return {"rows": len(truth), "loss": row_losses(task, outputs, targets).double().mean().item(), **scores}


def collapse_warning(task: Task, outputs: Tensor, targets: Tensor) -> str | None:
    """A warning if the model gives one answer to rows that have several."""
    predicted = predictions(task, outputs)
    if (predicted != predicted[0]).any() or (targets == targets[0]).all():
        return None
    answer = (
        f"one class only, {task.labels[predicted[0]]!r}," if task.kind == "classification" else "the same"
    )
    return (
        f"The model predicts {answer} for every dev row. Train for longer, change --learning-rate, "
        "or for rare labels use --class-weights balanced."
    )


@torch.no_grad()
def standardise_output(layer: nn.Linear, task: Task) -> None:
    """Turn a stored regression head, which gives real scores to any library, into one that we train."""
    layer.weight /= task.spread
    layer.bias.sub_(task.center).div_(task.spread)


@torch.no_grad()
def unstandardise_output(layer: nn.Linear, task: Task) -> None:
    layer.weight *= task.spread
    layer.bias.mul_(task.spread).add_(task.center)
