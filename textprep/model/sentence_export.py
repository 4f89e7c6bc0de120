"""Write a few-shot model as the modules of sentence-transformers, without using that library."""

from pathlib import Path

from safetensors.torch import save

from textprep.base.hub import ModelFiles
from textprep.base.storage import write_json
from textprep.model.classifier import Classifier
from textprep.model.encoder import open_encoder
from textprep.model.head import SentenceHead
from textprep.model.packed import PackedClassifier

# Each module's folder. These are the library's older names and settings, which its newer releases still read.
_MODULES = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize", "Dense": "3_Dense"}


def write_sentence_modules(
    files: ModelFiles, classifier: Classifier, folder: Path, *, max_length: int, prefix: str
) -> None:
    """Write the encoder in `files` and the head of `classifier`, so that a text's embedding is its logits."""
    modules = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for number, (kind, path) in enumerate(_MODULES.items())
    ]
    write_json(folder / "modules.json", modules)
    prompts = {"prompts": {"classification": prefix}, "default_prompt_name": "classification"}
    write_json(folder / "config_sentence_transformers.json", prompts if prefix else {})

    open_encoder(files, None).save_pretrained(folder)
    reading: dict[str, object] = {"max_seq_length": max_length, "do_lower_case": False}
    if isinstance(classifier, PackedClassifier) and classifier.encoder.config.family in ("bert", "roberta"):
        reading["model_args"] = {"add_pooling_layer": False}  # Else transformers reports missing weights.
    write_json(folder / "sentence_bert_config.json", reading)

    layer = classifier.output_layer
    pooling = {
        "word_embedding_dimension": layer.in_features,
        "pooling_mode_cls_token": files.head_pooling == "first",
        "pooling_mode_mean_tokens": files.head_pooling == "mean",
    }
    write_json(folder / _MODULES["Pooling"] / "config.json", pooling)
    dense = {
        "in_features": layer.in_features,
        "out_features": layer.out_features,
        "bias": True,
        "activation_function": "torch.nn.modules.linear.Identity",
    }
    write_json(folder / _MODULES["Dense"] / "config.json", dense)
    weights = {"linear.weight": SentenceHead.LENGTH * layer.weight.data, "linear.bias": layer.bias.data}
    (folder / _MODULES["Dense"] / "model.safetensors").write_bytes(save(weights, {"format": "pt"}))
