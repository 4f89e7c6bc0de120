"""Narrow an encoder's feed-forward layers, which are two thirds of its work.

On one field's texts, a layer's neurons are far from independent. So we keep those that best predict its
output, and refit their outgoing weights by least squares to stand in for the rest.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from textprep.model.transformer import Layer, Transformer

_RIDGE = 0.01  # Of a neuron's mean variance. It keeps the fit sound on fewer tokens than neurons.


class _Moments:
    """Running sums for the mean and covariance of the activations that a layer is given."""

    def __init__(self, width: int) -> None:
        self._count, self._sums, self._products = 0, torch.zeros(width), torch.zeros(width, width)

    def add(self, _: nn.Module, inputs: tuple[Tensor]) -> None:
        rows = inputs[0].float().cpu()
        self._count += len(rows)
        self._sums += rows.sum(0)
        self._products.addmm_(rows.T, rows)

    def mean_and_covariance(self, *, centred: bool) -> tuple[Tensor, Tensor]:
        """Return the mean and covariance of the activations, taken about zero unless `centred`.

        A layer with no bias needs them about zero, since it cannot absorb a mean.
        """
        mean = self._sums.double() / self._count * centred
        return mean, self._products.double() / self._count - mean.outer(mean)


@torch.no_grad()
def prune_feed_forward(encoder: Transformer, width: int, run_on_texts: Callable[[], object]) -> None:
    """Leave `width` neurons in each layer, to suit the texts on which `run_on_texts` calls the encoder."""
    layers = {cast(Layer, layer): _Moments(encoder.config.intermediate_size) for layer in encoder.layers}
    with ExitStack() as hooks:
        for layer, moments in layers.items():
            hooks.enter_context(layer.contract.register_forward_pre_hook(moments.add))
        run_on_texts()
    for layer, moments in layers.items():
        _prune(layer.cpu(), width, *moments.mean_and_covariance(centred=encoder.config.has_biases))
    encoder.config = replace(encoder.config, intermediate_size=width)


def _prune(layer: Layer, width: int, mean: Tensor, covariance: Tensor) -> None:
    expand, contract, outgoing = layer.expand, layer.contract, layer.contract.weight.double()
    covariance.diagonal().add_(_RIDGE * covariance.diagonal().mean() + 1e-6)
    with_output = covariance @ outgoing.T
    kept = _best_predictors(covariance, with_output, width)
    refitted = torch.linalg.solve(covariance[kept][:, kept], with_output[kept]).T
    contract.weight = nn.Parameter(refitted.float().contiguous())
    # A gated layer has a second row of weights for each neuron.
    rows = [*kept, *(contract.in_features + neuron for neuron in kept)] if layer.is_gated else kept
    expand.weight = nn.Parameter(expand.weight[rows])
    if contract.bias is not None:
        contract.bias.add_(outgoing @ mean - refitted @ mean[kept])
        expand.bias = nn.Parameter(expand.bias[rows])
    expand.out_features = len(rows)
    contract.in_features = width


def _best_predictors(covariance: Tensor, with_output: Tensor, count: int) -> list[int]:
    """Return the indices of the `count` activations that best predict the output.

    This is forward selection: each is the one that explains most of what those before it have left.
    """
    variances, with_output = covariance.diagonal().clone(), with_output.clone()
    factors = covariance.new_zeros(count, len(covariance))  # A pivoted Cholesky decomposition.
    kept: list[int] = []
    for factor in factors:
        gains = with_output.norm(dim=1) ** 2 / variances
        gains[kept] = -1
        kept.append(best := int(gains.argmax()))
        deviation = variances[best].sqrt()
        factor += (covariance[best] - factors[:, best] @ factors) / deviation
        with_output.addr_(factor, with_output[best] / -deviation)
        variances -= factor**2
    return sorted(kept)
