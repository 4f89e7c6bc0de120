"""Each task's loss in torch, one value for each row. `Task.outcomes` has the same in NumPy."""

from collections.abc import Callable
from functools import partial

from torch import Tensor
from torch.nn import functional as F

from textprep.tasks import Task

# A model's fp32 logits and their targets, which may be probabilities, to one loss for each row.
RowLosses = Callable[[Tensor, Tensor], Tensor]


def row_losses(task: Task, class_weights: Tensor | None = None) -> RowLosses:
    return partial(_LOSSES[task.kind], task, class_weights)


def _cross_entropy(task: Task, weights: Tensor | None, logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits, targets, weights, reduction="none")


def _binary_cross_entropy(task: Task, weights: Tensor | None, logits: Tensor, targets: Tensor) -> Tensor:
    losses = F.binary_cross_entropy_with_logits(logits, targets.float(), pos_weight=weights, reduction="none")
    return losses.mean(dim=1)


def _squared_error(task: Task, weights: Tensor | None, logits: Tensor, targets: Tensor) -> Tensor:
    return (logits[:, 0] - (targets - task.center) / task.spread) ** 2


_LOSSES = {
    "classification": _cross_entropy,
    "multi-label": _binary_cross_entropy,
    "regression": _squared_error,
}
