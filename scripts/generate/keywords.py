"""The `TypedDict` of each function's settings, which is what editors and type checkers read."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from textprep.config import settings, topics
from textprep.config.documented import as_python
from textprep.config.topics import Settings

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
# Each function that has these settings takes them by position.
_PARAMETERS = ("train", "texts", "teacher", "count")
_ALIASES = ("EncoderMethod", "KeptPart", "Method", "Metric", "TaskKind")
_WIDTH = 110

_OPENING = f'''"""The keywords of each public function, for editors and type checkers.

`python -m scripts.generate` makes this file from `topics.py` and `settings.py`. Do not edit it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from textprep.base.storage import StrPath
from textprep.config.topics import {", ".join(_ALIASES)}
from textprep.config.values import Data, TextStep
from textprep.frames.options import Format

# fmt: off'''


def module() -> str:
    """Declare each keyword once, in a class for all the keywords that the same functions take."""
    entries = {name: _entries(schema, schema.names()) for name, schema in SCHEMAS.items()}
    entries["Estimator"] = _estimator_entries()
    groups = defaultdict(list)
    for entry in dict.fromkeys(entry for own in entries.values() for entry in own):
        groups[tuple(name for name, own in entries.items() if entry in own)].append(entry)
    shared = {users: f"_Shared{number}" for number, users in enumerate(x for x in groups if len(x) > 1)}
    classes = [_class(name, [], groups[users]) for users, name in shared.items()]
    for name in entries:
        bases = [base for users, base in shared.items() if name in users]
        classes.append(_class(f"{name}Keywords", bases, groups.get((name,), [])))
    return "\n\n\n".join([_OPENING, *classes]) + "\n"


def _estimator_entries() -> list[str]:
    """An estimator also takes None for the share of dev rows, whose default follows from the method."""
    names = [name for name in settings.FitSettings.names() if name not in topics.RunSettings.model_fields]
    dev_fraction = _entry(settings.TrainSettings, "dev_fraction").replace("float", "float | None")
    return [*_entries(settings.TrainSettings, names), dev_fraction]


def _entries(schema: type[Settings], names: Iterable[str]) -> list[str]:
    return [_entry(schema, name) for name in names if name not in _PARAMETERS]


def _class(name: str, bases: list[str], entries: list[str]) -> str:
    arguments = ", ".join([*(bases or ["TypedDict"]), "total=False"])
    heading = f"class {name}({arguments}):"
    if len(heading) > _WIDTH:
        heading = f"class {name}(\n{_indented(arguments)}\n):"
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
