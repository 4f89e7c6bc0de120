"""Settings while their defaults are being decided."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from textprep.base.hub import ModelFiles, model_folder
from textprep.config.loading import validate
from textprep.config.topics import DATA_SETTINGS, DEFAULT_MAX_LENGTH, DEFAULT_MODEL, EncodingSettings
from textprep.config.values import TABLE
from textprep.data.preprocessor import Preprocessor
from textprep.data.text_steps import step_functions
from textprep.errors import TextprepError
from textprep.steps.loading import load_tokenizer
from textprep.steps.tokenizer import Tokenizer

S = TypeVar("S", bound=EncodingSettings, covariant=True)


class Choices(Generic[S]):
    """A run's settings while they are being decided.

    The first value for a setting holds: the user's, and else the first one that is offered.
    """

    def __init__(self, given: S) -> None:
        self._schema = type(given)
        self._values = {name: x for name, x in given if name in given.model_fields_set and x is not None}
        if self._values.get("method") == "auto":
            del self._values["method"]

    @property
    def settings(self) -> S:
        """The settings so far. Those that are still open have the defaults of their schema."""
        return validate(self._schema, self._values)

    def is_open(self, *names: str) -> bool:
        """Tell whether none of these settings has been decided."""
        return self._values.keys().isdisjoint(names)

    def offer(self, **defaults: Any) -> None:
        """Decide the settings that are still open. Those that the command lacks are ignored."""
        for name, value in defaults.items():
            if value is not None and name in self._schema.model_fields:
                self._values.setdefault(name, value)

    def replace(self, **values: Any) -> None:
        """Write a decided setting in its exact form, such as a column's name in place of its number."""
        self._values |= {name: value for name, value in values.items() if name in self._schema.model_fields}

    def use_absolute_paths(self) -> None:
        self._values = with_absolute_paths(self._values)

    def model(self) -> ModelFiles:
        """Decide the starting model, and return its files."""
        self.offer(model=DEFAULT_MODEL)
        return ModelFiles.resolve(self._values["model"])

    def preprocessor(self, files: ModelFiles, tokenizer: Tokenizer | None = None) -> Preprocessor:
        """Decide how an encoder reads text, and refuse a length that it cannot take."""
        settings = self.settings
        step_functions(settings.text_steps or ())
        limit = files.token_limit if files.find("config.json") else None
        max_length = settings.max_length or min(DEFAULT_MAX_LENGTH, limit or DEFAULT_MAX_LENGTH)
        if limit and max_length > limit:
            raise TextprepError(
                f"--max-length {max_length} is over the limit of {limit} tokens that {files} can take. "
                f"Use {limit} or less."
            )
        tokenizer = tokenizer or load_tokenizer(files, control_tokens=settings.control_tokens)
        self.offer(max_length=max_length, keep=tokenizer.keep)
        return Preprocessor(tokenizer, max_length, settings.keep or tokenizer.keep, settings.text_steps or ())


def with_absolute_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Make stored settings hold from any working folder."""
    values = dict(settings)
    for name in DATA_SETTINGS:
        if paths := values.get(name):
            values[name] = [p if p in ("-", TABLE) else str(Path(p).expanduser().absolute()) for p in paths]
    for name in values.keys() & {"model", "teacher"}:
        if values[name] and (folder := model_folder(values[name])):
            values[name] = str(folder.resolve())
    return values
