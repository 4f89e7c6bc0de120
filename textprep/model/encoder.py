"""A pretrained encoder for the user's own head, loss and loop."""

import json
import os
import zlib
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from textprep.base.hub import ModelFiles
from textprep.base.locks import torch_state
from textprep.base.storage import StrPath, as_json, atomic_path, checksum
from textprep.errors import TextprepError
from textprep.model.config import EncoderConfig, Pooling
from textprep.model.gpus import without_waiting
from textprep.model.loading import assign_weights, load_with_transformers, read_config, read_weights
from textprep.model.packing import pack
from textprep.model.pooling import masked_mean, pool
from textprep.model.transformer import Transformer
from textprep.model.weight_names import to_hugging_face
from textprep.steps.ragged import Ragged

# In the metadata of the weights that `save_pretrained` writes. It shows that both files are its own.
_CONFIG_CHECKSUM = "textprep_config_crc32"


def load_encoder(name: StrPath, pooling: Pooling | None = "first") -> "Encoder":
    """Load a pretrained encoder as a torch `nn.Module`, for your own head and training loop.

    Args:
        name: A name on the Hugging Face hub, a model's folder or a run's folder. Any head is left out.
        pooling: What `encoder(input_ids, attention_mask)` returns. `"first"` gives each row's first token and
            `"mean"` the mean of its tokens, both as `[rows, encoder.width]`. `None` gives every token, as
            `[rows, tokens, encoder.width]` with zeros at the padding.

    Returns:
        The encoder, on the CPU, in fp32 and in evaluation mode. Call its `train()` to turn dropout on.
    """
    if pooling not in ("first", "mean", None):
        raise TextprepError(f'pooling must be "first", "mean" or None, not {pooling!r:.60}.')
    return open_encoder(ModelFiles.resolve(name), pooling)


def open_encoder(files: ModelFiles, pooling: Pooling | None) -> "Encoder":
    return (PackedEncoder if EncoderConfig.covers(files.config) else PaddedEncoder)(files, pooling).eval()


