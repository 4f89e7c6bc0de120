"""Linear layers, dropout and attention that compute what torch's do, by a faster route on a CPU."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_DRAWS = 2**16
# Below this many multiplications, setting up oneDNN costs more than it saves.
_SMALL_PRODUCT = 2**22
_FEW_ROWS = 128
_SHORT_ROW = 256


class Linear(nn.Linear):
    # Autocast would put the weight's bf16 copy into new memory at each step, which is slower than the cast.
    _bf16_memory: Tensor | None = None

    def forward(self, rows: Tensor) -> Tensor:
        return self._product(rows, self.weight, self.bias, slice(None))

    def part(self, rows: Tensor, start: int, stop: int) -> Tensor:
        """Compute only the outputs from `start` to `stop`."""
        outputs = slice(start, stop)
        return self._product(
            rows, self.weight[outputs], None if self.bias is None else self.bias[outputs], outputs
        )

    def _product(self, rows: Tensor, weight: Tensor, bias: Tensor | None, outputs: slice) -> Tensor:
        if not (self.training and rows.ndim == 2 and weight.dtype == torch.float32 and _is_bf16_on_cpu(rows)):
            return linear(rows, weight, bias)
        if self._bf16_memory is None or self._bf16_memory.shape != self.weight.shape:
            self._bf16_memory = torch.empty_like(self.weight, dtype=torch.bfloat16)
        return _Bf16Linear.apply(rows.bfloat16(), weight, bias, self._bf16_memory[outputs])


class Dropout(nn.Dropout):
    def forward(self, states: Tensor) -> Tensor:
        if self.training and _is_eager_on_cpu(states):
            return _dropout(states, self.p)
        return super().forward(states)


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropout: float) -> Tensor:
    """Compute scaled dot-product attention, with plain matrix products where those are faster.

    For training in bf16, they are several times as fast as torch's kernels for CPUs. They keep every score
    for the backward pass, so long rows still take the fused kernel where it can serve.
    """
    is_short = key.shape[-2] <= _SHORT_ROW
    if not (_is_bf16_on_cpu(query) and (dropout or (query.requires_grad and is_short))):
        return F.scaled_dot_product_attention(query, key, value, bias, dropout)
    scores = torch.add(bias, query @ key.mT, alpha=query.shape[-1] ** -0.5)
    return _dropout(scores.softmax(-1), dropout) @ value


def _dropout(states: Tensor, rate: float) -> Tensor:
    """Cut each 64 random bits into four draws, where torch would spend all of them on one element."""
    dropped = round(rate * _DRAWS)
    if not 0 < dropped < _DRAWS:
        return F.dropout(states, rate)
    bits = torch.empty(-(-states.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    draws = bits.view(torch.int16)[: states.numel()].view(states.shape)
    kept = torch.ge(draws, dropped - _DRAWS // 2, out=torch.empty_like(states))
    return states * kept.mul_(_DRAWS / (_DRAWS - dropped))


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if (
        _is_eager_on_cpu(rows)
        and rows.ndim == 2
        and rows.dtype == torch.float32
        and len(rows) * weight.numel() >= _SMALL_PRODUCT
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.enabled
        and len(rows) <= _most_rows_for_onednn()
    ):
        return (_OneDnnLinear.apply if torch.is_grad_enabled() else onednn_product)(rows, weight, bias)
    return F.linear(rows, weight, bias)


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `left @ right.T + bias` with oneDNN, without gradients."""
    # The operator that torch.compile emits. The public route, by `to_mkldnn`, copies its input and output.
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return onednn_product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        for_rows, for_weight, for_bias = context.needs_input_grad
        product = F.linear if torch.is_grad_enabled() else onednn_product  # For second derivatives.
        return (
            product(gradient, weight.T) if for_rows else None,
            product(gradient.T, rows.T) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


class _Bf16Linear(torch.autograd.Function):
    """A linear layer's product, computed with a bf16 copy of the weight.

    The weight's gradient comes in bf16. Autograd converts it, unless the weight's `grad_dtype` is bf16.
    """

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, memory: Tensor) -> Tensor:
        context.save_for_backward(rows, weight)
        context.bf16_weight = memory.copy_(weight)
        return F.linear(rows, memory, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        for_rows, for_weight, for_bias, _ = context.needs_input_grad
        # Second derivatives need a cast that autograd knows of.
        bf16_weight = weight.bfloat16() if torch.is_grad_enabled() else context.bf16_weight
        return (
            gradient @ bf16_weight if for_rows else None,
            gradient.T @ rows if for_weight else None,
            gradient.sum(0) if for_bias else None,
            None,
        )


@cache
def _most_rows_for_onednn() -> float:
    """Return the most rows for which oneDNN should do a product on this CPU, or 0 if it never should.

    torch multiplies with Intel's MKL. On AMD that leaves AVX-512 unused, and is slow for few rows.
    """
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    if not (is_amd and torch.backends.mkl.is_available() and has_onednn()):
        return 0
    return math.inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else _FEW_ROWS


def _is_eager_on_cpu(states: Tensor) -> bool:
    return states.is_cpu and not torch.compiler.is_compiling()


def _is_bf16_on_cpu(states: Tensor) -> bool:
    is_autocast = _is_eager_on_cpu(states) and torch.is_autocast_enabled("cpu")
    return is_autocast and torch.get_autocast_dtype("cpu") == torch.bfloat16
