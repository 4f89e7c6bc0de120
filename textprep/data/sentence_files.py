"""What a sentence-transformers model says, in its own files, about how it embeds a text."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from textprep.base.hub import ModelFiles, read_object
from textprep.base.storage import as_record, read_json
from textprep.errors import TextprepError

_POOLINGS: dict[str, Literal["mean", "first"]] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "first",
    "cls_token": "first",
}
_E5 = re.compile(r"(^|[/\\-])e5-(small|base|large)(?!-instruct)")  # E5's files do not state its prefix.


@dataclass
class _Module:
    path: str
    type: str


@dataclass
class _Reading:
    max_seq_length: int | None = None
    do_lower_case: bool = False


@dataclass
class _Prompts:
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None

    @property
    def default(self) -> str | None:
        return (self.prompts or {}).get(self.default_prompt_name or "")


@dataclass
class SentenceFiles:
    pooling: Literal["mean", "first"] = "mean"
    exist: bool = False
    max_length: int | None = None
    lowers_case: bool = False
    prefix: str = ""
    unsupported: list[str] = field(default_factory=list)  # The parts of the model that textprep lacks.

    @classmethod
    def of(cls, files: ModelFiles) -> Self:
        found = cls(files.head_pooling or "mean")
        path = None if files.has_sentence_head else files.find("modules.json")
        if path is None:
            return found
        found.exist = True
        general = _settings(files, "config_sentence_transformers.json")
        prompt = as_record(_Prompts, general, what=files).default
        found.prefix = prompt or ("query: " if _E5.search(str(files)) else "")
        for module in as_record(list[_Module], read_json(path), what=path):
            kind = module.type.rpartition(".")[2]
            if kind == "Pooling":
                found._read_pooling(_settings(files, f"{module.path}/config.json"))
            elif kind not in ("Transformer", "Normalize"):
                found.unsupported.append(f"a {kind} module")
        reading = as_record(_Reading, _settings(files, "sentence_bert_config.json"), what=files)
        found.max_length = reading.max_seq_length
        found.lowers_case = reading.do_lower_case
        return found

    def check(self, files: ModelFiles) -> None:
        """Refuse a model whose embeddings would differ from those that it was trained to give."""
        if self.unsupported:
            raise TextprepError(
                f"{files} embeds a text with {' and '.join(self.unsupported)}, which textprep does not run. "
                "Give another --model, or train this one with --method fine-tune, which needs no embedding."
            )

    def _read_pooling(self, settings: dict[str, Any]) -> None:
        modes = [
            name.removeprefix("pooling_mode_")
            for name, is_on in settings.items()
            if name.startswith("pooling_mode_") and is_on
        ]
        stated = (
            settings.get("pooling_mode") or modes
        )  # Later releases write one entry in place of the flags.
        modes = [stated] if isinstance(stated, str) else stated
        if len(modes) == 1 and modes[0] in _POOLINGS:
            self.pooling = _POOLINGS[modes[0]]
        elif modes:
            self.unsupported.append(f"the pooling {' and '.join(modes)}")
        if self.prefix and self.pooling == "mean" and settings.get("include_prompt") is False:
            self.unsupported.append("a mean that leaves out its prompt")


def _settings(files: ModelFiles, name: str) -> dict[str, Any]:
    path = None if ".." in name or name.startswith("/") else files.find(name)
    return read_object(path) if path else {}
