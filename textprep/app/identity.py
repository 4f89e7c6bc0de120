"""What must be the same for a run to be resumed."""

from collections.abc import Mapping
from typing import Any

from textprep.app.survey import Survey
from textprep.config.settings import (
    EncodingSettings,
    FitSettings,
    RecipeSettings,
    SpeedSettings,
    StoppingSettings,
)
from textprep.frames.labels import Task

_FREE_TO_CHANGE = {
    "time_limit",
    "compile",
    "control_tokens",
    "accumulation_steps",
    "batch_size",
    "max_tokens",
}


def identity_of(settings: FitSettings, task: Task, surveys: Mapping[str, Survey]) -> dict[str, Any]:
    topics = (EncodingSettings, RecipeSettings, StoppingSettings, SpeedSettings)
    values = {k: v for topic in topics for k, v in settings.topic(topic).items() if k not in _FREE_TO_CHANGE}
    for name in ("batch_size", "max_tokens"):
        # Only the product decides what a step learns from, so a run can trade one for the other.
        size = getattr(settings, name)
        values[f"{name} times accumulation_steps"] = size and size * settings.accumulation_steps
    values |= {"precision": settings.precision, "task": task.kind, "the list of labels": list(task.labels)}
    for name in ("train", "dev"):
        values[f"the number of rows in the {name} data"] = surveys[name].rows if name in surveys else 0
    return {"settings": values, "data": {name: survey.digest for name, survey in surveys.items()}}
