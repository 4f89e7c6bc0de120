"""Hugging Face's names for RoBERTa's weights. No other file knows them."""

import re
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from textprep.errors import TextprepError

ARCHITECTURES = {
    "roberta": "RobertaForSequenceClassification",
    "xlm-roberta": "XLMRobertaForSequenceClassification",
}
_PREFIX = "roberta."
_EMBEDDINGS = {
    "words": "word_embeddings",
    "positions": "position_embeddings",
    "types": "token_type_embeddings",
    "norm": "LayerNorm",
}
_LAYER = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention_out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "expand": ["intermediate.dense"],
    "contract": ["output.dense"],
    "output_norm": ["output.LayerNorm"],
}
# Parts of a checkpoint that a classifier has no use for. A head that is kept is asked for by name.
_UNUSED = re.compile(r"(lm_head|pooler|classifier)\..*|embeddings\.(position|token_type)_ids")


def to_hugging_face(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    theirs = {}
    for name, weight in weights.items():
        names = _their_names(name)
        prefix = "" if name.startswith("head.") else _PREFIX
        for their_name, part in zip(names, weight.chunk(len(names)), strict=True):
            # safetensors refuses tensors that share memory.
            theirs[prefix + their_name] = part.detach().to("cpu", copy=len(names) > 1)
    return theirs


def from_hugging_face(theirs: Mapping[str, Tensor], wanted: Iterable[str]) -> dict[str, Tensor]:
    """Our `wanted` weights, in fp32. Anything missing or unexplained is an error."""
    left = {_modern_name(name): weight for name, weight in theirs.items()}
    ours = {}
    for name in wanted:
        try:
            ours[name] = torch.cat([left.pop(their_name) for their_name in _their_names(name)]).float()
        except KeyError as error:
            raise TextprepError(f"it lacks the weight {error}") from None
    if unknown := [name for name in left if not _UNUSED.fullmatch(name)]:
        raise TextprepError(f"it holds weights that its config.json does not explain, such as {unknown[0]!r}")
    return ours


def _modern_name(name: str) -> str:
    """Checkpoints that came from TensorFlow call a norm's weights gamma and beta."""
    return name.removeprefix(_PREFIX).replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _their_names(name: str) -> list[str]:
    match name.split("."):
        case ["encoder", "embeddings", part, kind]:
            return [f"embeddings.{_EMBEDDINGS[part]}.{kind}"]
        case ["encoder", "layers", number, part, kind]:
            return [f"encoder.layer.{number}.{their_part}.{kind}" for their_part in _LAYER[part]]
        case _:
            return [name.replace("head.", "classifier.")]
