"""A classifier of our own encoder, a pooling and a head. It computes on no padding."""

from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor, nn

from textprep.model.classifier import Classifier
from textprep.model.head import Head
from textprep.model.packing import Packed, pack
from textprep.model.pooling import pool
from textprep.model.roberta import RobertaEncoder
from textprep.model.weight_names import ARCHITECTURES, to_hugging_face
from textprep.steps.ragged import Ragged
from textprep.storage import write_json


class PackedClassifier(Classifier):
    def __init__(self, encoder: RobertaEncoder, head: Head) -> None:
        super().__init__()
        self.head, self.encoder = head, encoder

    def pack(self, ids: Ragged, *, static: bool = False) -> Packed:
        width = self.static_width if static else None
        return pack(ids, pad_id=self.encoder.config.pad_token_id, static_width=width)

    def forward(self, inputs: Packed) -> Tensor:
        return self.logits_and_embeddings(inputs)[0]

    def logits_and_embeddings(self, inputs: Packed) -> tuple[Tensor, Tensor]:
        pooled = pool(self.encoder, inputs, "first")
        return self.head(pooled), pooled

    def forward_padded(self, ids: Tensor, mask: Tensor, token_types: Tensor | None) -> Tensor:
        return self.head(self.encoder.first_tokens_padded(ids, mask))

    def parts_by_depth(self) -> list[nn.Module]:
        return [self.encoder.embeddings, *self.encoder.layers]

    @property
    def output_layer(self) -> nn.Linear:
        return self.head.out_proj

    def save(self, folder: Path, config: dict[str, Any]) -> None:
        save_file(to_hugging_face(self.state_dict()), folder / "model.safetensors", metadata={"format": "pt"})
        fixed = {"architectures": [ARCHITECTURES[self.encoder.config.model_type]], "hidden_act": "gelu"}
        write_json(folder / "config.json", {**fixed, **vars(self.encoder.config), **config})

    def _compile(self, **options: Any) -> None:
        self.encoder.compile_lower_layers(**options)
