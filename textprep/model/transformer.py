"""The encoder of RoBERTa, BERT and DistilBERT. Hidden states are [tokens, width], with no padding in them."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textprep.model.config import EncoderConfig
from textprep.model.cpu_kernels import Dropout, Linear, linear
from textprep.model.packing import Packed, Tokens


class Layout(NamedTuple):
    """How attention gathers its queries and keys into bins, and finds each query's result again."""

    queries: Tensor  # [bins, queries in a bin]
    keys: Tensor  # [bins, keys in a bin]
    allowed: Tensor  # [bins, 1, queries in a bin, keys in a bin]
    results: Tensor  # [queries]


class Embeddings(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.words = _embedding(config.vocab_size, width, config.pad_token_id)
        self.positions = _embedding(config.max_position_embeddings, width, config.position_pad_id)
        self.types = _embedding(config.type_vocab_size, width, None) if config.type_vocab_size else None
        self.norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, ids: Tensor, positions: Tensor, types: Tensor | None) -> Tensor:
        states = self.words(ids)
        if self.types is not None:
            states = states + (self.types.weight[0] if types is None else self.types(types))
        return self.dropout(self.norm(states + self.positions(positions)))


class Layer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.heads, self.attention_dropout = config.num_attention_heads, config.attention_probs_dropout_prob
        self.qkv = Linear(width, 3 * width)
        self.attention_out = Linear(width, width)
        self.attention_out_dropout = Dropout(
            0 if config.family == "distilbert" else config.hidden_dropout_prob
        )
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
        attended = attended.transpose(1, 2).reshape(-1, hidden.shape[1])
        return self._after_attention(hidden, attended.index_select(0, layout.results))

    def forward_padded(self, hidden: Tensor, bias: Tensor, *, first_tokens_only: bool) -> Tensor:
        """For an exporter, in the few operations that ONNX Runtime is fastest with, and without dropout.

        `bias` is [rows, 1, 1, tokens]. It is added to the attention scores, and hides the padding.
        """
        rows, tokens, width = bias.shape[0], bias.shape[3], hidden.shape[1]
        query, key, value = (
            self.qkv(hidden).view(rows, tokens, 3 * self.heads, -1).transpose(1, 2).chunk(3, 1)
        )
        if first_tokens_only:
            query, hidden = query[:, :, :1], hidden.view(rows, tokens, width)[:, 0]
        scores = query @ key.mT * query.shape[-1] ** -0.5 + bias
        return self._after_attention(hidden, (scores.softmax(-1) @ value).transpose(1, 2).reshape(-1, width))

    def _after_attention(self, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = self.attention_norm(hidden + self.attention_out_dropout(self.attention_out(attended)))
        return self.output_norm(hidden + self.dropout(self.contract(F.gelu(self.expand(hidden)))))

    def _binned(self, states: Tensor, index: Tensor, parts: int) -> list[Tensor]:
        """[tokens, parts * width] as `parts` tensors of [bins, heads, slots, head width]."""
        binned = states.index_select(0, index.flatten()).view(*index.shape, parts, self.heads, -1)
        return [part.transpose(1, 2) for part in binned.unbind(2)]


class Transformer(nn.Module):
    """Built without weights, which `load_state_dict(..., assign=True)` then supplies."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        with torch.device("meta"):
            self.embeddings = Embeddings(config)
            self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        self._compiled: Callable[..., Tensor] | None = None

    def forward(self, batch: Packed, *, first_tokens_only: bool = False) -> Tensor:
        """[tokens, width], or [rows, width] for the first tokens, which spares most of the last layer."""
        lower_layers = self._compiled if self.training and self._compiled else Transformer._lower_layers
        tokens, hidden = batch.tokens, lower_layers(self, batch.tokens)
        if not first_tokens_only:
            return self.layers[-1](hidden, _self_attention(tokens))
        allowed = batch.query_to_row[:, None, :, None] == tokens.slot_to_row[:, None, None, :]
        layout = Layout(batch.query_to_row.clamp(min=0), tokens.slot_to_token, allowed, batch.row_to_query)
        return self.layers[-1](hidden, layout, only=batch.first_tokens)

    def positions(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Of a padded batch. They count from each row's first token, wherever that stands."""
        counted, pad_id = mask.long().cumsum(1) > 0, self.config.position_pad_id
        if pad_id is None:
            return (counted.long().cumsum(1) - 1) * counted
        counted = counted & (ids != pad_id)
        return counted.long().cumsum(1) * counted + pad_id

    def forward_padded(
        self, ids: Tensor, mask: Tensor, types: Tensor | None, *, first_tokens_only: bool
    ) -> Tensor:
        """For an exporter to trace: [rows, tokens, width], or [rows, width] for the first tokens."""
        hidden = self.embeddings(ids, self.positions(ids, mask), types).flatten(0, 1)
        bias = (mask[:, None, None, :] == 0).to(hidden.dtype) * torch.finfo(hidden.dtype).min
        for layer in self.layers:
            is_last = layer is self.layers[-1]
            hidden = cast(Layer, layer).forward_padded(
                hidden, bias, first_tokens_only=first_tokens_only and is_last
            )
        return hidden if first_tokens_only else hidden.view(*ids.shape, -1)

    def compile_lower_layers(self, **options: Any) -> None:
        self._compiled = torch.compile(Transformer._lower_layers, **options)

    def _lower_layers(self, tokens: Tokens) -> Tensor:
        """All but the last layer. No shape in it depends on the number of rows, so it compiles well."""
        layout, hidden = _self_attention(tokens), self.embeddings(tokens.ids, tokens.positions, tokens.types)
        for layer in list(self.layers)[:-1]:
            hidden = layer(hidden, layout)
        return hidden


def _self_attention(tokens: Tokens) -> Layout:
    allowed = tokens.slot_to_row[:, None, :, None] == tokens.slot_to_row[:, None, None, :]
    return Layout(tokens.slot_to_token, tokens.slot_to_token, allowed, tokens.token_to_slot)


def _embedding(rows: int, width: int, pad_id: int | None) -> nn.Embedding:
    # Drawing random weights on the meta device would import torch's compiler, which takes seconds.
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False, padding_idx=pad_id)
