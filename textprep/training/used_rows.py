"""AdamW for an embedding table, computed only on the rows that some step has used.

The other rows have no gradient and no moments, so all that AdamW does to them is weight decay. The result
is the same. The table is a third of roberta-base and two thirds of XLM-R, and most of it is never used.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from textprep.config.settings import FitSettings

# The kernel rounds differently after its last whole vector. A resumed run has its rows in another order.
_ROW_MULTIPLE = 16


class UsedRowsAdamW:
    def __init__(self, table: nn.Embedding, settings: FitSettings) -> None:
        self.weight, self._table, self._settings = table.weight, table, settings
        rows, width = table.weight.shape
        self._row_to_slot = torch.full([rows], -1)
        self._slot_to_row = torch.empty(0, dtype=torch.int64)
        # Weights, gradients and the two moments, by slot. A slot takes memory only once it is written.
        self._slots = torch.empty(4, rows + _ROW_MULTIPLE, width)
        self._steps = torch.zeros(())

    @contextmanager
    def sparse_gradient(self) -> Iterator[None]:
        """Give the table a sparse gradient inside the block.

        Between steps the table is an ordinary one, for callbacks.
        """
        was_sparse, self._table.sparse, self.weight.grad = self._table.sparse, True, None
        try:
            yield
        finally:
            self._table.sparse = was_sparse
        if (gradient := self.weight.grad) is not None:  # It is dense if the model shares the table.
            self.weight.grad = gradient.coalesce() if gradient.is_sparse else gradient.to_sparse(1)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        gradient, self.weight.grad, settings = self.weight.grad, None, self._settings
        if gradient is None:
            return
        self._add(rows := gradient.indices()[0])
        used = len(self._slot_to_row)
        weights, gradients, means, squares = self._slots[:, : used + -used % _ROW_MULTIPLE]
        torch.index_select(self.weight, 0, self._slot_to_row, out=weights[:used])
        gradients.zero_()[self._row_to_slot[rows]] = gradient.values()
        adamw(
            params=[weights],
            grads=[gradients],
            exp_avgs=[means],
            exp_avg_sqs=[squares],
            max_exp_avg_sqs=[],
            state_steps=[self._steps],
            lr=rate,
            beta1=settings.adam_beta1,
            beta2=settings.adam_beta2,
            eps=settings.adam_epsilon,
            weight_decay=settings.weight_decay,
            fused=True,
            amsgrad=False,
            maximize=False,
        )
        self.weight.mul_(1 - rate * settings.weight_decay).index_copy_(0, self._slot_to_row, weights[:used])

    def state(self) -> dict[str, Tensor]:
        moments = torch.zeros(2, *self.weight.shape)
        moments[:, self._slot_to_row] = self._slots[2:, : len(self._slot_to_row)]
        return {"step": self._steps, "exp_avg": moments[0], "exp_avg_sq": moments[1]}

    def restore(self, state: dict[str, Tensor]) -> None:
        moments = state["exp_avg"], state["exp_avg_sq"]
        self._add(rows := (moments[0].any(1) | moments[1].any(1)).nonzero()[:, 0])
        self._slots[2:, self._row_to_slot[rows]] = torch.stack([moment[rows] for moment in moments])
        self._steps = state["step"]

    def _add(self, rows: Tensor) -> None:
        new, first = rows[self._row_to_slot[rows] < 0], len(self._slot_to_row)
        self._row_to_slot[new] = torch.arange(first, first + len(new))
        self._slot_to_row = torch.cat([self._slot_to_row, new])
        self._slots[:, first : first + len(new) + _ROW_MULTIPLE] = 0
