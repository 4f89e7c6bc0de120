"""A classifier from a hub name or a folder. Only safetensors are read: a pickle could run code."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file

from textprep.errors import TextprepError, import_extra
from textprep.hub import find_file, model_folder, read_config
from textprep.model.classifier import Classifier
from textprep.model.padded import PaddedEncoder
from textprep.model.roberta import ARCHITECTURES, Roberta, RobertaConfig
from textprep.model.weight_names import from_hugging_face
from textprep.storage import StrPath, read_json


def load_classifier(
    source: StrPath,
    outputs: int,
    *,
    keep_head: bool,
    dropout: float | None = None,
    separator_id: int | None = None,
) -> Classifier:
    """The model on the CPU, in fp32. Unless it is kept, the head is drawn from torch's global generator."""
    config = read_config(source)
    weights = _weight_files(source)
    try:
        if _is_plain_roberta(config):
            return _load_roberta(config | _dropout_entries(config, dropout), weights, outputs, keep_head)
        model = _load_with_transformers(
            model_folder(source) or weights[0].parent, outputs, keep_head, dropout
        )
        return PaddedEncoder(model, separator_id=separator_id)
    except SafetensorError as error:
        raise TextprepError(f"A file of {source} is damaged ({error}). Copy or download it again.") from error


def _weight_files(source: StrPath) -> list[Path]:
    if whole := find_file(source, "model.safetensors"):
        return [whole]
    index = find_file(source, "model.safetensors.index.json")
    names = sorted(set(read_json(index)["weight_map"].values())) if index else []
    shards = [path for name in names if (path := find_file(source, name))]
    if not shards:
        raise TextprepError(
            f"{source} has no model.safetensors. textprep does not open pickled weights such as "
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


def _load_roberta(config: dict[str, Any], paths: list[Path], outputs: int, keep_head: bool) -> Roberta:
    model = Roberta(RobertaConfig.from_dict(config), outputs)
    state = model.state_dict()
    try:
        wanted = [name for name in state if keep_head or not name.startswith("head.")]
        loaded = from_hugging_face({k: v for path in paths for k, v in load_file(path).items()}, wanted)
        if odd := [name for name in wanted if loaded[name].shape != state[name].shape]:
            raise TextprepError(f"{odd[0]} has another shape than its config.json says")
    except TextprepError as error:
        raise TextprepError(f"Cannot use the model in {paths[0].parent}: {error}.") from None
    model.load_state_dict(state | loaded, assign=True)
    return model


def _load_with_transformers(folder: Path, outputs: int, keep_head: bool, dropout: float | None) -> Any:
    transformers = import_extra("transformers", extra="transformers", purpose="A model other than RoBERTa")
    transformers.logging.disable_progress_bar()
    auto, safely = transformers.AutoModelForSequenceClassification, {"trust_remote_code": False}
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # It would list the new head as a fault.
    try:
        config = transformers.AutoConfig.from_pretrained(folder, **safely)
        config.update(_dropout_entries(config.to_dict(), dropout))
        config.num_labels = outputs
        model, found = auto.from_pretrained(
            folder,
            config=config,
            dtype="float32",
            use_safetensors=True,
            ignore_mismatched_sizes=not keep_head,
            output_loading_info=True,
            **safely,
        )
    except (ValueError, OSError, RuntimeError) as error:
        raise TextprepError(f"transformers cannot load {folder} as a classifier: {error}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)

    def is_encoder(name: str) -> bool:
        return name.startswith(f"{model.base_model_prefix}.") and "pooler" not in name

    absent = [*found["missing_keys"], *(entry[0] for entry in found["mismatched_keys"])]
    if lacking := [name for name in absent if keep_head or is_encoder(name)]:
        raise TextprepError(f"Cannot use {folder}: it lacks the weight {lacking[0]!r}.")
    if not keep_head:  # An old head of the same size was loaded with the rest.
        PaddedEncoder(model, separator_id=None).output_layer.reset_parameters()
    return model
