"""Any other encoder, with its own pooling and head, through transformers on padded batches."""

import copy
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from textprep.base.hub import sentence_head_config
from textprep.base.locks import ProcessLock
from textprep.base.storage import write_json
from textprep.batching.padding import padded_inputs
from textprep.errors import TextprepError, import_extra
from textprep.model.classifier import Classifier
from textprep.model.head import SentenceHead
from textprep.model.packing import attention_width, round_up_to_few
from textprep.model.pooling import masked_mean
from textprep.steps.ragged import Ragged

HEAD_PREFIX = "classifier."
_logging_settings = ProcessLock()


class TransformersClassifier(Classifier):
    may_skip_weights = True  # BigBird never uses its pooler.

    def __init__(self, model: Any, *, separator_id: int | None) -> None:
        super().__init__()
        self.model = model
        self.separator_id = separator_id if getattr(model.config, "type_vocab_size", 0) > 1 else None
        self._compiled: Callable[..., Any] | None = None

    def pack(self, ids: Ragged, *, for_training: bool = False) -> dict[str, Tensor]:
        config = self.model.config
        rows = np.arange(len(ids.lengths))
        longest = int(ids.lengths.max())
        # Padding changes some models' answers, such as MobileBERT's, so only training adds more of it.
        width = attention_width(longest, self.model.device) if for_training else longest
        if for_training and self.static_width:
            width = min(round_up_to_few(max(width, 16)), self.static_width)
            rows = np.arange(round_up_to_few(len(rows))) % len(rows)
        limit = getattr(config, "max_position_embeddings", None) or width
        width = max(longest, min(width, limit))
        inputs = padded_inputs(
            ids, pad_id=config.pad_token_id or 0, separator_id=self.separator_id, width=width
        )
        return {name: torch.from_numpy(array[rows]) for name, array in inputs.items()}

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self._run(inputs).logits

    def logits_and_embeddings(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        outputs = self.model(**inputs, output_hidden_states=True)
        return outputs.logits, outputs.hidden_states[-1][:, 0]

    def forward_padded(self, ids: Tensor, mask: Tensor, token_types: Tensor | None) -> tuple[Tensor, Tensor]:
        types = {} if token_types is None else {"token_type_ids": token_types}
        return self.logits_and_embeddings({"input_ids": ids, "attention_mask": mask, **types})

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

    def set_output_layer(self, weight: Tensor, bias: Tensor) -> None:
        super().set_output_layer(weight, bias)
        if not self.has_sentence_head:
            self.model.config.num_labels = len(bias)

    def save(self, folder: Path, config: dict[str, Any]) -> None:
        with quiet_transformers():
            self.model.save_pretrained(folder)
        saved = copy.deepcopy(self.model.config)
        saved.update(config)
        saved.save_pretrained(folder)

    def _run(self, inputs: dict[str, Tensor]) -> Any:
        return (self._compiled if self.training and self._compiled else self.model)(**inputs)

    def _compile(self, **options: Any) -> None:
        self._compiled = torch.compile(self.model.__call__, **options)


class SentenceTransformersClassifier(TransformersClassifier):
    """A classifier whose `model` is a bare encoder from transformers, under our own pooling and head."""

    has_sentence_head = True

    def __init__(self, model: Any, head: SentenceHead, *, separator_id: int | None) -> None:
        super().__init__(model, separator_id=separator_id)
        self.head = head

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.logits_and_embeddings(inputs)[0]

    def logits_and_embeddings(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        states = self._run(inputs).last_hidden_state
        pooled = (
            masked_mean(states, inputs["attention_mask"]) if self.head.pooling == "mean" else states[:, 0]
        )
        return self.head(pooled), pooled

    @property
    def output_layer(self) -> nn.Linear:
        return self.head.out_proj

    def save(self, folder: Path, config: dict[str, Any]) -> None:
        weights = self.model.state_dict() | self.output_layer.state_dict(prefix=HEAD_PREFIX)
        copies = {name: weight.to("cpu", copy=True).contiguous() for name, weight in weights.items()}
        save_file(copies, folder / "model.safetensors", metadata={"format": "pt"})
        encoder = json.loads(self.model.config.to_json_string())
        write_json(folder / "config.json", sentence_head_config(encoder, config, self.head.pooling))


@contextmanager
def quiet_transformers() -> Iterator[ModuleType]:
    """Import transformers and yield it, keeping it quiet inside the block.

    It would otherwise draw progress bars, and list a new head as a fault.
    """
    transformers = import_extra("transformers", extra="transformers", purpose="This kind of model")
    logging = transformers.logging
    with _logging_settings(), ExitStack() as restore:
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        # Not `disable_progress_bar`, which changes the hub library's settings too.
        restore.callback(setattr, logging, "_tqdm_active", logging.is_progress_bar_enabled())
        logging._tqdm_active = False
        yield transformers
