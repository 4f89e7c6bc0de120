"""Settings while their defaults are being decided."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from textprep.base.hub import ModelFiles, model_folder
from textprep.base.urls import is_url
from textprep.config.loading import validate
from textprep.config.settings import GraphSettings
from textprep.config.topics import DATA_SETTINGS, DEFAULT_MAX_LENGTH, DEFAULT_MODEL, EncodingSettings
from textprep.config.values import TABLE
from textprep.data.preprocessor import Preprocessor
from textprep.data.rules import Rules
from textprep.data.sentence_files import SentenceFiles
from textprep.data.text_steps import step_functions
from textprep.errors import TextprepError
from textprep.inference.model_folder import ModelRecord
from textprep.steps.loading import load_tokenizer
from textprep.steps.tokenizer import Tokenizer

S = TypeVar("S", bound=EncodingSettings, covariant=True)


class Choices(Generic[S]):
    """A run's settings while they are being decided.

    The first value for a setting holds: the user's, and else the first one that is offered.
    """

    def __init__(self, given: S, rules: Rules | None = None) -> None:
        self._rules = rules or Rules()
        self._schema = type(given)
        self._values = {name: x for name, x in given if name in given.model_fields_set and x is not None}
        if self._values.get("method") == "auto":
            del self._values["method"]
        # A user's graph makes its own ids, and these settings only describe how it cuts its texts.
        self._asks_for_cut = isinstance(given, GraphSettings) or not self.is_open("max_length")
        self.encoder = SentenceFiles()  # What the starting model expects of its texts.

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

    def offer_length_of(
        self, other: Preprocessor | ModelRecord, *, pairs: bool, limit: int | None = None
    ) -> None:
        """Offer to treat long texts as another model does, at a length of at most `limit`."""
        self.offer(max_length=min(other.max_length, limit or other.max_length))
        if not ((other.keep == "all" and pairs) or (other.reads_whole_texts and self._asks_for_cut)):
            self.offer(keep=other.keep)

    def follow(self, stated: SentenceFiles) -> None:
        """Read text as a sentence encoder's own files ask, if it has any."""
        if not stated.exist:
            return
        self.encoder = stated
        if not self._rules.reads_whole_texts:  # Such a run had no prefix, and a text step lowered the case.
            self.offer(text_steps=[{"step": "lower"}] if stated.lowers_case else None)
            self.encoder = SentenceFiles(max_length=stated.max_length)

    def preprocessor(
        self, files: ModelFiles, tokenizer: Tokenizer | None = None, *, pairs: bool = False
    ) -> Preprocessor:
        """Decide how an encoder reads text, and refuse a length that it cannot take.

        A single text is read whole, in windows, unless the user gives --max-length or another --keep.
        """
        settings = self.settings
        encoder = self.encoder
        steps = settings.text_steps or ()
        step_functions(steps)
        tokenizer = tokenizer or load_tokenizer(files, control_tokens=settings.control_tokens)
        limit = files.token_limit if files.find("config.json") else None
        # Later releases of sentence-transformers keep the encoder's length in its tokenizer's files.
        trained_length = encoder.max_length or (tokenizer.max_length if encoder.exist else None)
        max_length = settings.max_length or min(filter(None, [DEFAULT_MAX_LENGTH, limit, trained_length]))
        if limit and max_length > limit:
            raise TextprepError(
                f"--max-length {max_length} is over the limit of {limit} tokens that {files} can take. "
                f"Use {limit} or less."
            )
        if pairs and settings.keep == "all":
            raise TextprepError(
                "--keep all reads single texts, not pairs. Join the two columns with --text-column "
                "FIRST,SECOND, or set --keep to head, tail or both."
            )
        is_cut = pairs or self._asks_for_cut or not self._rules.reads_whole_texts
        keep = settings.keep or (tokenizer.keep if is_cut else "all")
        self.offer(max_length=max_length, keep=keep)
        return Preprocessor(
            tokenizer,
            max_length,
            keep,
            steps,
            reads_whole_texts=keep == "all" and self._rules.reads_whole_texts,
            prefix=encoder.prefix,
            lowers_case=encoder.lowers_case,
        )


def with_absolute_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Make stored settings hold from any working folder."""
    values = dict(settings)
    for name in DATA_SETTINGS:
        if paths := values.get(name):
            values[name] = list(map(_absolute, paths))
    for name in values.keys() & {"model", "teacher"}:
        if values[name] and (folder := model_folder(values[name])):
            values[name] = str(folder.resolve())
    return values


def _absolute(name: str) -> str:
    return name if name in ("-", TABLE) or is_url(name) else str(Path(name).expanduser().absolute())
