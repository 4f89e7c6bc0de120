"""The settings of our encoder, and their names in each family's config.json."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import PositiveFloat, PositiveInt

from textprep.base.storage import as_record
from textprep.errors import TextprepError

Pooling = Literal["first", "mean"]
Entries = dict[str, Any]

# How the names of transformers' classes begin, by model_type. MiniLM's type is "bert".
_CLASS_NAMES = {
    "roberta": "Roberta",
    "xlm-roberta": "XLMRoberta",
    "bert": "Bert",
    "distilbert": "DistilBert",
    "modernbert": "ModernBert",
}
_MODERNBERT_BIASES = ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias")


class Reach(NamedTuple):
    """How a layer's attention treats the distance between two tokens."""

    rotary_base: float | None = None  # None where positions are embeddings.
    max_distance: int | None = None  # None where a token attends to its whole row.


class DropoutRates(NamedTuple):
    embeddings: float
    attention: float
    attention_output: float
    feed_forward: float
    feed_forward_output: float
    head: float


@dataclass(frozen=True)
class EncoderConfig:
    """The entries of config.json that matter. This class is RoBERTa's, with roberta-base's defaults."""

    model_type: str = "roberta"
    vocab_size: PositiveInt = 50265
    hidden_size: PositiveInt = 768
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    max_position_embeddings: PositiveInt = 514
    type_vocab_size: int = 1
    layer_norm_eps: float = 1e-5
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    classifier_dropout: float | None = None
    initializer_range: float = 0.02
    bos_token_id: int | None = 0
    pad_token_id: int | None = 1
    eos_token_id: int | None = 2

    family: ClassVar[str] = "roberta"
    # How the block is built.
    has_biases: ClassVar[bool] = True
    is_pre_norm: ClassVar[bool] = False
    is_gated: ClassVar[bool] = False
    # The family's own names for the fields above, and the fields that its config.json does not have.
    _renamed: ClassVar[dict[str, str]] = {}
    _fixed: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    def covers(entries: Entries) -> bool:
        """Tell whether our encoder computes what this config.json describes."""
        kind = _CONFIG_CLASSES.get(str(entries.get("model_type")))
        return kind is not None and not entries.get("is_decoder") and kind._is_plain(entries)

    @staticmethod
    def from_entries(entries: Entries, path: Path) -> "EncoderConfig":
        kind = _CONFIG_CLASSES[entries["model_type"]]
        values = kind._as_fields(entries)
        config = as_record(kind, values, what=path)
        # No weight's shape shows the number of heads, so a wrong one would go unnoticed.
        if "num_attention_heads" not in values or config.hidden_size % config.num_attention_heads:
            heads, width = map(config.entry_name, ["num_attention_heads", "hidden_size"])
            raise TextprepError(
                f"{path} needs a {heads} that divides its {width}. Restore the original file."
            )
        if config.family == "roberta" and config.pad_token_id is None:
            raise TextprepError(
                f"{path} needs a pad_token_id, because RoBERTa numbers its token positions from that id. "
                "Restore the original file."
            )
        return config

    def to_entries(self, class_suffix: str) -> Entries:
        entries = {self.entry_name(k): value for k, value in asdict(self).items() if k not in self._fixed}
        return {"architectures": [_CLASS_NAMES[self.model_type] + class_suffix], **entries}

    def entry_name(self, field: str) -> str:
        return self._renamed.get(field, field)

    def with_dropout(self, rate: float) -> Self:
        of_head = None if self.classifier_dropout is None else rate
        return replace(
            self, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate, classifier_dropout=of_head
        )

    @property
    def dropout(self) -> DropoutRates:
        hidden = self.hidden_dropout_prob
        return DropoutRates(
            embeddings=hidden,
            attention=self.attention_probs_dropout_prob,
            attention_output=hidden,
            feed_forward=0.0,
            feed_forward_output=hidden,
            head=hidden if self.classifier_dropout is None else self.classifier_dropout,
        )

    @property
    def pooling(self) -> Pooling:
        """What the family's own classification head reads."""
        return "first"

    @property
    def position_pad_id(self) -> int | None:
        """The pad id that positions count from, or None outside RoBERTa.

        As in fairseq, RoBERTa's positions count from the pad id plus 1, and a pad token takes none.
        """
        return self.pad_token_id if self.family == "roberta" else None

    def reach(self, layer: int) -> Reach:
        return Reach()

    @classmethod
    def _is_plain(cls, entries: Entries) -> bool:
        """Tell whether the entries leave out the family's options that our encoder lacks."""
        activation = entries.get(cls._renamed.get("hidden_act", "hidden_act"), "gelu")
        return activation == "gelu" and entries.get("position_embedding_type", "absolute") == "absolute"

    @classmethod
    def _as_fields(cls, entries: Entries) -> Entries:
        """Give the entries our names."""
        values = {name: value for name, value in entries.items() if name not in (*cls._renamed, *cls._fixed)}
        return values | {ours: entries[name] for ours, name in cls._renamed.items() if name in entries}


@dataclass(frozen=True)
class BertConfig(EncoderConfig):
    vocab_size: PositiveInt = 30522
    max_position_embeddings: PositiveInt = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    bos_token_id: int | None = None
    pad_token_id: int | None = 0
    eos_token_id: int | None = None

    family: ClassVar[str] = "bert"


