"""What a sentence-transformers model says, in its own files, about how it embeds a text."""

import json
import logging
import math
import re
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from textprep.base.hub import ModelFiles, read_object
from textprep.base.storage import as_record, read_json
from textprep.config.topics import DEFAULT_MAX_LENGTH
from textprep.errors import for_shell

logger = logging.getLogger(__name__)

_POOLINGS: dict[str, Literal["mean", "first"]] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "first",
    "cls_token": "first",
}
_E5 = re.compile(r"(^|[/\\-])e5-(small|base|large)")


@dataclass
class _Module:
    path: str
    type: str


@dataclass
class _Reading:
    max_seq_length: int | None = None
    do_lower_case: bool = False


@dataclass
class SentenceFiles:
    pooling: Literal["mean", "first"] = "mean"
    max_length: int | None = None
    lowers_case: bool = False
    not_honoured: list[str] = field(default_factory=list)  # Each is a sentence for a warning.

    @classmethod
    def of(cls, files: ModelFiles) -> Self:
        found = cls(files.head_pooling or "mean")
        path = None if files.has_sentence_head else files.find("modules.json")
        if path is None:
            return found
        for module in as_record(list[_Module], read_json(path), what=path):
            kind = module.type.rpartition(".")[2]
            if kind == "Pooling":
                found._read_pooling(_settings(files, f"{module.path}/config.json"))
            elif kind not in ("Transformer", "Normalize"):
                found.not_honoured.append(
                    f"textprep leaves out the model's {kind} module, so the head reads the encoder's own "
                    "output."
                )
        reading = as_record(_Reading, _settings(files, "sentence_bert_config.json"), what=files)
        found.max_length = reading.max_seq_length
        found.lowers_case = reading.do_lower_case
        general = _settings(files, "config_sentence_transformers.json")
        prefix = (general.get("prompts") or {}).get(general.get("default_prompt_name"))
        if prefix := prefix or ("query: " if _E5.search(str(files)) else None):
            steps = json.dumps([{"step": "replace", "pattern": "^", "new": prefix}], ensure_ascii=False)
            found.not_honoured.append(
                f"The model was trained with {prefix!r} before each text, and textprep does not add that "
                f"prefix. To add it, pass --text-steps {for_shell(steps)}"
            )
        return found

    def reading_defaults(self, token_limit: int | None) -> dict[str, Any]:
        """Return the settings that make textprep read a text as this model expects."""
        is_shorter = self.max_length and self.max_length < min(DEFAULT_MAX_LENGTH, token_limit or math.inf)
        defaults = {"max_length": self.max_length if is_shorter else None}
        return defaults | {"text_steps": [{"step": "lower"}] if self.lowers_case else None}

    def warn(self, files: ModelFiles, text_steps: Any) -> None:
        """Say what is not honoured, unless the text steps make up for it."""
        adds_prefix = any(step.get("pattern") == "^" or "function" in step for step in text_steps or [])
        for sentence in self.not_honoured:
            if not (adds_prefix and "--text-steps" in sentence):
                logger.warning(
                    "%s embeds texts differently here than in sentence-transformers. %s", files, sentence
                )
        if self.lowers_case and {"step": "lower"} not in (text_steps or []):
            logger.warning("%s expects texts in lower case. Add lower to --text-steps.", files)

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
            self.not_honoured.append(
                f"The model's pooling ({', '.join(modes)}) is replaced by the mean of the tokens."
            )


def _settings(files: ModelFiles, name: str) -> dict[str, Any]:
    path = None if ".." in name or name.startswith("/") else files.find(name)
    return read_object(path) if path else {}
