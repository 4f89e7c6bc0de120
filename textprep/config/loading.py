"""Settings from a file and from flags or keywords, through one validation."""

import difflib
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from textprep.config.settings import Settings
from textprep.errors import TextprepError
from textprep.storage import StrPath, check_version, read_json, write_json

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
Config = StrPath | Mapping[str, Any] | None
S = TypeVar("S", bound=Settings)

# Other tools' names for our settings, too unlike ours to be found by spelling.
_USUAL_ELSEWHERE = {
    "lr": "learning_rate",
    "--lr": "--learning-rate",
    "output_dir": "out",
    "--output-dir": "--out",
}


def load_settings(schema: type[S], config: Config = None, /, **given: Any) -> S:
    """`given` over `config` over the defaults."""
    settings = validate(schema, {**read_config_file(config), **_normalised(given)})
    for warning in settings.warnings():
        logger.warning(warning)
    return settings


def validate(schema: type[S], values: Mapping[str, Any]) -> S:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        # A union reports one problem for each of its members; the last is the most particular.
        problems = {problem["loc"][:1]: _explain(problem, schema) for problem in error.errors()}
        raise TextprepError("\n".join(problems.values())) from None


def read_config_file(config: Config) -> dict[str, Any]:
    """The entries of a YAML or JSON file, or of a mapping."""
    if config is None or isinstance(config, Mapping):
        values = config or {}
    else:
        values = read_json(config) if Path(config).suffix.lower() == ".json" else _read_yaml(Path(config))
    if not isinstance(values, Mapping):
        raise TextprepError(f"{config} must hold settings by name, such as `learning_rate: 2e-5`.")
    values = _normalised(values)
    check_version(values.pop("version", FORMAT_VERSION), newest=FORMAT_VERSION, what=f"The config {config}")
    return values


def save_settings(settings: Settings, path: StrPath) -> None:
    """Write a file that repeats the run as `--config`."""
    values = settings.model_dump(mode="json", exclude={"resume", "overwrite"})
    write_json(path, {"version": FORMAT_VERSION, **values})


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def suggestion(wrong: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(_USUAL_ELSEWHERE.get(wrong, wrong), list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def _normalised(values: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).replace("-", "_"): value for key, value in values.items()}


def _read_yaml(path: Path) -> Any:
    import yaml

    try:
        # YAML reads 1e-5 as a string, which the schema then makes a number.
        return yaml.safe_load(path.read_bytes()) or {}
    except OSError as error:
        raise TextprepError(f"Cannot read {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise TextprepError(f"{path} is not valid YAML: {error}") from error


def _explain(problem: Mapping[str, Any], schema: type[Settings]) -> str:
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return f"{reason}."
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return f"There is no setting {name!r}.{suggestion(name, schema.model_fields)}"
    description = schema.model_fields[name].description
    if problem["type"] == "missing":
        return f"{flag(name)} is required. {description}"
    if problem["type"] == "string_pattern_mismatch":
        reason = f"give {str(description).removesuffix('.')}"
    return f"{name} ({flag(name)}) cannot be {problem['input']!r}: {reason[0].lower()}{reason[1:]}."
