"""The encoder of RoBERTa, BERT, DistilBERT and ModernBERT. Hidden states are [tokens, width], unpadded."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textprep.model.attention import Layout, PackedLayout, PaddedLayout
from textprep.model.config import EncoderConfig
from textprep.model.cpu_kernels import Dropout, Linear
from textprep.model.packing import Packed, Tokens

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"gelu": F.gelu, "silu": F.silu}


class Embeddings(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.words = _embedding(config.vocab_size, width, config.pad_token_id)
        self.positions = None
        if config.reach(0).rotary_base is None:
            self.positions = _embedding(config.max_position_embeddings, width, config.position_pad_id)
        self.types = _embedding(config.type_vocab_size, width, None) if config.type_vocab_size else None
        self.norm = layer_norm(config)
        self.dropout = Dropout(config.dropout.embeddings)

    def forward(self, ids: Tensor, positions: Tensor, types: Tensor | None) -> Tensor:
        states = self.words(ids)
        if self.types is not None:
            states = states + (self.types.weight[0] if types is None else self.types(types))
        if self.positions is not None:
            states = states + self.positions(positions)
        return self.dropout(self.norm(states))


class Layer(nn.Module):
    """Attention, then a feed-forward network. Each is added to its input, with a norm before or after."""

    def __init__(self, config: EncoderConfig, number: int) -> None:
        super().__init__()
        width = config.hidden_size
        neurons = config.intermediate_size
        self.heads = config.num_attention_heads
        self.is_pre_norm = config.is_pre_norm
        self.is_gated = config.is_gated
        self.activation = ACTIVATIONS[config.hidden_act]

        self.qkv = Linear(width, 3 * width, config.has_biases)
        self.attention_dropout = config.dropout.attention
        self.attention_out = Linear(width, width, config.has_biases)
        self.attention_out_dropout = Dropout(config.dropout.attention_output)
        # Before the first layer, the embeddings' own norm has done the work.
        self.attention_norm = nn.Identity() if config.is_pre_norm and number == 0 else layer_norm(config)

        self.expand = Linear(width, 2 * neurons if config.is_gated else neurons, config.has_biases)
        self.neuron_dropout = Dropout(config.dropout.feed_forward)
        self.contract = Linear(neurons, width, config.has_biases)
        self.output_norm = layer_norm(config)
        self.dropout = Dropout(config.dropout.feed_forward_output)

    def forward(self, hidden: Tensor, layout: Layout) -> Tensor:
        """Return the next hidden states of all tokens, or only of the layout's first tokens."""
        residual = hidden if layout.first_tokens is None else hidden.index_select(0, layout.first_tokens)
        if self.is_pre_norm:
            hidden = residual + self._attention(self.attention_norm(hidden), layout)
            return hidden + self._feed_forward(self.output_norm(hidden))
        hidden = self.attention_norm(residual + self._attention(hidden, layout))
        return self.output_norm(hidden + self._feed_forward(hidden))

    def _attention(self, hidden: Tensor, layout: Layout) -> Tensor:
        width = hidden.shape[1]
        if layout.first_tokens is None:
            projections = self.qkv(hidden).chunk(3, 1)
        else:
            of_first_tokens = self.qkv.part(hidden.index_select(0, layout.first_tokens), 0, width)
            projections = of_first_tokens, *self.qkv.part(hidden, width, 3 * width).chunk(2, 1)
        query, key, value = (part.unflatten(1, (self.heads, -1)) for part in projections)
        if layout.rotation is not None:
            key = layout.rotation.apply(key)
            if layout.first_tokens is None:  # A first token has position 0, which rotates nothing.
                query = layout.rotation.apply(query)
        attended = layout.attend(query, key, value, self.attention_dropout if self.training else 0.0)
        return self.attention_out_dropout(self.attention_out(attended))

    def _feed_forward(self, hidden: Tensor) -> Tensor:
        expanded = self.expand(hidden)
        if self.is_gated:
            inputs, gates = expanded.chunk(2, 1)
            neurons = self.activation(inputs) * gates
        else:
            neurons = self.activation(expanded)
        return self.dropout(self.contract(self.neuron_dropout(neurons)))


class Transformer(nn.Module):
    """Built without weights, which `load_state_dict(..., assign=True)` then supplies."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        with torch.device("meta"):
            self.embeddings = Embeddings(config)
            self.layers = nn.ModuleList(Layer(config, number) for number in range(config.num_hidden_layers))
            self.final_norm = layer_norm(config) if config.is_pre_norm else nn.Identity()
        self._head_width = config.hidden_size // config.num_attention_heads
        self._reaches = [config.reach(number) for number in range(config.num_hidden_layers)]
        self._compiled: Callable[..., Tensor] | None = None

    def forward(self, batch: Packed, *, first_tokens_only: bool = False) -> Tensor:
        """[tokens, width], or [rows, width] for the first tokens, which spares most of the last layer."""
        lower_layers = self._compiled if self.training and self._compiled else Transformer._lower_layers
        hidden = lower_layers(self, batch.tokens)
        if first_tokens_only:
            layout = PackedLayout.of_first_tokens(batch, self._reaches[-1], self._head_width, hidden)
        else:
            layout = PackedLayout.of_all_tokens(batch.tokens, self._reaches[-1], self._head_width, hidden)
        return self.final_norm(self.layers[-1](hidden, layout))

    def positions(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Number the tokens of a padded batch, from each row's first token, wherever that stands."""
        counted = mask.long().cumsum(1) > 0
        pad_id = self.config.position_pad_id
        if pad_id is None:
            return (counted.long().cumsum(1) - 1) * counted
        counted = counted & (ids != pad_id)
        return counted.long().cumsum(1) * counted + pad_id

    def forward_padded(
        self, ids: Tensor, mask: Tensor, types: Tensor | None, *, first_tokens_only: bool
    ) -> Tensor:
        """For an exporter to trace: [rows, tokens, width], or [rows, width] for the first tokens."""
        positions = self.positions(ids, mask)
        by_reach = {
            reach: PaddedLayout.of(mask, positions, reach, self._head_width)
            for reach in dict.fromkeys(self._reaches)
        }
        layouts = [by_reach[reach] for reach in self._reaches]
        if first_tokens_only:
            layouts[-1] = layouts[-1].for_first_tokens()
        hidden = self.embeddings(ids, positions, types).flatten(0, 1)
        for layer, layout in zip(self.layers, layouts, strict=True):
            hidden = layer(hidden, layout)
        hidden = self.final_norm(hidden)
        return hidden if first_tokens_only else hidden.view(*ids.shape, -1)

    def compile_lower_layers(self, **options: Any) -> None:
        self._compiled = torch.compile(Transformer._lower_layers, **options)

    def _lower_layers(self, tokens: Tokens) -> Tensor:
        """Run all but the last layer. No shape here depends on the number of rows, so it compiles well."""
        hidden = self.embeddings(tokens.ids, tokens.positions, tokens.types)
        layouts = {}
        for layer, reach in zip(self.layers, self._reaches[:-1], strict=False):
            if reach not in layouts:
                layouts[reach] = PackedLayout.of_all_tokens(tokens, reach, self._head_width, hidden)
            hidden = layer(hidden, layouts[reach])
        return hidden


def layer_norm(config: EncoderConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps, bias=config.has_biases)


def _embedding(rows: int, width: int, pad_id: int | None) -> nn.Embedding:
    # Drawing random weights on the meta device would import torch's compiler, which takes seconds.
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False, padding_idx=pad_id)
