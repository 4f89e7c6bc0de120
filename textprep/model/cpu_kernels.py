"""Linear layers and dropout that compute what torch's do, by a faster route on a CPU."""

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


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)

    def part(self, rows: Tensor, start: int, stop: int) -> Tensor:
        """Compute only the outputs from `start` to `stop`."""
        return linear(rows, self.weight[start:stop], None if self.bias is None else self.bias[start:stop])


class Dropout(nn.Dropout):
    """Cuts each 64 random bits into four draws, where torch would spend all of them on one element."""

    def forward(self, states: Tensor) -> Tensor:
        dropped = round(self.p * _DRAWS)
        if not (self.training and 0 < dropped < _DRAWS and _is_eager_on_cpu(states)):
            return super().forward(states)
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
    """`left @ right.T + bias`, without gradients."""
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


@cache
def _most_rows_for_onednn() -> float:
    """torch multiplies with Intel's MKL. On AMD that leaves AVX-512 unused, and is slow for few rows."""
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    if not (is_amd and torch.backends.mkl.is_available() and has_onednn()):
        return 0
    return math.inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else _FEW_ROWS


def _is_eager_on_cpu(states: Tensor) -> bool:
    return states.is_cpu and not torch.compiler.is_compiling()
