"""Settings from a file and from flags or keywords, through one validation."""

import os
import re
import reprlib
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher
from typing import Any, TypeVar

from pydantic import ValidationError

from textprep.base.storage import StrPath, check_version, write_json
from textprep.config.files import parse_file
from textprep.config.topics import Settings
from textprep.errors import TextprepError
from textprep.version import WRITTEN_BY

FORMAT_VERSION = 1
Config = StrPath | Mapping[str, Any] | None
S = TypeVar("S", bound=Settings)

# Other tools' names for our settings, too unlike ours to be found by spelling.
_ALIASES = {"lr": "learning_rate", "output_dir": "out", "model_name": "model", "train_file": "train"}
_MAX_PROBLEMS = 10


def load_settings(schema: type[S], config: Config = None, /, **given: Any) -> S:
    """Validate what a user gave. `given` overrides `config`, which overrides the defaults."""
    values = {**read_config_file(config, schema), **_normalised(given)}
    for name in values.keys() & schema.without.keys():
        raise TextprepError(f"The setting {name} does not apply here: {schema.without[name]}.")
    return validate(schema, values)


def validate(schema: type[S], values: Mapping[str, Any]) -> S:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        # A union reports one problem for each of its members; the last is the most particular.
        problems = list({problem["loc"][:1]: problem for problem in error.errors()}.values())
        lines = [_explain(problem, schema) for problem in problems[:_MAX_PROBLEMS]]
        if len(problems) > len(lines):
            lines.append(f"There are {len(problems) - len(lines)} more problems.")
        raise TextprepError("\n".join(lines)) from None


def changed(settings: S, **changes: Any) -> S:
    """Return the settings with these changes. The settings that were left open stay open."""
    given = {name: value for name, value in settings if name in settings.model_fields_set}
    return validate(type(settings), given | changes)


def read_config_file(config: Config, schema: type[Settings] = Settings) -> dict[str, Any]:
    """Return the entries of a YAML or JSON file, or of a mapping.

    Settings that textprep stored, which have a version, lose the entries that `schema` does not take.
    """
    what, values = "The config", {} if config is None else config
    if isinstance(config, str | os.PathLike):
        what, values = f"The config {config}", parse_file(config)
    if not isinstance(values, Mapping):
        raise TextprepError(
            f"{what} must hold settings by name, such as `learning_rate: 2e-5`, not {_describe(values)}."
        )
    values = _normalised(values)
    values.pop("written_by", None)
    if "version" in values:
        values = {name: value for name, value in values.items() if name not in schema.without}
    version = values.pop("version", FORMAT_VERSION)
    if not isinstance(version, int):
        raise TextprepError(f"{what} cannot have {_describe(version)} as its format version. Leave it out.")
    check_version(version, newest=FORMAT_VERSION, what=what)
    return values


def save_settings(settings: Settings, path: StrPath) -> None:
    """Write a file that repeats the run as `--config`."""
    values = settings.model_dump(mode="json", exclude={"resume", "overwrite"})
    write_json(path, {"version": FORMAT_VERSION, **values, **WRITTEN_BY})


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the known name or flag that `wrong` is a near miss of, or ""."""
    words = _words(_ALIASES.get("_".join(_words(wrong)), wrong))
    scores = {name: _similarity(words, _words(name)) for name in sorted(known, key=len)}
    best = max(scores, key=scores.__getitem__, default="")
    return f" Did you mean {best}?" if scores.get(best, 0) >= 0.75 else ""


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name[:100].lower())


def _similarity(wrong: list[str], known: list[str]) -> float:
    """Score how alike two names are, from 0 to 1.

    Shared words don't count, or every `--...-column` would resemble every other.
    """
    extra = "".join(word for word in wrong if word not in known)
    missing = "".join(word for word in known if word not in wrong)
    is_abbreviated = missing.startswith(extra) and (len(extra) > 2 or bool(set(wrong) & set(known)))
    has_extra_word = not missing and len(known) > 1
    return max(SequenceMatcher(None, extra, missing).ratio(), 0.75 * (is_abbreviated or has_extra_word))


def _normalised(values: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).replace("-", "_"): value for key, value in values.items()}


def _describe(value: object) -> str:
    """Describe a value briefly, giving only the type of one that may hold the user's data."""
    is_scalar = value is None or isinstance(value, str | int | float)
    return reprlib.repr(value) if is_scalar else f"a value of type {type(value).__name__}"


def _explain(problem: Mapping[str, Any], schema: type[Settings]) -> str:
    reason = problem["msg"].removeprefix("Value error, ")[:400]
    if not problem["loc"]:
        return f"{reason}."
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return f"There is no setting {name!r:.60}.{suggestion(name, schema.names())}"
    description = schema.model_fields[name].description
    if problem["type"] == "missing":
        return f"{'A teacher' if name == 'teacher' else flag(name)} is required. {description}"
    if problem["type"] == "float_parsing" and str(problem["input"]).endswith("%"):
        reason = "write a share as a fraction, such as 0.02 for 2%"
    if problem["type"] == "string_pattern_mismatch":
        reason = f"give {str(description).partition(': ')[2].removesuffix('.')}"
    return f"{name} ({flag(name)}) cannot be {_describe(problem['input'])}: {reason[0].lower()}{reason[1:]}."
