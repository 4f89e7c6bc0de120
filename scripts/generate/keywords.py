"""The `TypedDict` of each function's settings, which is what editors and type checkers read."""

import json
import textwrap
from collections.abc import Iterable
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from textprep.config import settings, topics
from textprep.config.documented import as_python
from textprep.config.topics import Settings
from textprep.frames.options import FORMATS

SCHEMAS: dict[str, type[Settings]] = {
    "Train": settings.TrainSettings,
    "Fit": settings.GraphSettings,
    "Distill": settings.DistillSettings,
    "Search": settings.SearchSettings,
    "Load": settings.LoadSettings,
    "Evaluate": settings.EvaluateSettings,
    "Compare": settings.CompareSettings,
    "Calibrate": settings.CalibrateSettings,
    "Predict": settings.PredictSettings,
    "Select": settings.SelectSettings,
    "Audit": settings.AuditSettings,
    "Inspect": settings.InspectSettings,
    "Prepare": settings.PrepareSettings,
}
_PARAMETERS = (
    "train",
    "texts",
    "teacher",
    "count",
)  # Each function that has these settings takes them by position.
_ALIASES = ("KeptPart", "Method", "Metric", "TaskKind")
_WIDTH = 110

_OPENING = f'''"""The keywords of each public function, for editors and type checkers.

`python -m scripts.generate` makes this file from `topics.py` and `settings.py`. Do not edit it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from textprep.config.topics import {", ".join(_ALIASES)}
from textprep.config.values import Data, TextStep
from textprep.storage import StrPath

# fmt: off
Format = Literal[
{{formats}}
]'''


def module() -> str:
    shared: dict[type[Settings], str] = {}
    classes = []
    for name, schema in SCHEMAS.items():
        bases = [topic for topic in schema.topics() if _is_unchanged(topic, schema)]
        shared |= {topic: _class(_name(topic), [], topic, topic.model_fields) for topic in bases}
        inherited = {setting for topic in bases for setting in topic.model_fields}
        own = [setting for setting in schema.model_fields if setting not in inherited]
        classes.append(_class(f"{name}Keywords", list(map(_name, bases)), schema, own))
    classes.append(_estimator_class())
    opening = _OPENING.format(formats=_indented(json.dumps(FORMATS)[1:-1]))
    return "\n\n\n".join([opening, *shared.values(), *classes]) + "\n"


def _estimator_class() -> str:
    """An estimator also takes None for the settings whose default follows from the method."""
    bases = [topics.RecipeSettings, topics.StoppingSettings, topics.DeviceSettings, topics.SpeedSettings]
    own = [*topics.EncodingSettings.model_fields, "dev_fraction"]
    text = _class("EstimatorKeywords", list(map(_name, bases)), settings.TrainSettings, own)
    text = text.replace("model: StrPath", "model: StrPath | None")
    return text.replace("dev_fraction: float", "dev_fraction: float | None")


def _is_unchanged(topic: type[Settings], schema: type[Settings]) -> bool:
    return all(_entry(topic, name) == _entry(schema, name) for name in topic.model_fields)


def _name(topic: type[Settings]) -> str:
    return f"_{topic.__name__.removesuffix('Settings')}"


def _class(name: str, bases: list[str], schema: type[Settings], own: Iterable[str]) -> str:
    arguments = ", ".join([*(bases or ["TypedDict"]), "total=False"])
    heading = f"class {name}({arguments}):"
    if len(heading) > _WIDTH:
        heading = f"class {name}(\n{_indented(arguments)}\n):"
    entries = [_entry(schema, setting) for setting in own if setting not in _PARAMETERS]
    return "\n".join([heading, *(entries or ["    pass"])])


def _entry(schema: type[Settings], name: str) -> str:
    description = _indented(f'"""{as_python(schema.help_for(name))}"""')
    return f"    {name}: {keyword_type(schema.model_fields[name])}\n{description}"


def _indented(text: str) -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )


def keyword_type(field: FieldInfo) -> str:
    """Return the type that a Python caller may give, as source code."""
    extra: Any = field.json_schema_extra
    is_optional = NoneType in get_args(field.annotation)
    kind = get_args(field.annotation)[0] if is_optional else field.annotation
    return (extra["keyword_type"] or _source(kind)) + (" | None" if is_optional else "")


def _source(kind: Any) -> str:
    if get_origin(kind) is not Literal:
        return kind.__name__
    alias = next((name for name in _ALIASES if getattr(topics, name) == kind), None)
    return alias or f"Literal{json.dumps(get_args(kind))}"
