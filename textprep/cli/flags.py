"""Command-line flags from a schema of settings. Values stay strings here: the schema validates them."""

import argparse
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from textprep.config.loading import flag
from textprep.config.settings import DATA_SETTINGS, Settings

_PLACEHOLDERS = {"out": "FOLDER", "model": "MODEL", **dict.fromkeys(DATA_SETTINGS, "FILE")}
_POSITIONAL = "teacher"


def add_flags(parser: argparse.ArgumentParser, schema: type[Settings]) -> None:
    """One group of flags for each topic. A flag that is not given stays absent, so a file's value holds."""
    for topic in schema.__mro__:
        if Settings not in topic.__bases__:
            continue
        group = parser.add_argument_group(topic.__doc__)
        for name in topic.model_fields:  # type: ignore[attr-defined]
            field = schema.model_fields[name]
            shown = not field.is_required() and field.default is not None and field.default is not False
            text = f"{field.description}{f' Default: {field.default}.' if shown else ''}".replace("%", "%%")
            group.add_argument(
                name if name == _POSITIONAL else flag(name),
                default=argparse.SUPPRESS,
                help=text,
                **_shape(name, field),
            )


def _shape(name: str, field: FieldInfo) -> dict[str, Any]:
    kinds = (field.annotation, *get_args(field.annotation))
    if name == _POSITIONAL:  # Optional, since --config or --resume may supply it.
        return {"nargs": "?", "metavar": name.upper()}
    if bool in kinds:
        return {"action": argparse.BooleanOptionalAction}
    if _PLACEHOLDERS.get(name) == "FILE":
        return {"nargs": "+", "metavar": "FILE"}
    if choices := [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]:
        return {"metavar": "|".join(choices)}
    return {"metavar": _PLACEHOLDERS.get(name, "N" if int in kinds else "X" if float in kinds else "VALUE")}