class Encoder(nn.Module, ABC):
    """A pretrained encoder, as `load_encoder` returns it.

    Attributes:
        width: The size of the vector for each row or token.
    """

    def __init__(self, config: Any, token_limit: int | None, pooling: Pooling | None) -> None:
        super().__init__()
        self.width: int = config.hidden_size
        self.pooling, self._token_limit = pooling, token_limit
        self._vocab_size, self._token_types = config.vocab_size, getattr(config, "type_vocab_size", 0)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor:
        """Encode a batch of padded rows, which may be on any device.

        Args:
            input_ids: The ids, as `[rows, tokens]`.
            attention_mask: 1 at tokens and 0 at padding, in the same shape. Padding may be on either side.
            token_type_ids: For BERT on pairs, which text each token belongs to. `None` gives all type 0.

        Returns:
            `[rows, width]`, or `[rows, tokens, width]` if the encoder was loaded with `pooling=None`.
        """
        ids, mask = _matrix(input_ids, "input_ids"), _matrix(attention_mask, "attention_mask")
        types = torch.zeros_like(ids) if token_type_ids is None else _matrix(token_type_ids, "token_type_ids")
        self._check(ids, mask, types)
        if not len(ids):  # A rank with no rows must still take part in averaging the gradients.
            states = self.forward(ids.new_zeros(1, 2), ids.new_ones(1, 2))
            return states[:0] if self.pooling else states[:0].reshape(*ids.shape, self.width)
        return self._encode(ids.long(), mask.bool(), types.long() if types[mask.bool()].any() else None)

    def save_pretrained(self, folder: StrPath) -> None:
        """Write `config.json` and `model.safetensors`, for textprep and for transformers' `AutoModel`.

        Args:
            folder: The folder to write to. Existing files are replaced only if this method wrote them.
        """
        folder = Path(folder).expanduser()
        config_path, weights_path = folder / "config.json", folder / "model.safetensors"
        found = [path for path in (config_path, weights_path) if os.path.lexists(path)]
        if found and not _saved_here(config_path, weights_path):
            raise TextprepError(
                f"{found[0]} exists already, and was not written by save_pretrained or has changed since. "
                "Choose another folder."
            )
        entries, weights = self._in_hugging_face_layout()
        config = as_json(entries).encode()
        try:
            with atomic_path(config_path) as config_draft, atomic_path(weights_path) as weights_draft:
                config_draft.write_bytes(config)
                save_file(weights, weights_draft, {"format": "pt", _CONFIG_CHECKSUM: str(zlib.crc32(config))})
                weights_draft.chmod(config_draft.stat().st_mode)  # safetensors makes its file private.
        except (OSError, SafetensorError) as error:
            raise TextprepError(f"Cannot write the encoder to {folder}: {error}.") from error

    @abstractmethod
    def _encode(self, ids: Tensor, mask: Tensor, types: Tensor | None) -> Tensor:
        """Return each token's state, or each row's if the encoder pools. The arguments are on the host."""

    @abstractmethod
    def _in_hugging_face_layout(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return the entries of config.json and the weights, as transformers names them."""

    def _check(self, ids: Tensor, mask: Tensor, types: Tensor) -> None:
        if not ids.shape == mask.shape == types.shape:
            shapes = " and ".join(dict.fromkeys(str(list(matrix.shape)) for matrix in (ids, mask, types)))
            raise TextprepError(f"The encoder's inputs must have one shape, but have {shapes}.")
        kept = mask == 1
        if ids.is_floating_point() or ids.dtype == torch.bool or (mask != kept).any():
            raise TextprepError(
                "The encoder takes input_ids, which are integers, and then attention_mask, "
                "which is 1 at tokens and 0 at padding."
            )
        places, limit = (kept.cumsum(1) > 0).cumsum(1), self._token_limit or ids.shape[1]
        faults = {
            "has no tokens, which happens when its text is null. Remove or fill such rows": ~kept.any(1),
            f"is over the model's limit of {limit} tokens. Truncate it": (kept & (places > limit)).any(1),
        }
        sizes = [("input_ids", ids, self._vocab_size)]
        if self._token_types:  # DistilBERT has none and ignores them, though its tokenizer may give some.
            sizes.append(("token_type_ids", types, self._token_types))
        for name, values, size in sizes:
            outside = kept & ((values < 0) | (values >= size))
            faults[f"has {name} outside 0 to {size - 1}. Use the model's own tokenizer"] = outside.any(1)
        for fault, rows in faults.items():
            if rows.any():
                raise TextprepError(f"Row {int(rows.nonzero()[0]) + 1} of the batch {fault}.")


class PackedEncoder(Encoder):
    """Our own encoder, which computes on no padding."""

    def __init__(self, files: ModelFiles, pooling: Pooling | None) -> None:
        config = read_config(files)
        super().__init__(config, files.token_limit, pooling)
        self.encoder, weights = Transformer(config), read_weights(files, config)
        assign_weights(self, weights, config, files)
        # Unused, so no parameters, which DDP would wait for. transformers would miss them in a saved file.
        self._pooler = {name: w.float().clone() for name, w in weights.items() if name.startswith("pooler.")}

    def _encode(self, ids: Tensor, mask: Tensor, types: Tensor | None) -> Tensor:
        rows, positions = Ragged(ids[mask].numpy(), mask.sum(1).numpy()), self.encoder.positions(ids, mask)
        device = self.encoder.embeddings.words.weight.device
        batch = pack(rows, positions[mask].numpy(), None if types is None else types[mask].numpy(), device)
        batch = tree_map_only(Tensor, partial(without_waiting, device=device), batch)
        if self.pooling:
            return pool(self.encoder, batch, self.pooling)
        states, places = self.encoder(batch), without_waiting(mask.flatten().nonzero()[:, 0], device)
        return states.new_zeros(ids.numel(), self.width).index_copy(0, places, states).view(*ids.shape, -1)

    def _in_hugging_face_layout(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        config = self.encoder.config
        return config.to_entries("Model"), to_hugging_face(self.state_dict(), config.family) | self._pooler


class PaddedEncoder(Encoder):
    """Any other encoder, through transformers."""

    def __init__(self, files: ModelFiles, pooling: Pooling | None) -> None:
        if files.config.get("is_encoder_decoder"):
            raise TextprepError(f"{files} is an encoder with a decoder. Give a plain encoder, such as BERT.")
        with torch_state(), torch.random.fork_rng(devices=[]):  # A pooler that the file lacks is drawn.
            model = load_with_transformers(files, "AutoModel")
        if pooling == "first" and any(getattr(part, "is_causal", False) for part in model.modules()):
            raise TextprepError(
                f"The first token of {files} sees no other token, so it cannot stand for the whole text. "
                'Use pooling="mean" or None.'
            )
        super().__init__(model.config, files.token_limit, pooling)
        self.model = model
        for name, weight in model.named_parameters():
            if name.startswith("pooler."):  # Unused, and DDP would wait for its gradient.
                weight.requires_grad_(False)

    def _encode(self, ids: Tensor, mask: Tensor, types: Tensor | None) -> Tensor:
        # Most models count positions from the first column, so padding on the left moves to the right.
        columns, starts = torch.arange(ids.shape[1]), mask.int().argmax(1, keepdim=True)
        order, device = (columns + starts) % len(columns), self.model.device
        width = int((mask.gather(1, order) * columns).max()) + 1
        inputs = {"input_ids": ids.clamp(0, self._vocab_size - 1), "attention_mask": mask.long()}
        inputs |= {} if types is None else {"token_type_ids": types * mask}
        inputs = {
            name: without_waiting(matrix.gather(1, order[:, :width]), device)
            for name, matrix in inputs.items()
        }
        states, kept = self.model(**inputs).last_hidden_state, inputs["attention_mask"]
        if self.pooling:
            return states[:, 0] if self.pooling == "first" else masked_mean(states, kept)
        states = states.masked_fill(kept[..., None] == 0, 0)
        places = without_waiting(order[:, :width, None], device).expand_as(states)
        return states.new_zeros(*ids.shape, self.width).scatter(1, places, states)

    def _in_hugging_face_layout(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        entries = json.loads(self.model.config.to_json_string()) | {
            "architectures": [type(self.model).__name__]
        }
        return entries, {k: w.to("cpu", copy=True).contiguous() for k, w in self.model.state_dict().items()}


def _matrix(values: Any, name: str) -> Tensor:
    with suppress(TypeError, ValueError, RuntimeError):
        if (matrix := torch.as_tensor(values)).ndim == 2:
            return matrix.cpu()
    raise TextprepError(f"{name} must be a tensor of [rows, tokens], as to_tensors and tp.pad give.")


def _saved_here(config: Path, weights: Path) -> bool:
    with suppress(OSError, SafetensorError), safe_open(weights, "pt") as file:
        recorded = (file.metadata() or {}).get(_CONFIG_CHECKSUM)
        return recorded is not None and (not os.path.lexists(config) or recorded == str(checksum(config)))
    return False
