"""The space that a search draws candidates from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from textprep.config.loading import Config, flag, read_config_file, suggestion, validate
from textprep.config.settings import SearchSettings, TrainSettings
from textprep.config.topics import EncodingSettings, RecipeSettings, SpeedSettings, StoppingSettings
from textprep.errors import TextprepError

_LARGEST_GRID = 100_000

# These decide which rows are held out, so they can vary only when the dev rows have a file of their own.
_SPLITTING = ("train", "text_column", "pair_column")
PREPROCESSING = (*EncodingSettings.model_fields, *_SPLITTING)
TRAINING = (
    *(name for topic in (RecipeSettings, StoppingSettings, SpeedSettings) for name in topic.model_fields),
    *("precision", "tf32", "eval_batch_size"),
)

_DEFAULT_SPACE = {
    "learning_rate": {"low": 1e-5, "high": 1e-4, "log": True},
    "batch_size": [16, 32],
    "warmup": {"low": 0.0, "high": 0.2, "step": 0.02},
    "weight_decay": [0.0, 0.01, 0.1],
}
_DEFAULT_GRID = {"learning_rate": [1e-5, 2e-5, 3e-5, 5e-5, 1e-4], "batch_size": [16, 32]}
_FORMS = "Give a list of choices, such as [16, 32], or a range, such as {low: 1e-5, high: 1e-4, log: true}."


def candidate_settings(settings: SearchSettings, **changes: Any) -> TrainSettings:
    """Return a trial's settings. Trials are ranked on dev rows, so --dev-fraction always counts as given."""
    names = settings.model_fields_set & TrainSettings.model_fields.keys() | {"dev_fraction"}
    if not settings.model:  # Else `auto` would choose the method.
        names.add("method")
    return validate(TrainSettings, {name: value for name, value in settings if name in names} | changes)


@dataclass(frozen=True)
class OneOf:
    choices: Sequence[Any]

    def extremes(self) -> Sequence[Any]:
        return self.choices


@dataclass(frozen=True)
class Range:
    """A range of values to search, with both ends included. Its numbers are integers if the setting's are."""

    low: float
    high: float
    log: bool = False
    step: float | None = None

    def extremes(self) -> Sequence[Any]:
        return [self.high, self.low]


Space = Mapping[str, OneOf | Range]


def read_space(settings: SearchSettings) -> Space:
    """Read the user's space or the default one, and validate every choice and both ends of every range."""
    source: Config = _default_space(settings) if settings.space is None else settings.space
    entries, space = read_config_file(source), {}
    if not entries:
        raise TextprepError(
            "The search space is empty. Name a setting in it, such as `batch_size: [16, 32]`."
        )
    for name, entry in entries.items():
        try:
            _check_searchable(name, settings)
            space[name] = _dimension(name, entry, settings)
        except TextprepError as error:
            raise TextprepError(f"{name} in the search space: {error}") from None
    return space


def grid_of(space: Space) -> dict[str, list[Any]]:
    """List every value of every setting."""
    grid, size = {}, 1
    for name, dimension in space.items():
        if isinstance(dimension, OneOf):
            grid[name] = list(dimension.choices)
        elif dimension.log or not (dimension.step or isinstance(dimension.low, int)):
            raise TextprepError(f"A grid cannot cover the range of {name}. List choices, or give a step.")
        else:
            step = dimension.step or 1
            count = min(round((dimension.high - dimension.low) / step), _LARGEST_GRID) + 1
            grid[name] = [tidy(dimension.low + number * step) for number in range(count)]
        size *= len(grid[name])
    if size > _LARGEST_GRID:
        raise TextprepError(
            f"The grid has over {_LARGEST_GRID:,} points. List fewer values, or use --sampler random."
        )
    return grid


def tidy(number: float) -> float:
    """Round a number, so that steps of 0.1 reach 0.3 and not 0.30000000000000004."""
    return float(f"{number:.12g}") if isinstance(number, float) else number


def _default_space(settings: SearchSettings) -> dict[str, Any]:
    fixed = {name for name in settings.model_fields_set if getattr(settings, name) is not None}
    fixed |= {"batch_size"} if settings.max_tokens else set()
    whole: Mapping[str, Any] = _DEFAULT_GRID if settings.sampler == "grid" else _DEFAULT_SPACE
    if fixed >= set(whole):
        raise TextprepError(
            f"There is nothing to search, since {', '.join(map(flag, whole))} are all set. "
            "Leave some out, or give --space."
        )
    return {name: entry for name, entry in whole.items() if name not in fixed}


def _check_searchable(name: str, settings: SearchSettings) -> None:
    if name not in SearchSettings.model_fields:
        raise TextprepError(f"There is no such setting.{suggestion(name, [*TRAINING, *PREPROCESSING])}")
    if name not in (*TRAINING, *PREPROCESSING) or name == "method":
        raise TextprepError(f"All trials share this setting. Give it as {flag(name)}.")
    if name in _SPLITTING and settings.dev is None:
        raise TextprepError(
            "Varying this setting would give each trial different dev rows. Give --dev, so that all trials "
            "are scored on the same rows."
        )


def _dimension(name: str, entry: Any, settings: SearchSettings) -> OneOf | Range:
    def valid(value: Any) -> Any:
        return getattr(candidate_settings(settings, **{name: value}), name)

    if isinstance(entry, Mapping) and set(entry) == {"choices"}:
        entry = entry["choices"]
    if isinstance(entry, list | tuple) and entry:
        values = list(map(valid, entry))
        return OneOf([value for position, value in enumerate(values) if value not in values[:position]])
    if not isinstance(entry, Mapping) or set(entry) - {"log", "step"} != {"low", "high"}:
        raise TextprepError(f"Cannot search over {entry!r}. {_FORMS}")
    return _range(valid(entry["low"]), valid(entry["high"]), entry.get("log", False), entry.get("step"))


def _range(low: Any, high: Any, log: Any, step: Any) -> Range:
    if type(low) not in (int, float) or type(high) not in (int, float):
        raise TextprepError("Only numbers have a range. Give a list of choices.")
    if low >= high:
        raise TextprepError(f"low ({low}) must be under high ({high}).")
    if not isinstance(log, bool):
        raise TextprepError(f"log must be true or false, not {log!r}.")
    if log and (low <= 0 or step is not None):
        raise TextprepError("A log range must start above 0, and can have no step.")
    if step is None:
        return Range(low, high, log)
    try:
        size = type(low)(str(step))  # Through text, so that 1.5 is no integer.
        count = (high - low) / size
    except (ValueError, ZeroDivisionError):
        count = math.nan
    if not (0 < count < math.inf and math.isclose(count, round(count))):
        kind = "a whole number" if isinstance(low, int) else "a number"
        raise TextprepError(f"step must be {kind} that leads from {low} to exactly {high}, not {step!r}.")
    return Range(low, high, step=size)
