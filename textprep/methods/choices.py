"""Settings while their defaults are being decided."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from textprep.config.loading import validate
from textprep.config.settings import FitSettings
from textprep.config.topics import DATA_SETTINGS
from textprep.config.values import TABLE
from textprep.hub import model_folder

# What a resumed run keeps of its own choices. Where the user gives one of a group, the rest follow from that.
_KEPT_ON_RESUME = [
    ("method",),
    ("model",),
    ("dev_fraction",),
    ("folds",),
    ("layers",),
    ("ffn_width",),
    ("learning_rate", "head_learning_rate"),
    ("batch_size", "max_tokens"),
    ("num_epochs", "max_steps"),
]


class Choices:
    """The first value for a setting holds: the user's, then a resumed run's, then the first one offered."""

    def __init__(self, given: FitSettings, resumed: Mapping[str, Any]) -> None:
        self._schema = type(given)
        self._values = {name: getattr(given, name) for name in given.model_fields_set}
        self._values = {name: value for name, value in self._values.items() if value is not None}
        if given.method == "auto":
            self._values.pop("method", None)
        spellings = given.model, with_absolute_paths({"model": given.model})["model"]
        if self.is_open("model") or resumed.get("model") in spellings:  # Else they are another run's.
            for group in _KEPT_ON_RESUME:
                if self.is_open(*group):
                    self._values |= {name: resumed[name] for name in group if name in resumed}
        self._values = {
            name: value for name, value in self._values.items() if name in self._schema.model_fields
        }

    def is_open(self, *names: str) -> bool:
        """Tell whether none of these settings has been decided."""
        return self._values.keys().isdisjoint(names)

    def offer(self, **defaults: Any) -> None:
        self._values = {name: value for name, value in defaults.items() if value is not None} | self._values

    def replace(self, **values: Any) -> None:
        """Write a decided setting in its exact form, such as a column's name in place of its number."""
        self._values |= values

    def use_absolute_paths(self) -> None:
        self.offer(model=self.settings.model)  # A folder may have the default model's name.
        self._values = with_absolute_paths(self._values)

    @property
    def settings(self) -> Any:
        """The settings so far. Those that are still open have the defaults of their schema."""
        return validate(self._schema, self._values)


def with_absolute_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Make stored settings hold from any working folder."""
    values = dict(settings)
    for name in DATA_SETTINGS:
        if paths := values.get(name):
            values[name] = [p if p in ("-", TABLE) else str(Path(p).expanduser().absolute()) for p in paths]
    for name in values.keys() & {"model", "teacher"}:
        if folder := model_folder(values[name]):
            values[name] = str(folder.resolve())
    return values
