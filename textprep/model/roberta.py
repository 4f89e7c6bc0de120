"""RoBERTa with a classification head. Hidden states are [tokens, width], with no padding in them."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

from textprep.model import packing, weight_names
from textprep.model.classifier import Classifier
from textprep.model.cpu_kernels import Dropout, Linear, linear
from textprep.storage import write_json

ARCHITECTURES = {
    "roberta": "RobertaForSequenceClassification",
    "xlm-roberta": "XLMRobertaForSequenceClassification",
}


@dataclass(frozen=True)
class RobertaConfig:
    """The entries of Hugging Face's config.json that matter. The defaults are roberta-base's."""

    model_type: str = "roberta"
    vocab_size: int = 50265
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 514
    type_vocab_size: int = 1
    layer_norm_eps: float = 1e-5
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    classifier_dropout: float | None = None
    initializer_range: float = 0.02
    bos_token_id: int = 0
    pad_token_id: int = 1
    eos_token_id: int = 2

    @classmethod
    def from_dict(cls, config: dict[str, Any]) -> Self:
        return cls(**{field.name: config[field.name] for field in fields(cls) if field.name in config})


class Layout(NamedTuple):
    """How attention gathers its queries and keys into bins, and finds each query's result again."""

    queries: Tensor  # [bins, queries in a bin]
    keys: Tensor  # [bins, keys in a bin]
    allowed: Tensor  # [bins, 1, queries in a bin, keys in a bin]
    results: Tensor  # [queries]


class Embeddings(nn.Module):
    def __init__(self, config: RobertaConfig) -> None:
        super().__init__()
        width, pad_id = config.hidden_size, config.pad_token_id
        self.words = _embedding(config.vocab_size, width, pad_id)
        self.positions = _embedding(config.max_position_embeddings, width, pad_id)
        self.types = _embedding(config.type_vocab_size, width, None)
        self.norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self.dropout(self.norm(self.words(ids) + self.types.weight[0] + self.positions(positions)))


class Layer(nn.Module):
    def __init__(self, config: RobertaConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.heads, self.attention_dropout = config.num_attention_heads, config.attention_probs_dropout_prob
        self.qkv = Linear(width, 3 * width)
        self.attention_out = Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.expand = Linear(width, config.intermediate_size)
        self.contract = Linear(config.intermediate_size, width)
        self.output_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, hidden: Tensor, layout: Layout, only: Tensor | None = None) -> Tensor:
        """The next hidden states: of all tokens, or of the tokens in `only`."""
        if only is None:
            query, key, value = self._binned(self.qkv(hidden), layout.keys, parts=3)
        else:
            sizes = [self.qkv.in_features, 2 * self.qkv.in_features]
            to_query, to_rest = zip(self.qkv.weight.split(sizes), self.qkv.bias.split(sizes), strict=True)
            key, value = self._binned(linear(hidden, *to_rest), layout.keys, parts=2)
            hidden = hidden.index_select(0, only)
            [query] = self._binned(linear(hidden, *to_query), layout.queries, parts=1)
        dropout = self.attention_dropout if self.training else 0.0
        attended = F.scaled_dot_product_attention(query, key, value, layout.allowed, dropout)
        attended = attended.transpose(1, 2).reshape(-1, hidden.shape[1]).index_select(0, layout.results)
        hidden = self.attention_norm(hidden + self.dropout(self.attention_out(attended)))
        return self.output_norm(hidden + self.dropout(self.contract(F.gelu(self.expand(hidden)))))

    def _binned(self, states: Tensor, index: Tensor, parts: int) -> list[Tensor]:
        """[tokens, parts * width] as `parts` tensors of [bins, heads, slots, head width]."""
        binned = states.index_select(0, index.flatten()).view(*index.shape, parts, self.heads, -1)
        return [part.transpose(1, 2) for part in binned.unbind(2)]


