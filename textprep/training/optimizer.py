"""AdamW with clipping and fp16's loss scale. On a CPU it skips the word embeddings that no text has used."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from textprep.config.settings import FitSettings
from textprep.model.classifier import Classifier
from textprep.model.devices import Hardware
from textprep.training.bf16_gradients import Bf16Gradients
from textprep.training.used_rows import UsedRowsAdamW


class Optimizer:
    def __init__(
        self, model: Classifier, settings: FitSettings, hardware: Hardware, *, is_alone: bool
    ) -> None:
        """Set up AdamW and the loss scaler for the weights that are trained.

        `is_alone` says that there are no other ranks, whose gradients would have to be dense.
        """
        self._clip_norm, self._device = settings.clip_norm, hardware.device
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.scaler = torch.amp.GradScaler(
            hardware.device.type,
            init_scale=settings.loss_scale,
            growth_factor=settings.loss_scale_growth,
            backoff_factor=settings.loss_scale_backoff,
            growth_interval=settings.loss_scale_interval,
            enabled=hardware.precision == "fp16",
        )
        tables = [part for part in model.modules() if isinstance(part, nn.Embedding)]
        words = max(tables, key=lambda table: table.weight.numel(), default=None)
        can_be_sparse = is_alone and not (model.static_width or self.scaler.is_enabled())
        self._words = None
        if words and words.weight.requires_grad and words.weight.is_cpu and can_be_sparse:
            self._words = UsedRowsAdamW(words, settings)
        dense = [
            weight for weight in self.weights.values() if not self._words or weight is not self._words.weight
        ]
        self.adamw = torch.optim.AdamW(
            _groups(dense, model, settings),
            betas=(settings.adam_beta1, settings.adam_beta2),
            eps=settings.adam_epsilon,
            fused=hardware.device.type != "meta",
        )
        is_plain_cpu = hardware.device.type == "cpu" and is_alone and not model.static_width
        self._bf16 = (
            Bf16Gradients(model, self.adamw) if is_plain_cpu and hardware.precision == "bf16" else None
        )

    @contextmanager
    def stepping(self, rate: float, *, accumulates: bool) -> Iterator[None]:
        """Follow the gradients that the block computes. Those that it accumulates are summed in fp32."""
        for group in self.adamw.param_groups:
            group["lr"] = rate * group["rate_factor"]
        with self._bf16.allowed() if self._bf16 and not accumulates else nullcontext():
            with self._words.sparse_gradient() if self._words else nullcontext():
                yield
            clip_factor = self._clip() if self._clip_norm else 1.0
            if self._bf16:
                self._bf16.step(clip_factor)
            self.scaler.step(self.adamw)
        self.scaler.update()
        self.adamw.zero_grad()
        if self._words:
            self._words.step(rate)

    def state(self) -> dict[str, Tensor]:
        """Return the optimizer's state as plain AdamW would have it, so that a run can go on anywhere."""
        states = {**self.adamw.state, **({self._words.weight: self._words.state()} if self._words else {})}
        return {
            f"{name}:{key}": value
            for name, weight in self.weights.items()
            for key, value in states.get(weight, {}).items()
        }

    def restore(self, tensors: dict[str, Tensor], scaler_state: dict[str, Any]) -> None:
        states = defaultdict[str, dict[str, Tensor]](dict)
        for label, value in tensors.items():
            name, key = label.rsplit(":", 1)
            states[name][key] = value.to(self._device, copy=True)
        for name, state in states.items():
            if self._words and self.weights[name] is self._words.weight:
                self._words.restore(state)
            else:
                self.adamw.state[self.weights[name]] = state
        if scaler_state:
            self.scaler.load_state_dict(scaler_state)

    def _clip(self) -> float:
        """Shrink the fp32 gradients, and return the factor that bf16 gradients still need."""
        self.scaler.unscale_(self.adamw)
        if self._device.type != "cpu":
            nn.utils.clip_grad_norm_(self.weights.values(), self._clip_norm)
            return 1.0
        gradients = (weight.grad for weight in self.weights.values() if weight.grad is not None)
        values = [gradient.values() if gradient.is_sparse else gradient for gradient in gradients]
        norm = math.sqrt(sum(map(_sum_of_squares, values)))
        if not norm > self._clip_norm:
            return 1.0
        factor = self._clip_norm / (norm + 1e-6)
        for gradient in values:
            if gradient.dtype != torch.bfloat16:
                gradient.mul_(factor)
        return factor


def _sum_of_squares(gradient: Tensor) -> float:
    """Return the sum of the squares of a gradient, using every core.

    torch's norm of a whole tensor uses one core. A dot product uses all, as do the norms of rows.
    """
    if gradient.dtype == torch.bfloat16:  # Its dot product is slow.
        gradient = torch.linalg.vector_norm(gradient, dim=1).float()
    return float(gradient.flatten() @ gradient.flatten())


def _groups(weights: list[nn.Parameter], model: Classifier, settings: FitSettings) -> list[dict[str, Any]]:
    """Group the weights for AdamW by learning rate and weight decay.

    Biases and norms get no weight decay, and the last layer may have a rate of its own.
    """
    head_rate, rate = settings.head_learning_rate, settings.learning_rate
    factors = dict.fromkeys(model.output_layer.parameters(), head_rate / rate) if head_rate and rate else {}
    groups = defaultdict(list)
    for weight in weights:
        groups[factors.get(weight, 1.0), settings.weight_decay * (weight.ndim > 1)].append(weight)
    return [
        {"params": members, "rate_factor": factor, "weight_decay": decay}
        for (factor, decay), members in groups.items()
    ]
