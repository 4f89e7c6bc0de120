"""Any other encoder, through transformers, on padded batches."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from textprep.errors import TextprepError
from textprep.model.classifier import Classifier, round_up_to_few


class PaddedEncoder(Classifier):
    def __init__(self, model: Any, *, separator_id: int | None) -> None:
        super().__init__()
        self.model = model
        self.separator_id = separator_id if getattr(model.config, "type_vocab_size", 0) > 1 else None
        self._compiled: Callable[..., Any] | None = None

    def pack(self, ids: np.ndarray, mask: np.ndarray, *, static: bool = False) -> dict[str, Tensor]:
        if static and self.static_width:
            rows, width = ids.shape
            limit = getattr(self.model.config, "max_position_embeddings", self.static_width)
            wider = (
                (0, 0),
                (0, max(0, min(round_up_to_few(max(width, 16)), self.static_width, limit) - width)),
            )
            repeated = np.arange(round_up_to_few(rows)) % rows
            ids = np.pad(ids, wider, constant_values=self.model.config.pad_token_id or 0)[repeated]
            mask = np.pad(mask, wider)[repeated]
        return padded_inputs(ids, mask, self.separator_id)

    def forward(self, **inputs: Tensor) -> Tensor:
        run = self._compiled if self.training and self._compiled else self.model
        return run(**inputs).logits

    def forward_padded(self, ids: Tensor, mask: Tensor, token_types: Tensor | None) -> Tensor:
        types = {} if token_types is None else {"token_type_ids": token_types}
        return self.model(input_ids=ids, attention_mask=mask, **types).logits

    def parts_by_depth(self) -> list[nn.Module]:
        base, depth = self.model.base_model, self.model.config.num_hidden_layers
        stacks = [part for part in base.modules() if isinstance(part, nn.ModuleList) and len(part) == depth]
        if not stacks or not hasattr(base, "embeddings"):
            raise TextprepError(
                f"Cannot find the layers of {type(base).__name__}. Leave out --freeze-layers."
            )
        return [base.embeddings, *stacks[0]]

    @property
    def output_layer(self) -> nn.Linear:
        base = set(self.model.base_model.modules())
        linears = [part for part in self.model.modules() if isinstance(part, nn.Linear) and part not in base]
        return [linear for linear in linears if linear.out_features == self.model.config.num_labels][-1]

    def export(self, folder: Path, config: dict[str, Any]) -> None:
        self.model.save_pretrained(folder)
        exported = copy.deepcopy(self.model.config)
        exported.update(config)
        exported.save_pretrained(folder)

    def _compile(self, **options: Any) -> None:
        self._compiled = torch.compile(self.model.__call__, **options)


def padded_inputs(ids: np.ndarray, mask: np.ndarray, separator_id: int | None) -> dict[str, Tensor]:
    arrays = {"input_ids": ids, "attention_mask": mask}
    if separator_id is not None:
        separators = ids == separator_id
        arrays["token_type_ids"] = (separators.cumsum(axis=1) > separators) & mask
    return {name: torch.from_numpy(array.astype(np.int64)) for name, array in arrays.items()}
