"""Linear models on fixed features, which take seconds, and their cross-validation."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from textprep.data.splits.folds import Folds
from textprep.tasks import Task
from textprep.training.losses import row_losses

_PENALTIES = (1.0, 0.1, 0.01)  # scikit-learn's C of 1, 10 and 100.
_STEPS = 60


def fit_probe(
    task: Task,
    embeddings: np.ndarray,
    targets: np.ndarray,
    penalty: float,
    *,
    weights: np.ndarray | None = None,
) -> tuple[Tensor, Tensor]:
    """Fit logistic regression, or ridge regression for scores, and return its weight and bias.

    The embeddings are first scaled to unit length. Only the ratios of the rows' `weights` matter.
    """
    weights = np.ones(len(targets)) if weights is None else weights
    used = weights > 0
    features = F.normalize(torch.from_numpy(embeddings[used]))
    weight, bias = _fit_layer(task, features, targets[used], _scaled(weights[used]), penalty)
    return weight.T, bias


def cross_validate_probe(
    task: Task, embeddings: np.ndarray, targets: np.ndarray, folds: Folds, weights: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """Return the best penalty, and each scored row's logits from a probe that did not learn from the row.

    A row whose weight is 0 is scored, but never learnt from.
    """
    trust = np.ones(len(targets)) if weights is None else weights

    def predict(penalty: float, is_learnt: np.ndarray, is_held_out: np.ndarray) -> np.ndarray:
        layer = fit_probe(task, embeddings, targets, penalty, weights=trust * is_learnt)
        return F.linear(F.normalize(torch.from_numpy(embeddings[is_held_out])), *layer).numpy()

    def loss_on_first_fold(penalty: float) -> float:
        is_learnt, is_held_out = next(iter(folds))
        return task.outcomes(predict(penalty, is_learnt, is_held_out), targets[is_held_out]).losses.sum()

    penalty = min(_PENALTIES, key=loss_on_first_fold)
    return penalty, folds.out_of_fold(partial(predict, penalty))


def refit_outputs(
    task: Task,
    features: Tensor,
    targets: np.ndarray,
    weight: Tensor,
    bias: Tensor,
    *,
    is_free: Tensor,
    row_weights: np.ndarray | None = None,
) -> tuple[Tensor, Tensor]:
    """Return a linear layer in which only the marked outputs are fitted, each held near its start."""
    scale = features.norm(dim=1).mean()
    features = features / scale
    logits = F.linear(features, weight * scale, bias)
    truth = torch.tensor(targets)
    scales = 1 if row_weights is None else torch.tensor(row_weights, dtype=torch.float32)
    change = torch.zeros(int(is_free.sum()), features.shape[1], requires_grad=True)
    shift = torch.zeros(len(change), requires_grad=True)
    places = is_free.nonzero()[:, 0]
    optimizer = torch.optim.LBFGS(
        [change, shift], max_iter=_STEPS, history_size=5, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        losses = row_losses(task)(logits.index_add(1, places, F.linear(features, change, shift)), truth)
        # The shift is penalised too, since a label may have no row in the sample.
        penalty = _PENALTIES[1] / 2 * (change.square().sum() + shift.square().sum())
        loss = (losses * scales).sum() * truth.shape[1:].numel() + penalty
        loss.backward()
        return loss

    optimizer.step(objective)
    return weight.index_add(0, places, change.detach() / scale), bias.index_add(0, places, shift.detach())


def _scaled(weights: np.ndarray) -> Tensor:
    return torch.tensor(weights / weights.mean() if len(weights) else weights, dtype=torch.float32)


def _fit_layer(
    task: Task, features: Tensor, targets: np.ndarray, row_weights: Tensor, penalty: float
) -> tuple[Tensor, Tensor]:
    """Fit a weight of [features, labels] and a bias, by L-BFGS on the task's loss."""
    rows, losses, truth = max(len(targets), 1), row_losses(task), torch.tensor(targets)
    # All rows share a direction, which would slow the search. So it runs on centred features.
    center = features.T @ torch.ones(len(targets), 1) / rows
    bias = torch.tensor(task.trivial_logits(targets), dtype=torch.float32)
    weight = torch.zeros(len(center), len(bias))
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=_STEPS, history_size=5, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        logits = (features @ weight + (bias - center.T @ weight)).requires_grad_()
        # For several labels, a row's loss is their sum.
        loss = (losses(logits, truth) * row_weights).sum() * truth.shape[1:].numel()
        [slopes] = torch.autograd.grad(loss, logits)
        bias.grad = slopes.sum(0)
        weight.grad = (features.T @ slopes).addmm_(center, -bias.grad[None]).add_(weight, alpha=penalty)
        return loss.detach() + penalty / 2 * weight.flatten() @ weight.flatten()

    optimizer.step(objective)
    return weight, bias - center[:, 0] @ weight
