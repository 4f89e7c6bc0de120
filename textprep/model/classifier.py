"""What training and prediction ask of a torch model."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from textprep.errors import TextprepError
from textprep.steps.ragged import Ragged


class Classifier(nn.Module, ABC):
    """An encoder with a head that gives logits.

    `model(model.pack(ids))` gives each row's logits. Static shapes may add spare rows after them.
    """

    # The id that ends a pair's first text, for models that give the second a token type of its own.
    separator_id: int | None = None
    # Set by `compile_for`: training batches then come in a few shapes, at most this wide.
    static_width: int | None = None
    # Whether a forward pass may leave some weights out, which DDP must be told.
    may_skip_weights = False
    # Whether the head is few-shot's, and not the one that transformers gives this kind of model.
    has_sentence_head = False
    _frozen_parts = 0

    @abstractmethod
    def pack(self, ids: Ragged, *, for_training: bool = False) -> Any:
        """Make the argument of `forward`. What depends on the data's shape is worked out on the host."""

    @abstractmethod
    def logits_and_embeddings(self, inputs: Any) -> tuple[Tensor, Tensor]:
        """Return each row's logits and its embedding, which is the encoder's pooled output."""

    @abstractmethod
    def forward_padded(self, ids: Tensor, mask: Tensor, token_types: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the logits and embeddings of a padded batch, in operations that an exporter can trace."""

    @abstractmethod
    def parts_by_depth(self) -> list[nn.Module]:
        """Return the embeddings, and then each layer from the lowest up."""

    @property
    @abstractmethod
    def output_layer(self) -> nn.Linear: ...

    @abstractmethod
    def save(self, folder: Path, config: dict[str, Any]) -> None:
        """Write the weights and config.json in Hugging Face's layout, with `config`'s entries added."""

    @abstractmethod
    def _compile(self, **options: Any) -> None: ...

    def compile_for(self, longest_row: int, **options: Any) -> None:
        """Compile training steps. Evaluation stays eager, since its shapes would double the compilations."""
        self.static_width = longest_row + -longest_row % 8
        self._compile(dynamic=False, **options)

    def freeze(self, layers: int) -> None:
        """Stop training the embeddings and this many of the lowest layers."""
        parts = self.parts_by_depth() if layers else []
        if layers and layers >= len(parts):
            raise TextprepError(f"Cannot freeze {layers} layers: the model has {len(parts) - 1}.")
        for part in parts[: layers + 1]:
            part.requires_grad_(False)
        self._frozen_parts = len(parts[: layers + 1])

    def set_output_layer(self, weight: Tensor, bias: Tensor) -> None:
        """Give the model other outputs, of any number."""
        layer = self.output_layer
        layer.weight.data = weight.to(layer.weight).contiguous()
        layer.bias.data = bias.to(layer.bias).contiguous()
        layer.out_features = len(bias)

    @torch.no_grad()
    def rescale_outputs(self, scale: float, shift: float) -> None:
        """Make the model give `scale * logits + shift`."""
        self.output_layer.weight.mul_(scale)
        if self.output_layer.bias is not None or shift:  # A decoder's head has no bias.
            self.output_layer.bias.mul_(scale).add_(shift)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # On MPS, attention that needs no gradient has no dropout, and raises if asked for it.
        if self._frozen_parts and self.output_layer.weight.is_mps:
            for part in self.parts_by_depth()[: self._frozen_parts]:
                part.eval()
        return self
