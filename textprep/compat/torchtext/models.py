"""torchtext.models: the RoBERTa and XLM-R bundles, over `load_encoder` and the hub's weights."""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from textprep.base.hub import ModelFiles
from textprep.compat.torchtext import transforms
from textprep.compat.torchtext._absent import EagerModule, explain_absent, refuse_torchscript
from textprep.compat.torchtext._subwords import Subwords
from textprep.compat.torchtext.vocab import Vocab
from textprep.model.encoder import load_encoder
from textprep.model.loading import read_config
from textprep.steps.loading import load_tokenizer

__all__ = [
    "ROBERTA_BASE_ENCODER",
    "ROBERTA_DISTILLED_ENCODER",
    "ROBERTA_LARGE_ENCODER",
    "XLMR_BASE_ENCODER",
    "XLMR_LARGE_ENCODER",
    "RobertaClassificationHead",
]
__getattr__ = explain_absent(__name__)

_PAD_ID = 1


class RobertaClassificationHead(nn.Module):
    """A head that turns `[rows, tokens, input_dim]` into logits, by way of each row's first token."""

    def __init__(
        self,
        num_classes: int,
        input_dim: int,
        inner_dim: int | None = None,
        dropout: float = 0.1,
        activation: Callable[[], nn.Module] = nn.ReLU,
    ) -> None:
        super().__init__()
        self.dense = nn.Linear(input_dim, inner_dim or input_dim)
        self.out_proj = nn.Linear(self.dense.out_features, num_classes)
        self.dropout, self.activation_fn = nn.Dropout(dropout), activation()

    def forward(self, features: Tensor) -> Tensor:
        return self.out_proj(self.dropout(self.activation_fn(self.dense(self.dropout(features[:, 0])))))


class _Encoder(EagerModule):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.transformer = load_encoder(name, pooling=None)

    def forward(self, tokens: Tensor, masked_tokens: Tensor | None = None, *, first: bool = False) -> Tensor:
        """Return the tokens' states, in the shape `[rows, tokens, width]`.

        With `masked_tokens` the shape is `[marked tokens, width]`, and with `first` it is `[rows, 1, width]`.
        """
        if torch.jit.is_tracing():  # A trace would keep the example's ids, which are packed in NumPy.
            refuse_torchscript()
        if first:
            pooled = copy.copy(self.transformer)  # It shares the weights.
            pooled.pooling = "first"
            return pooled(tokens, tokens != _PAD_ID)[:, None]
        states = self.transformer(tokens, tokens != _PAD_ID)
        return states if masked_tokens is None else states[masked_tokens.bool()]


class _Model(EagerModule):
    def __init__(self, encoder: _Encoder, head: nn.Module | None) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, tokens: Tensor, masked_tokens: Tensor | None = None) -> Tensor:
        """Run the encoder, and then the head if there is one. `tokens` is `[rows, tokens]`, padded with 1."""
        if type(self.head) is RobertaClassificationHead and masked_tokens is None:
            return self.head(self.encoder(tokens, first=True))  # This spares most of the last layer.
        features = self.encoder(tokens, masked_tokens)
        return features if self.head is None else self.head(features)


class _Bundle:
    """A pretrained encoder, and the transform that makes its ids."""

    def __init__(self, name: str, max_tokens: int) -> None:
        self._name, self._max_tokens = name, max_tokens

    def get_model(
        self,
        *,
        head: nn.Module | None = None,
        load_weights: bool = True,
        freeze_encoder: bool = False,
        dl_kwargs: dict[str, Any] | None = None,
    ) -> nn.Module:
        """Return a model of the encoder, in training mode, under `head`. `dl_kwargs` is ignored."""
        encoder = _Encoder(self._name).train().requires_grad_(not freeze_encoder)
        if not load_weights:
            for part in encoder.modules():
                if isinstance(part, nn.Linear | nn.Embedding | nn.LayerNorm):
                    part.reset_parameters()
        return _Model(encoder, head)

    def transform(self) -> transforms.Sequential:
        """Return the transform that turns a text, or a list of texts, into unpadded ids."""
        tokenizer = load_tokenizer(self._name)
        return transforms.Sequential(
            Subwords(tokenizer, return_tokens=True),
            transforms.VocabTransform(Vocab(tokenizer.vocab)),
            transforms.Truncate(self._max_tokens - 2),
            transforms.AddToken(tokenizer.bos_id, begin=True),
            transforms.AddToken(tokenizer.eos_id, begin=False),
        )

    @property
    def encoderConf(self) -> SimpleNamespace:
        config = read_config(ModelFiles.resolve(self._name))
        return SimpleNamespace(
            vocab_size=config.vocab_size,
            embedding_dim=config.hidden_size,
            ffn_dimension=config.intermediate_size,
            padding_idx=_PAD_ID,
            max_seq_len=config.max_position_embeddings,
            num_attention_heads=config.num_attention_heads,
            num_encoder_layers=config.num_hidden_layers,
            dropout=config.hidden_dropout_prob,
        )

    __getattr__ = staticmethod(explain_absent("A bundle"))  # type: ignore[misc]


ROBERTA_BASE_ENCODER = _Bundle("FacebookAI/roberta-base", 256)
ROBERTA_LARGE_ENCODER = _Bundle("FacebookAI/roberta-large", 512)
ROBERTA_DISTILLED_ENCODER = _Bundle("distilbert/distilroberta-base", 512)
XLMR_BASE_ENCODER = _Bundle("FacebookAI/xlm-roberta-base", 256)
XLMR_LARGE_ENCODER = _Bundle("FacebookAI/xlm-roberta-large", 512)
