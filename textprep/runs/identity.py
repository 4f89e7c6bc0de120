"""What must be the same for a run to be resumed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from textprep.config.settings import DistillSettings, FitSettings
from textprep.config.topics import EncodingSettings, RecipeSettings, SpeedSettings, StoppingSettings
from textprep.errors import TextprepError
from textprep.runs import upgrade
from textprep.tasks import Task
from textprep.training.state import Identity

_FREE_TO_CHANGE = {
    "time_limit",
    "compile",
    "control_tokens",
    "accumulation_steps",
    "batch_size",
    "max_tokens",
}


@dataclass
class Scan:
    """What one pass over a graph has found."""

    steps: int = 0
    rows: int = 0
    longest_row: int = 0
    totals: Any = 0  # Of the targets, by `Task.totals`.
    digest: str = ""


def identity_of(settings: FitSettings, task: Task, scans: Mapping[str, Scan]) -> Identity:
    topics = (EncodingSettings, RecipeSettings, StoppingSettings, SpeedSettings)
    values = {k: v for topic in topics for k, v in settings.topic(topic).items() if k not in _FREE_TO_CHANGE}
    if isinstance(settings, DistillSettings):
        values |= {name: getattr(settings, name) for name in ("layers", "ffn_width", "label_weight")}
    values["text_steps"] = [dict(step) for step in settings.text_steps or []]
    for name in ("batch_size", "max_tokens"):
        # Only the product decides what a step learns from, so a run can trade one for the other.
        size = getattr(settings, name)
        values[f"{name} times accumulation_steps"] = size and size * settings.accumulation_steps
    values |= {"precision": settings.precision, "task": task.kind, "the list of labels": list(task.labels)}
    for name in ("train", "dev"):
        values[f"the number of rows in the {name} data"] = scans[name].rows if name in scans else 0
    return Identity(values, {name: scan.digest for name, scan in scans.items()})


def changed_settings(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Describe each setting that has changed. Those that later releases added are not compared."""
    return [
        f"{name} was {value!r:.200} and is now {current.get(name)!r:.200}"
        for name, value in stored.items()
        if current.get(name) != value
    ]


def check_same_run(stored: Identity, current: Identity, version: int) -> None:
    """Refuse to resume a run that began in `version`, if its settings or its data have changed."""
    fixed = upgrade.identity_of(stored, version).settings
    if fixed.get("precision") == "auto":  # The choice may not suit the device that the run has moved to.
        del fixed["precision"]
    # Many settings change the batches too, so the data is blamed only when they are the same.
    changes = changed_settings(fixed, current.settings) or [
        f"the {name} data has changed"
        for name, digest in stored.data.items()
        if current.data.get(name) != digest
    ]
    if changes:
        raise TextprepError(
            f"Cannot resume: {'; '.join(changes)}. Undo the change, or begin a new run in another folder "
            "or with --overwrite."
        )
