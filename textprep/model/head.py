"""From a row's vector to its logits."""

import torch
from torch import Tensor, nn

from textprep.model.config import EncoderConfig, ModernBertConfig, Pooling
from textprep.model.cpu_kernels import Dropout
from textprep.model.half import Fp32Linear
from textprep.model.transformer import ACTIVATIONS, layer_norm


class Head(nn.Module):
    """The classification head that transformers gives each family."""

    def __init__(self, config: EncoderConfig, outputs: int) -> None:
        super().__init__()
        width = config.hidden_size
        self.input_dropout = Dropout(config.dropout.head if config.family == "roberta" else 0)
        self.dense = Fp32Linear(width, width, config.has_biases)  # Its tanh would round to 1 in bf16.
        self.norm: nn.Module
        if isinstance(config, ModernBertConfig):
            self.activation = ACTIVATIONS[config.classifier_activation]
            self.norm = layer_norm(config)
        else:
            self.activation = torch.relu if config.family == "distilbert" else torch.tanh
            self.norm = nn.Identity()
        self.dropout = Dropout(config.dropout.head)
        self.out_proj = nn.Linear(width, outputs)
        # On the meta device, drawing weights would import torch's compiler, which takes seconds.
        for layer in () if self.dense.weight.is_meta else (self.dense, self.out_proj):
            nn.init.normal_(layer.weight, std=config.initializer_range)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def forward(self, pooled: Tensor) -> Tensor:
        features = self.activation(self.dense(self.input_dropout(pooled)))
        return self.out_proj(self.dropout(self.norm(features)))


class SentenceHead(nn.Module):
    """A linear layer on a sentence embedding. Only its direction counts, as in the encoder's pretraining."""

    LENGTH = 20.0  # The usual scale of cosines in a softmax.

    def __init__(self, width: int, outputs: int, pooling: Pooling) -> None:
        super().__init__()
        self.pooling = pooling
        self.out_proj = nn.Linear(width, outputs)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.out_proj(self.LENGTH * nn.functional.normalize(pooled.float()))