class Head(nn.Module):
    def __init__(self, config: RobertaConfig, outputs: int) -> None:
        super().__init__()
        rate = config.classifier_dropout
        self.dropout = Dropout(config.hidden_dropout_prob if rate is None else rate)
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.out_proj = nn.Linear(config.hidden_size, outputs)
        for layer in (self.dense, self.out_proj):
            nn.init.normal_(layer.weight, std=config.initializer_range)
            nn.init.zeros_(layer.bias)

    def forward(self, first_tokens: Tensor) -> Tensor:
        return self.out_proj(self.dropout(torch.tanh(self.dense(self.dropout(first_tokens)))))


class Roberta(Classifier):
    """Built without the encoder's weights, which `load_state_dict(..., assign=True)` then supplies."""

    def __init__(self, config: RobertaConfig, outputs: int) -> None:
        super().__init__()
        self.config = config
        self.head = Head(config, outputs)
        with torch.device("meta"):
            self.embeddings = Embeddings(config)
            self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        self._compiled_trunk: Callable[..., Tensor] | None = None

    def pack(self, ids: np.ndarray, mask: np.ndarray, *, static: bool = False) -> dict[str, Tensor]:
        width = self.static_width if static else None
        return packing.pack(ids, mask, pad_id=self.config.pad_token_id, static_width=width)

    def forward(self, first_tokens: Tensor, seat_row: Tensor, row_seat: Tensor, **tokens: Tensor) -> Tensor:
        trunk = self._compiled_trunk if self.training and self._compiled_trunk else Roberta.trunk
        # The head reads only each row's first token, so the last layer computes only that.
        allowed = seat_row[:, None, :, None] == tokens["slot_row"][:, None, None, :]
        layout = Layout(seat_row.clamp(min=0), tokens["slot_token"], allowed, row_seat)
        return self.head(self.layers[-1](trunk(self, **tokens), layout, only=first_tokens))

    def trunk(
        self, ids: Tensor, positions: Tensor, token_slot: Tensor, slot_token: Tensor, slot_row: Tensor
    ) -> Tensor:
        """All but the last layer. No shape in it depends on the number of rows, so it compiles well."""
        allowed = slot_row[:, None, :, None] == slot_row[:, None, None, :]
        layout = Layout(slot_token, slot_token, allowed, token_slot)
        hidden = self.embeddings(ids, positions)
        for layer in list(self.layers)[:-1]:
            hidden = layer(hidden, layout)
        return hidden

    def forward_padded(self, ids: Tensor, mask: Tensor, token_types: Tensor | None) -> Tensor:
        rows, width = ids.shape
        counted = ids != self.config.pad_token_id
        positions = counted.long().cumsum(1) * counted + self.config.pad_token_id
        # Each row is a bin of its own.
        slots, first = torch.arange(rows * width).view(rows, width), torch.arange(rows)
        allowed = mask.bool()[:, None, None, :]
        hidden = self.embeddings(ids.flatten(), positions.flatten())
        for layer in list(self.layers)[:-1]:
            hidden = layer(hidden, Layout(slots, slots, allowed, slots.flatten()))
        return self.head(
            self.layers[-1](hidden, Layout(first[:, None], slots, allowed, first), only=slots[:, 0])
        )

    def parts_by_depth(self) -> list[nn.Module]:
        return [self.embeddings, *self.layers]

    @property
    def output_layer(self) -> nn.Linear:
        return self.head.out_proj

    def export(self, folder: Path, config: dict[str, Any]) -> None:
        weights = weight_names.to_hugging_face(self.state_dict())
        save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
        fixed = {"architectures": [ARCHITECTURES[self.config.model_type]], "hidden_act": "gelu"}
        write_json(folder / "config.json", {**fixed, **vars(self.config), **config})

    def _compile(self, **options: Any) -> None:
        self._compiled_trunk = torch.compile(Roberta.trunk, **options)


def _embedding(rows: int, width: int, pad_id: int | None) -> nn.Embedding:
    # Drawing random weights on the meta device would import torch's compiler, which takes seconds.
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False, padding_idx=pad_id)
