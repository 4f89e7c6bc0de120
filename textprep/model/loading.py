"""A model from its files. Only safetensors are read: a pickle could run code."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from textprep.base.hub import ModelFiles
from textprep.base.storage import as_record, read_json
from textprep.base.weights_file import check_weights
from textprep.errors import TextprepError
from textprep.model.classifier import Classifier
from textprep.model.config import EncoderConfig, Pooling
from textprep.model.half import Fp32Linear
from textprep.model.head import Head, SentenceHead
from textprep.model.packed import PackedClassifier
from textprep.model.padded import (
    HEAD_PREFIX,
    SentenceTransformersClassifier,
    TransformersClassifier,
    quiet_transformers,
)
from textprep.model.transformer import Transformer
from textprep.model.weight_names import from_hugging_face, layer_of, plain_names, their_names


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
    sentence_pooling: Pooling | None = None,
) -> Classifier:
    """Load a classifier on the CPU, in fp32.

    Only a new head draws from torch's global generator. With `sentence_pooling`, the head is few-shot's. A
    model that was saved with one keeps its own pooling.
    """
    model: Classifier
    pooling = files.head_pooling or sentence_pooling
    if EncoderConfig.covers(files.config):
        config = read_config(files) if dropout is None else read_config(files).with_dropout(dropout)
        weights = read_weights(files, config)
        with torch.device("meta" if keep_head else "cpu"):
            head = (
                SentenceHead(config.hidden_size, outputs, pooling)
                if pooling
                else _head(config, outputs, weights)
            )
        model = PackedClassifier(Transformer(config), head, separator_id)
        assign_weights(model, weights, config, files)
    elif pooling:
        encoder = load_with_transformers(files, "AutoModel", dropout=dropout)
        with torch.device("meta" if keep_head else "cpu"):
            head = SentenceHead(encoder.config.hidden_size, outputs, pooling)
        if keep_head:
            head.out_proj.load_state_dict(_stored_head(files, head.out_proj), assign=True)
        model = SentenceTransformersClassifier(encoder, head, separator_id=separator_id)
    else:
        theirs = load_with_transformers(
            files, "AutoModelForSequenceClassification", keep_head=keep_head, dropout=dropout, outputs=outputs
        )
        is_decoder = any(getattr(part, "is_causal", False) for part in theirs.modules())
        if is_decoder and getattr(theirs.config, "pad_token_id", None) is None:
            raise TextprepError(
                f"{files} has no pad_token_id, which this kind of model needs to find the last token of "
                "each row. In a copy of the model's folder, set pad_token_id in config.json to the id of a "
                "token that never ends a text."
            )
        model = TransformersClassifier(theirs, separator_id=separator_id)
        if not keep_head:  # An old head of the same size was loaded with the rest.
            model.output_layer.reset_parameters()
    model.output_layer.__class__ = Fp32Linear
    return model


def lowest_layers(files: ModelFiles, count: int) -> ModelFiles:
    """Return the same model with only its lowest `count` layers."""
    config = _config_to_shrink(files, "--layers")
    if count > config.num_hidden_layers:
        raise TextprepError(f"Cannot keep {count} layers: {files} has {config.num_hidden_layers}.")
    return files.cut(config.entry_name("num_hidden_layers"), count)


def check_ffn_width(files: ModelFiles, width: int) -> None:
    if width > (whole := _config_to_shrink(files, "--ffn-width").intermediate_size):
        raise TextprepError(f"Cannot keep {width} neurons in a feed-forward layer: {files} has {whole}.")


def read_config(files: ModelFiles) -> EncoderConfig:
    return EncoderConfig.from_entries(files.config, files.find("config.json") or Path())


def read_weights(files: ModelFiles, config: EncoderConfig) -> dict[str, Tensor]:
    with _explaining_damage(files):
        weights = {name: one for path in _intact_files(files) for name, one in load_file(path).items()}
    if files.is_cut:
        weights = {name: one for name, one in weights.items() if layer_of(name) < config.num_hidden_layers}
    return plain_names(weights, config.family)


def assign_weights(
    model: nn.Module, weights: dict[str, Tensor], config: EncoderConfig, files: ModelFiles
) -> None:
    """Give the model those of its weights that are still on the meta device."""
    state = model.state_dict()
    try:
        wanted = [name for name, weight in state.items() if weight.is_meta]
        loaded = from_hugging_face(weights, wanted, config.family)
        if odd := [name for name in wanted if loaded[name].shape != state[name].shape]:
            raise TextprepError(f"{odd[0]} has a different shape from the one in config.json")
    except TextprepError as error:
        raise TextprepError(f"Cannot use the model in {files}: {error}.") from None
    model.load_state_dict(state | loaded, assign=True)


def load_with_transformers(
    files: ModelFiles,
    auto_class: str,
    *,
    keep_head: bool = False,
    dropout: float | None = None,
    outputs: int | None = None,
) -> Any:
    if files.is_ngrams:
        raise TextprepError(
            f"{files} is an n-gram model, which has no encoder. It already runs without torch, so it needs "
            "no export: give it to predict, evaluate or load_model as it is."
        )
    folder = _intact_files(files)[0].parent
    with quiet_transformers() as transformers, _explaining_damage(files):
        try:
            config = (
                transformers.AutoConfig.for_model(**files.config)
                if files.has_sentence_head
                else transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            )
            config.update(_dropout_entries(config.to_dict(), dropout))
            config.num_labels = outputs or config.num_labels
            # transformers would fetch native kernels from the hub and run them: by default on a GPU, and
            # anywhere if config.json names one.
            config._attn_implementation = config._experts_implementation = None
            model, found = getattr(transformers, auto_class).from_pretrained(
                folder,
                config=config,
                dtype="float32",
                use_safetensors=True,
                ignore_mismatched_sizes=not keep_head,
                output_loading_info=True,
                trust_remote_code=False,
                use_kernels=False,
            )
        except (SafetensorError, MemoryError):
            raise
        except Exception as error:  # Its checks of a config share no narrower class.
            kind = "a classifier" if outputs else "an encoder"
            raise TextprepError(f"transformers cannot load {folder} as {kind}: {error}") from error
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    for name in [*found["missing_keys"], *(entry[0] for entry in found["mismatched_keys"])]:
        if keep_head or (name.startswith(prefix) and "pooler" not in name):
            raise TextprepError(f"Cannot use {folder}: it lacks the weight {name!r}.")
    for weight in [*model.parameters(), *model.buffers()]:
        weight.data = unmapped(weight.data)
    return model


def unmapped(weight: Tensor) -> Tensor:
    """Return a copy of the weight on Windows, and the weight itself elsewhere.

    safetensors maps its files into memory, and Windows cannot replace or delete a file that is mapped.
    """
    return weight.clone() if sys.platform == "win32" else weight


def _config_to_shrink(files: ModelFiles, flag: str) -> EncoderConfig:
    if not EncoderConfig.covers(files.config):
        raise TextprepError(
            f"{flag} works only for RoBERTa, BERT, ModernBERT and related models, and {files} is not one of "
            f"them. Leave out {flag}."
        )
    return read_config(files)


def _head(config: EncoderConfig, outputs: int, weights: dict[str, Tensor]) -> Head:
    """Build a classification head, leaving the parts that are pretrained to be loaded.

    Outside RoBERTa, a new head keeps its pretrained parts: BERT's pooler, or ModernBERT's own head.
    """
    head = Head(config, outputs)
    if config.family != "roberta" and their_names("head.dense.weight", config.family)[0] in weights:
        head.dense.to("meta")
        head.norm.to("meta")
    return head


def _stored_head(files: ModelFiles, layer: nn.Linear) -> dict[str, Tensor]:
    with _explaining_damage(files), safe_open(_weight_files(files)[0], "pt") as file:
        stored = {name: file.get_tensor(HEAD_PREFIX + name) for name in layer.state_dict()}
    if stored["weight"].shape != layer.weight.shape:
        raise TextprepError(
            f"Cannot use the model in {files}: its head has a different shape from the one in config.json."
        )
    return stored


def _intact_files(files: ModelFiles) -> list[Path]:
    """Return the files of the weights, after checking them against their checksums."""
    paths = _weight_files(files)
    for path in paths:
        check_weights(path)
    return paths


def _weight_files(files: ModelFiles) -> list[Path]:
    if whole := files.find("model.safetensors"):
        return [whole]
    index = files.find("model.safetensors.index.json")
    names = as_record(_ShardIndex, read_json(index), what=index).weight_map.values() if index else []
    shards = [path for name in sorted(set(names)) if (path := files.find(name))]
    if not shards:
        raise files.missing_file_error(
            f"{files} has no model.safetensors. textprep does not open pickled weights such as "
            "pytorch_model.bin; if you trust them, load them in transformers and call save_pretrained."
        )
    return shards


def _dropout_entries(config: dict[str, Any], rate: float | None) -> dict[str, float]:
    if rate is None:
        return {}
    names = [name for name, value in config.items() if "dropout" in name and isinstance(value, float)]
    return dict.fromkeys([*names, "hidden_dropout_prob", "attention_probs_dropout_prob"], rate)


@contextmanager
def _explaining_damage(files: ModelFiles) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        raise TextprepError(f"A file of {files} is damaged ({error}). Copy or download it again.") from error
