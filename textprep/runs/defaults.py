"""Fill in the settings that follow from the data, and refuse those that the data rules out."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from textprep.config.loading import validate
from textprep.config.settings import DATA_SETTINGS, DEFAULT_LEARNING_RATE, FitSettings
from textprep.config.values import TABLE
from textprep.data.dataset import Dataset
from textprep.errors import TextprepError
from textprep.hub import ModelFiles, model_folder
from textprep.model.devices import Hardware
from textprep.runs.context import RunContext
from textprep.tasks import Task, task_of_config
from textprep.training.checkpoints import Checkpoint

logger = logging.getLogger(__name__)

S = TypeVar("S", bound=FitSettings)

_FEW_ROWS, _LONG_ROW = 2000, 128
# A new head needs a few hundred updates, and more with many classes, however few the rows.
_LEAST_STEPS, _STEPS_PER_CLASS = 300, 25
_SMALL_WIDTH = 512
_FEW_SHOT_EPOCHS, _FEW_SHOT_ROWS = 5, 10_000
# What a run settles for itself. Where one of a group is given, the rest follow from that.
_SETTLED = [
    ("method",),
    ("model",),
    ("dev_fraction",),
    ("layers",),
    ("ffn_width",),
    ("learning_rate", "head_learning_rate"),
    ("batch_size", "max_tokens"),
    ("num_epochs", "max_steps"),
]


def as_begun(settings: S, context: RunContext) -> S:
    """A resumed run keeps what it settled for itself, since the defaults may have changed."""
    stored = context.ranks.on_main(context.folder.settings_to_resume) if settings.resume else {}
    given = {name: getattr(settings, name) for name in settings.model_fields_set}
    chosen = {name for name, value in given.items() if value is not None}
    chosen -= {"method"} if settings.method == "auto" else set()
    spellings = settings.model, with_absolute_paths({"model": settings.model})["model"]
    if "model" in chosen and stored.get("model") not in spellings:
        return settings  # Those are another run's.
    names = [name for group in _SETTLED if chosen.isdisjoint(group) for name in group]
    kept = {name: stored[name] for name in names if name in stored and name in type(settings).model_fields}
    return validate(type(settings), given | kept)


def is_mean_pooled(settings: FitSettings, files: ModelFiles) -> bool:
    return settings.method == "few-shot" or files.is_mean_pooled


def head_to_keep(settings: FitSettings, files: ModelFiles, task: Task) -> list[int] | None:
    """For each label, the output of the model's own head, if that head can serve."""
    stored = task_of_config(files.config)
    pools_alike = is_mean_pooled(settings, files) == files.is_mean_pooled
    return task.outputs_in(stored) if stored and pools_alike else None


def learning_rates(settings: FitSettings, files: ModelFiles, task: Task) -> dict[str, float]:
    """Those that are left to us. Small encoders need higher rates, and a random head the highest."""
    if settings.learning_rate:
        return {}
    if not _is_small(files):
        return {"learning_rate": DEFAULT_LEARNING_RATE}
    if is_mean_pooled(settings, files) or head_to_keep(settings, files, task):
        return {"learning_rate": 1e-4}
    return {"learning_rate": 1e-4, "head_learning_rate": settings.head_learning_rate or 3e-3}


def training_precision(
    settings: FitSettings, files: ModelFiles, hardware: Hardware, checkpoint: Checkpoint | None
) -> str:
    """Under `auto`, a resumed run keeps the precision that it began with."""
    if settings.precision != "auto":
        return settings.precision
    width = next((files.config[name] for name in ("hidden_size", "dim") if name in files.config), 0)
    fastest = hardware.fastest_training_precision(width)
    if checkpoint is None:
        return fastest
    # Version 1 did not record it, and used what prediction uses.
    began_in = checkpoint.state.precision or hardware.precision
    if began_in not in (fastest, "fp32"):
        logger.warning(
            f"The run goes on in {began_in}, as it began, which may be slow on this device. "
            f"To change that, add --precision {fastest}."
        )
    return began_in


def _is_small(files: ModelFiles) -> bool:
    return files.config.get("hidden_size", math.inf) <= _SMALL_WIDTH


def with_defaults(settings: S, dataset: Dataset) -> S:
    rows, batch_size, num_epochs = dataset.lengths.rows, settings.batch_size, settings.num_epochs
    mean_length = dataset.lengths.tokens / rows
    if batch_size is None and settings.max_tokens is None:
        batch_size = 16 if rows < _FEW_ROWS or mean_length > _LONG_ROW else 32
    if num_epochs is None and settings.max_steps is None:
        step_rows = settings.accumulation_steps * (batch_size or (settings.max_tokens or 0) / mean_length)
        wanted_steps = max(_LEAST_STEPS, _STEPS_PER_CLASS * len(dataset.task.labels))
        fewest = 3 if rows < 100_000 else 2 if rows < 500_000 else 1
        if is_mean_pooled(settings, dataset.files):  # Its head is fitted already.
            wanted_steps, fewest = 0, _FEW_SHOT_EPOCHS if rows < _FEW_SHOT_ROWS else fewest
        num_epochs = min(20, max(fewest, math.ceil(wanted_steps * step_rows / rows)))
    found = {"batch_size": batch_size, "num_epochs": num_epochs}
    return settings.model_copy(update=with_absolute_paths(dict(settings)) | found)


def check_suits_data(settings: FitSettings, files: ModelFiles, task: Task, longest: int) -> None:
    task.choose_metric(settings.metric)
    if settings.threshold:
        task.with_threshold(settings.threshold)
    if settings.class_weights:
        task.class_weights(settings.class_weights, np.ones(len(task.labels)), 1)
    if settings.freeze_layers > (layers := files.config.get("num_hidden_layers", math.inf)):
        raise TextprepError(f"Cannot freeze {settings.freeze_layers} layers: {settings.model} has {layers}.")
    if settings.max_tokens and settings.max_tokens < longest:
        raise TextprepError(
            f"The longest row has {longest} tokens, over --max-tokens {settings.max_tokens}. "
            "Raise --max-tokens, or lower --max-length."
        )


def with_absolute_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """So that stored settings hold from any working folder."""
    values = dict(settings)
    for split in DATA_SETTINGS:
        if paths := values.get(split):
            values[split] = [p if p in ("-", TABLE) else str(Path(p).expanduser().absolute()) for p in paths]
    for name in values.keys() & {"model", "teacher"}:
        if folder := model_folder(values[name]):
            values[name] = str(folder.resolve())
    return values