@dataclass(frozen=True)
class DistilBertConfig(BertConfig):
    num_hidden_layers: PositiveInt = 6
    type_vocab_size: int = 0
    classifier_dropout: float | None = 0.2

    family: ClassVar[str] = "distilbert"
    _fixed: ClassVar[tuple[str, ...]] = ("type_vocab_size", "layer_norm_eps")
    _renamed: ClassVar[dict[str, str]] = {
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
        "hidden_act": "activation",
    }

    @property
    def dropout(self) -> DropoutRates:
        return super().dropout._replace(attention_output=0.0)


@dataclass(frozen=True)
class ModernBertConfig(EncoderConfig):
    """ModernBERT's config. Positions are rotary, and most layers attend only to a window around a token."""

    vocab_size: PositiveInt = 50368
    num_hidden_layers: PositiveInt = 22
    intermediate_size: PositiveInt = 1152
    max_position_embeddings: PositiveInt = 8192
    type_vocab_size: int = 0
    hidden_dropout_prob: float = 0.0
    attention_probs_dropout_prob: float = 0.0
    embedding_dropout: float = 0.0
    classifier_dropout: float | None = 0.0
    classifier_activation: str = "gelu"
    classifier_pooling: Literal["cls", "mean"] = "cls"
    initializer_cutoff_factor: float | None = 2.0
    local_attention: PositiveInt = 128
    global_attn_every_n_layers: PositiveInt = 3
    global_rope_theta: PositiveFloat = 160_000.0
    local_rope_theta: PositiveFloat = 10_000.0
    bos_token_id: int | None = 50281
    cls_token_id: int | None = 50281
    pad_token_id: int | None = 50283
    eos_token_id: int | None = 50282
    sep_token_id: int | None = 50282

    family: ClassVar[str] = "modernbert"
    has_biases: ClassVar[bool] = False
    is_pre_norm: ClassVar[bool] = True
    is_gated: ClassVar[bool] = True
    _fixed: ClassVar[tuple[str, ...]] = ("type_vocab_size",)
    _renamed: ClassVar[dict[str, str]] = {
        "layer_norm_eps": "norm_eps",
        "hidden_act": "hidden_activation",
        "hidden_dropout_prob": "mlp_dropout",
        "attention_probs_dropout_prob": "attention_dropout",
    }

    def to_entries(self, class_suffix: str) -> Entries:
        """Return the entries of config.json. Some servers require those that say that there are no biases."""
        return super().to_entries(class_suffix) | dict.fromkeys(_MODERNBERT_BIASES, False)

    def with_dropout(self, rate: float) -> Self:
        return replace(super().with_dropout(rate), embedding_dropout=rate)

    @property
    def dropout(self) -> DropoutRates:
        return DropoutRates(
            embeddings=self.embedding_dropout,
            attention=self.attention_probs_dropout_prob,
            attention_output=self.attention_probs_dropout_prob,
            feed_forward=self.hidden_dropout_prob,
            feed_forward_output=0.0,
            head=self.classifier_dropout or 0.0,
        )

    @property
    def pooling(self) -> Pooling:
        return "mean" if self.classifier_pooling == "mean" else "first"

    def reach(self, layer: int) -> Reach:
        if layer % self.global_attn_every_n_layers == 0:
            return Reach(self.global_rope_theta)
        return Reach(self.local_rope_theta, self.local_attention // 2)

    @classmethod
    def _is_plain(cls, entries: Entries) -> bool:
        extras = (*_MODERNBERT_BIASES, "rope_scaling", "head_dim")
        activations = {entries.get(name, "gelu") for name in ("hidden_activation", "classifier_activation")}
        rope_types = {rope.get("rope_type", "default") for rope in _rope_parameters(entries).values()}
        is_global = _global_layers(entries)
        period = _global_period(is_global)
        return (
            not any(map(entries.get, extras))
            and activations <= {"gelu", "silu"}
            and rope_types <= {"default"}
            and is_global == [layer % period == 0 for layer in range(len(is_global))]
        )

    @classmethod
    def _as_fields(cls, entries: Entries) -> Entries:
        """Turn the entries of config.json into fields, whether transformers 4 or 5 wrote them.

        Version 5 reads the entries that version 4 wrote, but writes its own in their place.
        """
        values = super()._as_fields(entries)
        if is_global := _global_layers(entries):
            values["global_attn_every_n_layers"] = _global_period(is_global)
        fields = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
        for layer_type, rope in _rope_parameters(entries).items():
            if layer_type in fields and "rope_theta" in rope:
                values[fields[layer_type]] = rope["rope_theta"]
        return values


def _rope_parameters(entries: Entries) -> dict[str, Entries]:
    return {layer_type: rope or {} for layer_type, rope in (entries.get("rope_parameters") or {}).items()}


def _global_layers(entries: Entries) -> list[bool]:
    return [layer_type == "full_attention" for layer_type in entries.get("layer_types") or []]


def _global_period(is_global: list[bool]) -> int:
    """Count the layers from the first one to the next that attends to whole rows."""
    return [*is_global[1:], True].index(True) + 1


_CONFIG_CLASSES: dict[str, type[EncoderConfig]] = {
    "roberta": EncoderConfig,
    "xlm-roberta": EncoderConfig,
    "bert": BertConfig,
    "distilbert": DistilBertConfig,
    "modernbert": ModernBertConfig,
}
