"""A classifier of our own encoder, a pooling and a head. It computes on no padding."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import save_file
from torch import Tensor, nn

from textprep.base.hub import sentence_head_config
from textprep.base.storage import write_json
from textprep.model.classifier import Classifier
from textprep.model.config import Pooling
from textprep.model.head import Head, SentenceHead
from textprep.model.packing import Binned, Packed, count_before, pack
from textprep.model.pooling import masked_mean, pool
from textprep.model.transformer import Transformer
from textprep.model.weight_names import to_hugging_face
from textprep.steps.ragged import Ragged


class PackedClassifier(Classifier):
    def __init__(
        self, encoder: Transformer, head: Head | SentenceHead, separator_id: int | None = None
    ) -> None:
        super().__init__()
        self.head = head
        self.encoder = encoder
        encoder.trains_in_half = True
        self.has_sentence_head = isinstance(head, SentenceHead)
        self.pooling: Pooling = head.pooling if isinstance(head, SentenceHead) else encoder.config.pooling
        if encoder.config.family == "bert" and encoder.config.type_vocab_size > 1:
            self.separator_id = separator_id

    def pack(self, ids: Ragged, *, for_training: bool = False) -> Packed | Binned:
        if (pad_id := self.encoder.config.position_pad_id) is None:
            positions = count_before(ids, np.ones(len(ids.codes), bool))
        else:
            counted = ids.codes != pad_id
            positions = (count_before(ids, counted) + 1) * counted + pad_id
        types = (
            None
            if self.separator_id is None
            else count_before(ids, ids.codes == self.separator_id).clip(0, 1)
        )
        device = self.output_layer.weight.device
        return pack(ids, positions, types, device, for_training=for_training, static_width=self.static_width)

    def forward(self, inputs: Packed | Binned) -> Tensor:
        return self.logits_and_embeddings(inputs)[0]

    def logits_and_embeddings(self, inputs: Packed | Binned) -> tuple[Tensor, Tensor]:
        pooled = pool(self.encoder, inputs, self.pooling)
        return self.head(pooled), pooled

    def forward_padded(self, ids: Tensor, mask: Tensor, token_types: Tensor | None) -> tuple[Tensor, Tensor]:
        states = self.encoder.forward_padded(
            ids, mask, token_types, first_tokens_only=self.pooling == "first"
        )
        pooled = states if self.pooling == "first" else masked_mean(states, mask)
        return self.head(pooled), pooled

    def parts_by_depth(self) -> list[nn.Module]:
        return [self.encoder.embeddings, *self.encoder.layers]

    @property
    def output_layer(self) -> nn.Linear:
        return self.head.out_proj

    def save(self, folder: Path, config: dict[str, Any]) -> None:
        weights = to_hugging_face(self.state_dict(), self.encoder.config.family)
        save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
        entries = self.encoder.config.to_entries("ForSequenceClassification")
        entries = (
            sentence_head_config(entries, config, self.pooling)
            if self.has_sentence_head
            else entries | config
        )
        write_json(folder / "config.json", entries)

    def _compile(self, **options: Any) -> None:
        self.encoder.compile_lower_layers(**options)
