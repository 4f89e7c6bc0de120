"""The files of a model, from a local folder or from one commit on the Hugging Face hub."""

import copy
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from textprep.base.storage import StrPath, read_json
from textprep.errors import TextprepError

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>\w[\w.-]*(/\w[\w.-]*)*))?")
_OWN_TYPE = "textprep"
# The architectures of few-shot's models, by their pooling.
_SENTENCE_HEADS: dict[Literal["mean", "first"], str] = {
    "mean": "MeanPooledForSequenceClassification",
    "first": "FirstTokenPooledForSequenceClassification",
}
NGRAMS_CONFIG = {"model_type": "textprep-ngrams", "architectures": ["NgramsForSequenceClassification"]}
VOCABULARY_FILES = ["tokenizer.json", "vocab.json", "vocab.txt", "encoder.json"]


class ModelFiles:
    """The files of a model, in a local folder or on the hub.

    Make one with `resolve`. All the files of a hub name come from one commit. It can be pickled.
    """

    def __init__(self, name: str, folder: Path | None, repository: str = "", commit: str = "") -> None:
        self.name, self.folder = name, folder
        self._repository, self._commit = repository, commit
        self._config: dict[str, Any] | None = None
        self._hidden: tuple[str, ...] = ()
        self.is_cut = False

    @classmethod
    def resolve(cls, source: "StrPath | ModelFiles") -> "ModelFiles":
        """Find a folder, a hub name, or `name@revision`. A cached revision needs no request."""
        if isinstance(source, ModelFiles):
            return source
        name = os.fspath(source)
        if folder := model_folder(name):
            return cls(name, folder)
        parts = _HUB_NAME.fullmatch(name)
        if not parts or Path(name).exists() or name.endswith((".json", ".txt")):
            raise TextprepError(f"There is no model at {name}. Give a model's folder or its name on the hub.")
        for file in ["config.json", *VOCABULARY_FILES]:  # The first that it holds tells its commit.
            if path := _fetch(parts["repository"], parts["revision"] or "main", file):
                return cls(name, None, parts["repository"], commit=path.parent.name)
        raise TextprepError(
            f"There is no folder {name!r}, and the Hugging Face hub has no model of that name. "
            "Check the name, or give a model's folder."
        )

    def find(self, name: str) -> Path | None:
        """Return the local path of one of the model's files, or None if it has no such file."""
        if name in self._hidden:
            return None
        if self.folder:
            return self.folder / name if (self.folder / name).is_file() else None
        return _fetch(self._repository, self._commit, name)

    def missing_file_error(self, problem: str) -> TextprepError:
        """Make the error for a needed file that was not found. Offline, only the cache was searched."""
        if not self.folder:
            from huggingface_hub import constants

            if constants.HF_HUB_OFFLINE:
                return TextprepError(
                    f"Only part of {self} is cached, and HF_HUB_OFFLINE is set. Unset HF_HUB_OFFLINE for one "
                    "run to download the rest."
                )
        return TextprepError(problem)

    @property
    def config(self) -> dict[str, Any]:
        if self._config is None:
            path = self.find("config.json")
            if path is None:
                raise self.missing_file_error(
                    f"{self} is not a model: it has no config.json. Give a finished run's model folder, "
                    "or a name on the hub such as FacebookAI/roberta-base. If this run was stopped, "
                    "finish it with textprep train --resume."
                )
            self._config = _read_config(path)
        return self._config

    @property
    def token_limit(self) -> int | None:
        """The longest row that the model can take."""
        positions, pad_id = self.config.get("max_position_embeddings") or 0, self.config.get("pad_token_id")
        if self.config.get("model_type") in ("roberta", "xlm-roberta", "camembert", "mpnet"):
            positions -= 1 + (1 if pad_id is None else pad_id)  # Their positions start after the pad id.
        return positions if positions > 0 else None

    @property
    def is_ngrams(self) -> bool:
        return bool(self.find("config.json")) and self.config.get("model_type") == NGRAMS_CONFIG["model_type"]

    @property
    def has_sentence_head(self) -> bool:
        return self.head_pooling is not None

    @property
    def head_pooling(self) -> Literal["mean", "first"] | None:
        """What the head of a few-shot model reads. It is None for any other model."""
        architectures = self.config.get("architectures")
        return next((pooling for pooling, name in _SENTENCE_HEADS.items() if architectures == [name]), None)

    def cut(self, entry: str, layers: int) -> "ModelFiles":
        """Return the model without its upper layers. `entry` is their number's name in config.json."""
        lower = copy.copy(self)
        lower._config, lower.is_cut = self.config | {entry: layers}, True
        return lower

    def without(self, *names: str) -> "ModelFiles":
        """Return the same model as if it lacked these files."""
        rest = copy.copy(self)
        rest._hidden = names
        return rest

    def __str__(self) -> str:
        return self.name


def model_folder(source: StrPath) -> Path | None:
    """Return the local folder that `source` names, or None. A run folder stands for its `model/`."""
    folder = Path(source).expanduser()
    if not folder.is_dir():
        return None
    return folder / "model" if (folder / "model" / "config.json").is_file() else folder


