"""The settings of our encoder, and their names in each family's config.json."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import PositiveInt

from textprep.errors import TextprepError
from textprep.storage import as_record

# By model_type, how the names of transformers' classes begin. MiniLM's type is "bert".
CLASS_NAMES = {"roberta": "Roberta", "xlm-roberta": "XLMRoberta", "bert": "Bert", "distilbert": "DistilBert"}
_BERT_DEFAULTS = {
    "vocab_size": 30522,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "layer_norm_eps": 1e-12,
    "bos_token_id": None,
    "pad_token_id": 0,
    "eos_token_id": None,
}
_DISTILBERT_NAMES = {
    "hidden_size": "dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
    "classifier_dropout": "seq_classif_dropout",
    "hidden_act": "activation",
}
_DISTILBERT_FIXED = {"type_vocab_size": 0, "layer_norm_eps": 1e-12}


@dataclass(frozen=True)
class EncoderConfig:
    """The entries of Hugging Face's config.json that matter. The defaults are roberta-base's."""

    model_type: str = "roberta"
    vocab_size: PositiveInt = 50265
    hidden_size: PositiveInt = 768
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    max_position_embeddings: PositiveInt = 514
    type_vocab_size: int = 1
    layer_norm_eps: float = 1e-5
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    classifier_dropout: float | None = None
    initializer_range: float = 0.02
    bos_token_id: int | None = 0
    pad_token_id: int | None = 1
    eos_token_id: int | None = 2

    @staticmethod
    def covers(entries: dict[str, Any]) -> bool:
        """Whether our encoder computes what this config.json describes."""
        return (
            entries.get("model_type") in CLASS_NAMES
            and entries.get("hidden_act", "gelu") == entries.get("activation", "gelu") == "gelu"
            and entries.get("position_embedding_type", "absolute") == "absolute"
            and not entries.get("is_decoder")
        )

    @classmethod
    def from_entries(cls, entries: dict[str, Any], path: Path) -> Self:
        if entries["model_type"] == "distilbert":
            renamed = {ours: entries[name] for ours, name in _DISTILBERT_NAMES.items() if name in entries}
            entries = (
                {"num_hidden_layers": 6, "classifier_dropout": 0.2} | entries | renamed | _DISTILBERT_FIXED
            )
        defaults = _BERT_DEFAULTS if entries["model_type"] in ("bert", "distilbert") else {}
        config = as_record(cls, defaults | entries, what=path)
        # No weight's shape shows the number of heads, so a wrong one would go unnoticed.
        if "num_attention_heads" not in entries or config.hidden_size % config.num_attention_heads:
            heads, width = map(config.entry_name, ["num_attention_heads", "hidden_size"])
            raise TextprepError(f"{path} needs a {heads} that divides its {width}. Restore it.")
        if config.family == "roberta" and config.pad_token_id is None:
            raise TextprepError(f"{path} needs a pad_token_id, from which positions count. Restore it.")
        return config

    def to_entries(self, class_suffix: str) -> dict[str, Any]:
        fixed = _DISTILBERT_FIXED if self.family == "distilbert" else {}
        entries = {"architectures": [CLASS_NAMES[self.model_type] + class_suffix], "hidden_act": "gelu"}
        return {self.entry_name(k): value for k, value in (entries | asdict(self)).items() if k not in fixed}

    def with_dropout(self, rate: float) -> Self:
        of_head = None if self.classifier_dropout is None else rate
        return replace(
            self, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate, classifier_dropout=of_head
        )

    @property
    def family(self) -> str:
        """roberta, bert or distilbert."""
        return self.model_type.removeprefix("xlm-")

    @property
    def position_pad_id(self) -> int | None:
        """As in fairseq, RoBERTa's positions count from the pad id plus 1, and a pad token takes none."""
        return self.pad_token_id if self.family == "roberta" else None

    def entry_name(self, name: str) -> str:
        return _DISTILBERT_NAMES.get(name, name) if self.family == "distilbert" else name
