"""The encoder of RoBERTa, BERT, DistilBERT and ModernBERT. Hidden states are [tokens, width], unpadded."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textprep.model.attention import BinnedLayout, Layout, PackedLayout, PaddedLayout
from textprep.model.config import EncoderConfig
from textprep.model.cpu_kernels import Dropout, Linear
from textprep.model.half import LayerNorm, autocast_dtype, weights_in
from textprep.model.packing import Binned, Packed, Slots, Tokens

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

    def in_half(self, dtype: torch.dtype) -> AbstractContextManager[None]:
        """Run the layer in half precision, with one launch to cast its weights and one for their gradients.

        A norm after each sum keeps the rounding of the states from adding up over the layers. A model with
        its norms before the sums lacks that, so its norms and its states stay in fp32.
        """
        parts = list(self.modules())
        # A callback may have changed the layer, as for checkpointing, which runs it again with fp32 weights.
        if any(type(part) not in _OWN_PARTS or "forward" in vars(part) for part in parts):
            return nullcontext()
        return weights_in(dtype, [x for x in parts if not (self.is_pre_norm and isinstance(x, LayerNorm))])

    def _attention(self, hidden: Tensor, layout: Layout) -> Tensor:
        width = hidden.shape[1]
        if layout.query_tokens is None:
            projections = self.qkv(hidden).chunk(3, 1)
        else:
            of_first_tokens = self.qkv.part(hidden.index_select(0, layout.query_tokens), 0, width)
            projections = of_first_tokens, *self.qkv.part(hidden, width, 3 * width).chunk(2, 1)
        query, key, value = (part.unflatten(1, (self.heads, -1)) for part in projections)
        if layout.rotation is not None:
            key = layout.rotation.apply(key)
            if layout.query_tokens is None:  # A first token has position 0, which rotates nothing.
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


_OWN_PARTS = (Layer, Linear, LayerNorm, Dropout, nn.Identity)


class Transformer(nn.Module):
    """An encoder's embeddings and layers.

    It is built without weights, which `load_state_dict(..., assign=True)` then supplies.
    """

    # Whether training under CUDA's autocast runs whole layers in half precision. A user's loop gets plain
    # autocast, because it may wrap or shard the layers.
    trains_in_half = False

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

    def forward(self, batch: Packed | Binned, *, first_tokens_only: bool = False) -> Tensor:
        """Return the final state of each token, as [tokens, width].

        With `first_tokens_only` the result is [rows, width], which spares most of the last layer.
        """
        lower_layers = self._compiled if self.training and self._compiled else Transformer._lower_layers
        hidden = lower_layers(self, batch.tokens)
        common = self._reaches[-1], self._head_width, hidden
        layout: Layout
        if isinstance(batch, Binned):
            layout = BinnedLayout.of_all_tokens(batch.tokens, *common)
            layout = layout._replace(first_tokens=batch.first_tokens) if first_tokens_only else layout
        elif first_tokens_only:
            layout = PackedLayout.of_first_tokens(batch, *common)
        else:
            layout = PackedLayout.of_all_tokens(batch.tokens, *common)
        hidden = self.final_norm(self._run(self.layers[-1], hidden, layout))
        if isinstance(batch, Binned) and not first_tokens_only:
            return hidden.index_select(0, batch.token_to_slot)
        return hidden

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
        """Return the final states of a padded batch, in operations that an exporter can trace.

        The result is [rows, tokens, width], or [rows, width] with `first_tokens_only`.
        """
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

    def _lower_layers(self, tokens: Tokens | Slots) -> Tensor:
        """Run all but the last layer. No shape here depends on the number of rows, so it compiles well."""
        hidden = self.embeddings(tokens.ids, tokens.positions, tokens.types)
        kind: Any = BinnedLayout if isinstance(tokens, Slots) else PackedLayout
        layouts = {}
        for layer, reach in zip(self.layers, self._reaches[:-1], strict=False):
            if reach not in layouts:
                layouts[reach] = kind.of_all_tokens(tokens, reach, self._head_width, hidden)
            hidden = self._run(layer, hidden, layouts[reach])
        return hidden

    def _run(self, layer: nn.Module, hidden: Tensor, layout: Layout) -> Tensor:
        """Run one layer. The compiler fuses autocast's casts into other kernels, so it needs no help."""
        wants_half = self.trains_in_half and self.training and hidden.is_cuda
        dtype = autocast_dtype(hidden) if wants_half and not torch.compiler.is_compiling() else None
        if dtype and isinstance(layer, Layer):
            with layer.in_half(dtype):
                return layer(hidden, layout)
        return layer(hidden, layout)


def layer_norm(config: EncoderConfig) -> nn.LayerNorm:
    return LayerNorm(config.hidden_size, config.layer_norm_eps, bias=config.has_biases)


def _embedding(rows: int, width: int, pad_id: int | None) -> nn.Embedding:
    # Drawing random weights on the meta device would import torch's compiler, which takes seconds.
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False, padding_idx=pad_id)
