"""Hugging Face's names for our weights, in each family. No other file knows them."""

import re
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from textprep.errors import TextprepError

_EMBEDDINGS = {
    "words": "word_embeddings",
    "positions": "position_embeddings",
    "types": "token_type_embeddings",
    "norm": "LayerNorm",
}
_BERT_LAYER = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention_out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "expand": ["intermediate.dense"],
    "contract": ["output.dense"],
    "output_norm": ["output.LayerNorm"],
}
_DISTILBERT_LAYER = {
    "qkv": ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    "attention_out": ["attention.out_lin"],
    "attention_norm": ["sa_layer_norm"],
    "expand": ["ffn.lin1"],
    "contract": ["ffn.lin2"],
    "output_norm": ["output_layer_norm"],
}
_HEADS = {
    "roberta": {"dense": "classifier.dense", "out_proj": "classifier.out_proj"},
    "bert": {"dense": "pooler.dense", "out_proj": "classifier"},
    "distilbert": {"dense": "pre_classifier", "out_proj": "classifier"},
}
# Whatever else a file holds belongs to the heads of other tasks, or is a table of consecutive numbers.
_OF_ENCODER = re.compile(r"(embeddings|encoder|transformer)\.(?!(position|token_type)_ids$)")


def to_hugging_face(weights: Mapping[str, Tensor], family: str) -> dict[str, Tensor]:
    """Named as in transformers' classifier, or as in its bare encoder if they hold no head."""
    prefix, theirs = f"{family}." if "head.out_proj.weight" in weights else "", {}
    for name, weight in weights.items():
        names = their_names(name, family)
        for their_name, part in zip(names, weight.chunk(len(names)), strict=True):
            # safetensors refuses tensors that share memory.
            copy = part.detach().to("cpu", copy=len(names) > 1)
            theirs[their_name if "classifier" in their_name else prefix + their_name] = copy
    return theirs


def from_hugging_face(theirs: Mapping[str, Tensor], wanted: Iterable[str], family: str) -> dict[str, Tensor]:
    """Our `wanted` weights, in fp32, given `plain_names`. A missing one is an error."""
    left, ours = dict(theirs), {}
    for name in wanted:
        try:
            ours[name] = torch.cat([left.pop(their_name) for their_name in their_names(name, family)]).float()
        except KeyError as error:
            raise TextprepError(f"it lacks the weight {error}") from None
    # As in transformers, a config may cut one of BERT's family down to its lower layers.
    if family == "roberta" and (unknown := list(filter(_OF_ENCODER.match, left))):
        raise TextprepError(f"it holds weights that its config.json does not explain, such as {unknown[0]!r}")
    return ours


def from_checkpoint(tensors: Mapping[str, Tensor], names: Iterable[str], family: str) -> dict[str, Tensor]:
    """A checkpoint's weights, or their optimizer state as `name:key`, under today's `names`.

    Version 1 had RoBERTa's encoder at the top of the model, and transformers' model for the other families.
    """
    if not any(key.startswith("model.") for key in tensors):
        return {re.sub(r"^(?=embeddings\.|layers\.)", "encoder.", key): t for key, t in tensors.items()}
    theirs = plain_names({key.removeprefix("model."): t for key, t in tensors.items()}, family)
    suffixes, ours = {"".join(key.partition(":")[1:]) for key in theirs}, {}
    for name in names:
        for suffix in suffixes:
            keys = [their_name + suffix for their_name in their_names(name, family)]
            if keys[0] in theirs:  # Frozen weights have no optimizer state.
                parts = [theirs[key] for key in keys]
                ours[name + suffix] = torch.cat(parts) if parts[0].ndim else parts[0]
    return ours


def plain_names(theirs: Mapping[str, Tensor], family: str) -> dict[str, Tensor]:
    """Without the family's prefix, and without TensorFlow's gamma and beta for a norm's weights."""
    return {
        name.removeprefix(f"{family}.").replace("orm.gamma", "orm.weight").replace("orm.beta", "orm.bias"): t
        for name, t in theirs.items()
    }


def layer_of(their_name: str) -> int:
    """0 for a weight outside the layers."""
    return int(found[1]) if (found := re.search(r"\.layer\.(\d+)\.", their_name)) else 0


def their_names(name: str, family: str) -> list[str]:
    """The weights that make up one of ours, when joined."""
    stack, layer = ("transformer", _DISTILBERT_LAYER) if family == "distilbert" else ("encoder", _BERT_LAYER)
    *owner, part, kind = name.split(".")
    match owner:
        case ["encoder", "embeddings"]:
            return [f"embeddings.{_EMBEDDINGS[part]}.{kind}"]
        case ["encoder", "layers", number]:
            return [f"{stack}.layer.{number}.{their_part}.{kind}" for their_part in layer[part]]
        case _:
            return [f"{_HEADS[family][part]}.{kind}"]
