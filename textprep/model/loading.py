"""A classifier from a model's files. Only safetensors are read: a pickle could run code."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from textprep.errors import TextprepError
from textprep.hub import ModelFiles
from textprep.model.classifier import Classifier
from textprep.model.head import Fp32Linear, Head
from textprep.model.packed import PackedClassifier
from textprep.model.padded import TransformersClassifier, quiet_transformers
from textprep.model.roberta import RobertaConfig, RobertaEncoder
from textprep.model.weight_names import ARCHITECTURES, from_hugging_face
from textprep.storage import as_record, read_json


@dataclass
class _ShardIndex:
    weight_map: dict[str, str]


def load_classifier(
    files: ModelFiles,
    outputs: int,
    *,
    keep_head: bool,
    dropout: float | None = None,
    separator_id: int | None = None,
) -> Classifier:
    """The model on the CPU, in fp32. Only a new head draws from torch's global generator."""
    config, weights = files.config, _weight_files(files)
    model: Classifier
    try:
        if _is_plain_roberta(config):
            model = _load_roberta(config | _dropout_entries(config, dropout), weights, outputs, keep_head)
        else:
            model = _load_with_transformers(weights[0].parent, outputs, keep_head, dropout, separator_id)
    except SafetensorError as error:
        raise TextprepError(f"A file of {files} is damaged ({error}). Copy or download it again.") from error
    if outputs == 1:
        model.output_layer.__class__ = Fp32Linear
    return model


def _weight_files(files: ModelFiles) -> list[Path]:
    if whole := files.find("model.safetensors"):
        return [whole]
    index = files.find("model.safetensors.index.json")
    names = as_record(_ShardIndex, read_json(index), what=index).weight_map.values() if index else []
    shards = [path for name in sorted(set(names)) if (path := files.find(name))]
    if not shards:
        raise TextprepError(
            f"{files} has no model.safetensors. textprep does not open pickled weights such as "
            "pytorch_model.bin; if you trust them, load them in transformers and call save_pretrained."
        )
    return shards


def _is_plain_roberta(config: dict[str, Any]) -> bool:
    return (
        config.get("model_type") in ARCHITECTURES
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )


def _dropout_entries(config: dict[str, Any], rate: float | None) -> dict[str, float]:
    if rate is None:
        return {}
    names = [name for name, value in config.items() if "dropout" in name and isinstance(value, float)]
    return dict.fromkeys([*names, "hidden_dropout_prob", "attention_probs_dropout_prob"], rate)


def _load_roberta(entries: dict[str, Any], paths: list[Path], outputs: int, keep_head: bool) -> Classifier:
    path = paths[0].with_name("config.json")
    config = as_record(RobertaConfig, entries, what=path)
    # No weight's shape shows the number of heads, so a wrong one would go unnoticed.
    if config.hidden_size % entries.get("num_attention_heads", math.inf):
        raise TextprepError(f"{path} needs a num_attention_heads that divides its hidden_size. Restore it.")
    dropout = config.hidden_dropout_prob if config.classifier_dropout is None else config.classifier_dropout
    with torch.device("meta" if keep_head else "cpu"):
        head = Head(config.hidden_size, outputs, dropout=dropout, std=config.initializer_range)
    model = PackedClassifier(RobertaEncoder(config), head)
    state = model.state_dict()
    try:
        wanted = [name for name, weight in state.items() if weight.is_meta]
        loaded = from_hugging_face({k: v for path in paths for k, v in load_file(path).items()}, wanted)
        if odd := [name for name in wanted if loaded[name].shape != state[name].shape]:
            raise TextprepError(f"{odd[0]} has another shape than its config.json says")
    except TextprepError as error:
        raise TextprepError(f"Cannot use the model in {paths[0].parent}: {error}.") from None
    model.load_state_dict(state | loaded, assign=True)
    return model


def _load_with_transformers(
    folder: Path, outputs: int, keep_head: bool, dropout: float | None, separator_id: int | None
) -> Classifier:
    with quiet_transformers() as transformers:
        try:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            config.update(_dropout_entries(config.to_dict(), dropout))
            config.num_labels = outputs
            theirs, found = transformers.AutoModelForSequenceClassification.from_pretrained(
                folder,
                config=config,
                dtype="float32",
                use_safetensors=True,
                ignore_mismatched_sizes=not keep_head,
                output_loading_info=True,
                trust_remote_code=False,
            )
        except (ValueError, OSError, RuntimeError, KeyError, TypeError) as error:
            raise TextprepError(f"transformers cannot load {folder} as a classifier: {error}") from error

    def is_encoder(name: str) -> bool:
        return name.startswith(f"{theirs.base_model_prefix}.") and "pooler" not in name

    absent = [*found["missing_keys"], *(entry[0] for entry in found["mismatched_keys"])]
    if lacking := [name for name in absent if keep_head or is_encoder(name)]:
        raise TextprepError(f"Cannot use {folder}: it lacks the weight {lacking[0]!r}.")
    model = TransformersClassifier(theirs, separator_id=separator_id)
    if not keep_head:  # An old head of the same size was loaded with the rest.
        model.output_layer.reset_parameters()
    return model
