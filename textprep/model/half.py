"""Half precision where autocast is not enough: whole layers in it, and the head outside it.

Autocast casts each weight and each gradient with a kernel of its own, and casts the states up and down around
each norm. On a GPU with short rows, the host would spend a third of its launches on those casts.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable


def autocast_dtype(states: Tensor) -> torch.dtype | None:
    """Return the type that autocast multiplies in on this tensor's device, or None if it is off."""
    kind = states.device.type
    is_on = not states.is_meta and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_on else None


@contextmanager
def weights_in(dtype: torch.dtype, modules: Iterable[nn.Module]) -> Iterator[None]:
    """Have the modules compute with copies of their own weights, which are cast together.

    The real weights get the gradients, which are cast back together as well.
    """
    # `torch.func.functional_call` swaps these entries too, but takes longer than the launches that we save.
    entries = [
        (module._parameters, name, weight)
        for module in modules
        for name, weight in module._parameters.items()
        if weight is not None
    ]
    copies = _CastTogether.apply(dtype, *(weight for _, _, weight in entries))
    try:
        for (parameters, name, _), copy in zip(entries, copies, strict=True):
            parameters[name] = copy
        yield
    finally:
        for parameters, name, weight in entries:
            parameters[name] = weight


class LayerNorm(nn.LayerNorm):
    """A norm that stays in half precision if its weights are in it. Its kernel still sums in fp32."""

    def forward(self, states: Tensor) -> Tensor:
        if self.weight.element_size() > 2:
            return super().forward(states)
        with torch.autocast(states.device.type, enabled=False):
            return super().forward(states.to(self.weight.dtype))


class Fp32Linear(nn.Linear):
    """A layer of the head, which runs in fp32 under autocast.

    Logits in bf16 would tie, and would not show a single word's effect. Scores can be years or prices, which
    bf16 would round and fp16 overflow.
    """

    def forward(self, rows: Tensor) -> Tensor:
        if autocast_dtype(rows) is None:
            return super().forward(rows)
        with torch.autocast(rows.device.type, enabled=False):
            return super().forward(rows.float())


class _CastTogether(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        copies = _cast(weights, dtype)
        needs_gradients = zip(copies, context.needs_input_grad[1:], strict=True)
        context.mark_non_differentiable(*(copy for copy, is_needed in needs_gradients if not is_needed))
        context.set_materialize_grads(False)
        return copies

    @staticmethod
    @once_differentiable
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        in_fp32 = iter(_cast([gradient for gradient in gradients if gradient is not None], torch.float32))
        return None, *(None if gradient is None else next(in_fp32) for gradient in gradients)


def _cast(tensors: Sequence[Tensor], dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Cast all the tensors in one launch."""
    copies = tuple(torch.empty_like(tensor, dtype=dtype) for tensor in tensors)
    if copies:
        torch._foreach_copy_(copies, tuple(tensors))
    return copies
