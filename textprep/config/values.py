"""The types of the settings that can be given in several forms."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sized
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WrapValidator

from textprep.base.storage import StrPath, is_table
from textprep.base.urls import with_mask
from textprep.config.text_steps import as_text_steps
from textprep.errors import for_shell

# Paths, a list of paths or texts, or any library's table.
Data = StrPath | Iterable[Any] | Sized
# A function of a column, the name of one of textprep's steps, or such a step with its arguments.
TextStep = Callable[[Any], Any] | str | Mapping[str, Any]

TABLE = "<table>"


class GivenTable(str):
    """A word that stands among paths for a table in memory. Only the word is stored or pickled."""

    table: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (TABLE,)


def as_paths(value: Any) -> Any:
    """Return the value as a list of path names, or as a list of one `GivenTable` if it is a table.

    A URL's credentials are masked, so that no message or stored setting can show them.
    """
    if is_table(value):
        given = GivenTable(TABLE)
        given.table = value
        return [given]
    paths = value if isinstance(value, list | tuple) else [value]
    return [with_mask(os.fspath(path)) if isinstance(path, str | os.PathLike) else path for path in paths]


def _checked_paths(value: Any, check: Callable[[Any], Any]) -> Any:
    paths = as_paths(value)
    checked = check(paths)
    # The check returns plain strings, which have lost their table or their credentials.
    return [given if isinstance(given, str) else one for given, one in zip(paths, checked, strict=False)]


def as_weights(value: Any) -> Any:
    if not isinstance(value, str) or value == "balanced":
        return value
    if value.lstrip().startswith("{"):
        return json.loads(value)
    if not all("=" in entry for entry in value.split(",")):
        raise ValueError(f"give 'balanced', or weights such as spam=3,ham=1{_json_advice(value)}")
    return dict(entry.rsplit("=", 1) for entry in value.split(","))


def _as_new_names(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{"):
        return json.loads(value)
    entries = re.split(r",(?=[^,]*=)", value)
    # In "a=b,c, d=e", the c may end a new name, but more likely it begins an old one.
    may_be_cut = any("," in one and other.startswith(" ") for one, other in pairwise(entries))
    if may_be_cut or "=" not in value.partition(",")[0]:
        raise ValueError(f"give old and new names, as in 0=negative,1=positive{_json_advice(value)}")
    return dict(entry.split("=", 1) for entry in entries)


def _as_shares(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not value.lstrip().startswith("{") and not all("=" in entry for entry in value.split(",")):
        raise ValueError(f"give labels and shares, as in fraud=0.95,abuse=0.9{_json_advice(value)}")
    return as_weights(value)


def _json_advice(value: str) -> str:
    """Show a list of NAME=VALUE as JSON, for names that hold commas. Return "" for anything else."""
    entries = dict(re.findall(r"\s*([^=]+)=([^,]*),?", value)) if "=" in value else {}
    shown = for_shell(json.dumps(entries, ensure_ascii=False))
    return f". If a name holds a comma, give them as JSON: {shown}" if entries else ""


NewNames = Annotated[dict[str, Annotated[str, Field(min_length=1)]], BeforeValidator(_as_new_names)]
Paths = Annotated[list[str], Field(min_length=1), WrapValidator(_checked_paths)]
Shares = Annotated[dict[str, Annotated[float, Field(gt=0, lt=1)]], BeforeValidator(_as_shares)]
TextSteps = Annotated[list[Any], BeforeValidator(as_text_steps)]
Weights = Annotated[
    Literal["balanced"] | dict[str, Annotated[float, Field(gt=0)]], BeforeValidator(as_weights)
]
