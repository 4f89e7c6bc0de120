"""Hugging Face's names for our weights, in each family. No other file knows them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from textprep.errors import TextprepError


@dataclass(frozen=True)
class _Names:
    prefix: str  # What a classifier's file puts before the names of its encoder's weights.
    embeddings: dict[str, str]
    layers: str
    layer: dict[str, list[str]]  # Several of their weights, joined, may make one of ours.
    head: dict[str, str]


_BERT = _Names(
    prefix="bert.",
    embeddings={
        "words": "word_embeddings",
        "positions": "position_embeddings",
        "types": "token_type_embeddings",
        "norm": "LayerNorm",
    },
    layers="encoder.layer",
    layer={
        "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
        "attention_out": ["attention.output.dense"],
        "attention_norm": ["attention.output.LayerNorm"],
        "expand": ["intermediate.dense"],
        "contract": ["output.dense"],
        "output_norm": ["output.LayerNorm"],
    },
    head={"dense": "pooler.dense", "out_proj": "classifier"},
)
_FAMILIES = {
    "bert": _BERT,
    "roberta": replace(
        _BERT, prefix="roberta.", head={"dense": "classifier.dense", "out_proj": "classifier.out_proj"}
    ),
    "distilbert": _Names(
        prefix="distilbert.",
        embeddings=_BERT.embeddings,
        layers="transformer.layer",
        layer={
            "qkv": ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
            "attention_out": ["attention.out_lin"],
            "attention_norm": ["sa_layer_norm"],
            "expand": ["ffn.lin1"],
            "contract": ["ffn.lin2"],
            "output_norm": ["output_layer_norm"],
        },
        head={"dense": "pre_classifier", "out_proj": "classifier"},
    ),
    "modernbert": _Names(
        prefix="model.",
        embeddings={"words": "tok_embeddings", "norm": "norm"},
        layers="layers",
        layer={
            "qkv": ["attn.Wqkv"],
            "attention_out": ["attn.Wo"],
            "attention_norm": ["attn_norm"],
            "expand": ["mlp.Wi"],
            "contract": ["mlp.Wo"],
            "output_norm": ["mlp_norm"],
        },
        head={"dense": "head.dense", "norm": "head.norm", "out_proj": "classifier"},
    ),
}
# Whatever else a file holds belongs to the heads of other tasks, or is a table of consecutive numbers.
_OF_ENCODER = re.compile(r"(embeddings|encoder|transformer)\.(?!(position|token_type)_ids$)")
_OUTSIDE_ENCODER = ("classifier.", "pre_classifier.", "head.")


def to_hugging_face(weights: Mapping[str, Tensor], family: str) -> dict[str, Tensor]:
    """Name the weights as in transformers' classifier, or as in its bare encoder if they hold no head."""
    prefix = _FAMILIES[family].prefix if "head.out_proj.weight" in weights else ""
    theirs = {}
    for name, weight in weights.items():
        names = their_names(name, family)
        for their_name, part in zip(names, weight.chunk(len(names)), strict=True):
            # safetensors refuses tensors that share memory.
            copy = part.detach().to("cpu", copy=len(names) > 1)
            theirs[their_name if their_name.startswith(_OUTSIDE_ENCODER) else prefix + their_name] = copy
    return theirs


def from_hugging_face(theirs: Mapping[str, Tensor], wanted: Iterable[str], family: str) -> dict[str, Tensor]:
    """Return our `wanted` weights in fp32, from weights that have `plain_names`. None may be missing."""
    left = dict(theirs)
    ours = {}
    for name in wanted:
        try:
            ours[name] = torch.cat([left.pop(their_name) for their_name in their_names(name, family)]).float()
        except KeyError as error:
            raise TextprepError(f"it lacks the weight {error}") from None
    # As in transformers, the config of another family may cut a model down to its lower layers.
    if family == "roberta" and (unknown := list(filter(_OF_ENCODER.match, left))):
        raise TextprepError(f"it holds weights that its config.json does not explain, such as {unknown[0]!r}")
    return ours


def plain_names(theirs: Mapping[str, Tensor], family: str) -> dict[str, Tensor]:
    """Drop the family's prefix, and replace TensorFlow's names for a norm's weights, gamma and beta."""
    prefix = _FAMILIES[family].prefix
    return {
        name.removeprefix(prefix).replace("orm.gamma", "orm.weight").replace("orm.beta", "orm.bias"): tensor
        for name, tensor in theirs.items()
    }


def layer_of(their_name: str) -> int:
    """Return the number of a weight's layer, or 0 for a weight outside the layers."""
    found = re.search(r"\blayers?\.(\d+)\.", their_name)
    return int(found[1]) if found else 0


def their_names(name: str, family: str) -> list[str]:
    """List the weights that make up one of ours, when joined."""
    names = _FAMILIES[family]
    *owner, part, kind = name.split(".")
    match owner:
        case ["encoder"]:
            return [f"{part}.{kind}"]
        case ["encoder", "embeddings"]:
            return [f"embeddings.{names.embeddings[part]}.{kind}"]
        case ["encoder", "layers", number]:
            return [f"{names.layers}.{number}.{their_part}.{kind}" for their_part in names.layer[part]]
        case _:
            return [f"{names.head[part]}.{kind}"]
