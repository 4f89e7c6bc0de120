"""AdamW for matrices whose gradients stay in bf16, as the layers' products give them.

On a CPU, converting all the gradients to fp32 and then clipping them is limited by the speed of memory. Here
one matrix at a time is converted, clipped and applied while it is in the cache. Weights and moments are fp32.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from textprep.model.cpu_kernels import Linear


class Bf16Gradients:
    def __init__(self, model: nn.Module, optimizer: torch.optim.AdamW) -> None:
        matrices = {part.weight for part in model.modules() if isinstance(part, Linear)}
        self._groups = {
            weight: group
            for group in optimizer.param_groups
            for weight in group["params"]
            if weight in matrices
        }
        self._state = optimizer.state
        self._converted = torch.empty(max((weight.numel() for weight in self._groups), default=0))

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Let the weights take bf16 gradients inside the block.

        Between steps the weights take fp32 gradients again, for callbacks.
        """
        self._set_dtype(torch.bfloat16)
        try:
            yield
        finally:
            self._set_dtype(torch.float32)

    @torch.no_grad()
    def step(self, clip_factor: float) -> None:
        """Update the matrices that have a bf16 gradient, and drop that gradient."""
        for weight, group in self._groups.items():
            if weight.grad is None or weight.grad.dtype != torch.bfloat16:
                continue
            gradient = self._converted[: weight.numel()].view_as(weight).copy_(weight.grad)
            weight.grad = None
            if not self._state[weight]:
                moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                self._state[weight] = {"step": torch.zeros(()), **moments}
            adamw_step(weight, gradient, self._state[weight], group, divisor=1 / clip_factor)

    def _set_dtype(self, dtype: torch.dtype) -> None:
        for weight in self._groups:
            weight.grad = None
            weight.grad_dtype = dtype


def adamw_step(
    weight: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any], *, divisor: float = 1
) -> None:
    """Run torch's fused kernel on one tensor, whose gradient is first divided by `divisor`."""
    adamw(
        params=[weight],
        grads=[gradient],
        exp_avgs=[state["exp_avg"]],
        exp_avg_sqs=[state["exp_avg_sq"]],
        max_exp_avg_sqs=[],
        state_steps=[state["step"]],
        grad_scale=None if divisor == 1 else torch.tensor(divisor),
        lr=group["lr"],
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        eps=group["eps"],
        weight_decay=group["weight_decay"],
        fused=True,
        amsgrad=False,
        maximize=False,
    )
