"""Linear models on fixed features, which take seconds, and their cross-validation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from textprep.data.ngrams import Sparse
from textprep.tasks import Task
from textprep.training.losses import row_losses

FOLDS = 5
_PENALTIES = (1.0, 0.1, 0.01)  # scikit-learn's C of 1, 10 and 100.
Product = Callable[[Tensor], Tensor]  # A matrix of features times the argument.


def deal_folds(task: Task, targets: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each row's fold. Rows with one key stay together, and each class is spread evenly."""
    _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
    turns = task.fingerprints(targets)[first_rows].argsort(kind="stable").argsort()
    return turns[groups] % FOLDS


def out_of_fold(folds: np.ndarray, predict: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`predict` is told which rows are held out, and gives their logits."""
    logits = np.concatenate([predict(folds == fold) for fold in np.unique(folds[folds >= 0])])
    return logits[folds[folds >= 0].argsort(kind="stable").argsort()]


def fit_probe(
    task: Task, embeddings: np.ndarray, targets: np.ndarray, penalty: float
) -> tuple[Tensor, Tensor]:
    """The weight and bias of logistic regression, or for scores ridge regression, on unit-length rows."""
    features = F.normalize(torch.from_numpy(embeddings))
    weight, bias = _fit_layer(task, features.matmul, features.T.matmul, targets, penalty, steps=60)
    return weight.T, bias


def cross_validate_probe(
    task: Task, embeddings: np.ndarray, targets: np.ndarray, folds: np.ndarray, trusted: Any = True
) -> tuple[float, np.ndarray]:
    """The best penalty, and each row's logits from a probe that did not see the row.

    Only `trusted` rows are learnt from. Rows of fold -1 are never held out.
    """

    def predict(penalty: float, held_out: np.ndarray) -> np.ndarray:
        used = ~held_out & trusted
        layer = fit_probe(task, embeddings[used], targets[used], penalty)
        return F.linear(F.normalize(torch.from_numpy(embeddings[held_out])), *layer).numpy()

    # The first fold is enough to choose the penalty by.
    first = folds == 0
    penalty = min(_PENALTIES, key=lambda one: task.outcomes(predict(one, first), targets[first]).losses.sum())
    return penalty, out_of_fold(folds, partial(predict, penalty))


def sparse_logits(task: Task, train: Sparse, targets: np.ndarray, others: Sparse) -> np.ndarray:
    """Those of `others`, from the same kind of layer on sparse features."""
    order = train.columns.argsort(kind="stable")
    transposed = Sparse(train.columns[order], train.rows[order], train.values[order], train.shape[::-1])
    # Many labels leave each one few rows, whose n-grams must count for more.
    penalty = max(1 / len(task.labels), _PENALTIES[-1])
    weight, bias = _fit_layer(task, _times(train), _times(transposed), targets, penalty, steps=30)
    return (_times(others)(weight) + bias).numpy()


def _times(matrix: Sparse) -> Product:
    """torch's sparse tensors would warn that they are in beta."""
    starts = torch.from_numpy(matrix.rows.searchsorted(np.arange(matrix.shape[0])))
    columns, values = torch.from_numpy(matrix.columns), torch.from_numpy(matrix.values)
    return partial(F.embedding_bag, columns, offsets=starts, mode="sum", per_sample_weights=values)


def _fit_layer(
    task: Task, times: Product, times_transposed: Product, targets: np.ndarray, penalty: float, *, steps: int
) -> tuple[Tensor, Tensor]:
    """A weight of [features, labels] and a bias, by L-BFGS on the task's loss."""
    rows, losses, truth = max(len(targets), 1), row_losses(task), torch.tensor(targets)
    # All rows share a direction, which would slow the search. So it runs on centred features.
    center = times_transposed(torch.ones(len(targets), 1)) / rows
    bias = torch.tensor(task.trivial_logits(targets), dtype=torch.float32)
    weight = torch.zeros(len(center), len(bias))
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=steps, history_size=5, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        logits = (times(weight) + (bias - center.T @ weight)).requires_grad_()
        loss = losses(logits, truth).sum() * truth.shape[1:].numel()  # For several labels, their sum.
        [slopes] = torch.autograd.grad(loss, logits)
        bias.grad = slopes.sum(0)
        weight.grad = times_transposed(slopes).addmm_(center, -bias.grad[None]).add_(weight, alpha=penalty)
        return loss.detach() + penalty / 2 * weight.flatten() @ weight.flatten()

    optimizer.step(objective)
    return weight, bias - center[:, 0] @ weight