def read_object(path: Path) -> dict[str, Any]:
    """Read one of a model's JSON files, which must hold an object."""
    value = read_json(path)
    if not isinstance(value, dict):
        raise TextprepError(f"{path} must hold a JSON object. Restore the file.")
    return value


def sentence_head_config(encoder: dict[str, Any], head: dict[str, Any], pooling: Any) -> dict[str, Any]:
    """Make a config of a type that transformers refuses, since its classifiers have other heads."""
    return {"model_type": _OWN_TYPE, "architectures": [_SENTENCE_HEADS[pooling]], **head, "encoder": encoder}


def _read_config(path: Path) -> dict[str, Any]:
    """Read config.json, and check the entries that textprep uses."""
    from pydantic import Field, PositiveInt, TypeAdapter, ValidationError  # Slow to import.

    labels = dict[Annotated[str, Field(pattern=r"^\d+$")], Any]
    expected: dict[str, tuple[Any, str]] = {
        "vocab_size hidden_size num_hidden_layers num_attention_heads": (PositiveInt, "a positive integer"),
        "num_labels": (PositiveInt, "a positive integer"),
        "max_position_embeddings intermediate_size type_vocab_size pad_token_id": (int | None, "an integer"),
        "layer_norm_eps initializer_range": (float, "a number"),
        "hidden_dropout_prob attention_probs_dropout_prob": (float, "a number"),
        "classifier_dropout": (float | None, "a number"),
        "model_type problem_type tokenizer_class hidden_act": (str | None, "a string"),
        "architectures": (list[str] | None, "a list of names"),
        "id2label": (labels | None, "an object whose keys are numbers"),
    }
    config = read_object(path)
    if config.get("model_type") == _OWN_TYPE and isinstance(encoder := config.pop("encoder", None), dict):
        config = encoder | config | {"model_type": encoder.get("model_type")}
    for keys, (kind, in_words) in expected.items():
        for key in filter(config.__contains__, keys.split()):
            try:
                TypeAdapter(kind).validate_python(config[key], strict=True)
            except ValidationError:
                raise TextprepError(f"In {path}, {key} must be {in_words}. Restore the file.") from None
    return config


def _fetch(repository: str, revision: str, name: str) -> Path | None:
    """Return the path of a file from the cache, or else from the hub, or None if the model has no such file.

    Of the hub's errors, only a 404 means that there is none. Offline, a cached model is taken to be whole,
    unless the file is surely needed.
    """
    import huggingface_hub as hub
    from huggingface_hub import constants, errors

    try:
        # A cached answer, "no such file" included, keeps a run fast, offline and on the same weights.
        cached = hub.try_to_load_from_cache(repository, name, revision=revision)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None
        return Path(hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # The types that its HTTP client raises differ between releases.
        cause = (error.__cause__ or error) if isinstance(error, errors.LocalEntryNotFoundError) else error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        cache = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
        snapshot = cache / "snapshots" / revision
        if isinstance(cause, errors.GatedRepoError):
            advice = "The model is gated. Accept its terms on its page, then run: hf auth login"
        elif isinstance(cause, errors.RevisionNotFoundError):
            advice = f"The model has no revision {revision!r}. After the @, give a branch, a tag or a commit."
        elif isinstance(cause, errors.RepositoryNotFoundError | errors.HFValidationError):
            advice = "Check the name, or give a model's folder. For a private model, run: hf auth login"
        elif status in (401, 403):
            advice = f"Access was refused (HTTP {status}). Check the name and your token: hf auth whoami"
        elif status == 404:
            if snapshot.is_dir():  # A mirror's 404 lacks the headers for which the library records it.
                with suppress(OSError):
                    (cache / ".no_exist" / revision / name).parent.mkdir(parents=True, exist_ok=True)
                    (cache / ".no_exist" / revision / name).touch()
            return None
        elif isinstance(cause, errors.OfflineModeIsEnabled):
            if snapshot.is_dir() and not _is_surely_needed(name, snapshot):
                return None  # The user has said that the cached files are the model.
            advice = (
                "The file is not cached, and HF_HUB_OFFLINE is set. Unset HF_HUB_OFFLINE for one run to "
                "download the file."
            )
        elif status:
            advice = f"The hub is down or busy (HTTP {status}). Try again later."
        elif isinstance(error, errors.LocalEntryNotFoundError):
            advice = "The hub cannot be reached. Check the connection."
            advice += " HF_HUB_OFFLINE=1 uses only the cached files." if snapshot.is_dir() else ""
        else:
            advice = f"The download stopped ({cause}). Check the connection and the disk, and try again."
        raise TextprepError(
            f"There is no folder {repository!r}. If that is a name on the Hugging Face hub, the hub did not "
            f"provide its {name}. {advice}"
        ) from error


def _is_surely_needed(name: str, snapshot: Path) -> bool:
    """Tell whether this file is the textprep.json of a cached model that textprep trained.

    transformers caches such a model without that file.
    """
    settings = snapshot / "tokenizer_config.json"
    return name == "textprep.json" and settings.is_file() and b'"textprep_' in settings.read_bytes()
