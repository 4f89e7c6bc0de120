"""Fill in the settings that follow from the data, and refuse those that the data rules out."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from textprep.config.settings import TrainSettings
from textprep.config.values import TABLE
from textprep.data.dataset import Dataset
from textprep.errors import TextprepError
from textprep.hub import model_folder

_FEW_ROWS, _LONG_ROW = 2000, 128
# A new head needs a few hundred updates, and more with many classes, however few the rows.
_LEAST_STEPS, _STEPS_PER_CLASS = 300, 25


def with_defaults(settings: TrainSettings, dataset: Dataset) -> TrainSettings:
    rows, columns = dataset.lengths.rows, dataset.columns
    batch_size, num_epochs, mean_length = (
        settings.batch_size,
        settings.num_epochs,
        dataset.lengths.tokens / rows,
    )
    if batch_size is None and settings.max_tokens is None:
        batch_size = 16 if rows < _FEW_ROWS or mean_length > _LONG_ROW else 32
    if num_epochs is None and settings.max_steps is None:
        step_rows = settings.accumulation_steps * (batch_size or (settings.max_tokens or 0) / mean_length)
        wanted_steps = max(_LEAST_STEPS, _STEPS_PER_CLASS * len(dataset.task.labels))
        fewest = 3 if rows < 100_000 else 2 if rows < 500_000 else 1
        num_epochs = min(20, max(fewest, math.ceil(wanted_steps * step_rows / rows)))
    has_comma = any("," in name for name in columns.labels)
    found = {
        "batch_size": batch_size,
        "num_epochs": num_epochs,
        "task": dataset.task.kind,
        "text_column": columns.text,
        "pair_column": columns.pair,
        "label_column": settings.label_column if has_comma else ",".join(columns.labels),
    }
    return settings.model_copy(update=with_absolute_paths(dict(settings)) | found)


def check_suits_data(settings: TrainSettings, dataset: Dataset) -> None:
    task, longest = dataset.task, dataset.lengths.longest
    task.choose_metric(settings.metric)
    if settings.class_weights:
        task.class_weights(settings.class_weights, np.ones(len(task.labels)), 1)
    if settings.freeze_layers > (layers := dataset.files.config.get("num_hidden_layers", math.inf)):
        raise TextprepError(f"Cannot freeze {settings.freeze_layers} layers: {settings.model} has {layers}.")
    if settings.max_tokens and settings.max_tokens < longest:
        raise TextprepError(
            f"The longest row has {longest} tokens, over --max-tokens {settings.max_tokens}. "
            "Raise --max-tokens, or lower --max-length."
        )


def with_absolute_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """So that stored settings hold from any working folder."""
    values = dict(settings)
    for split in ("train", "dev", "test"):
        if paths := values.get(split):
            values[split] = [p if p in ("-", TABLE) else str(Path(p).expanduser().absolute()) for p in paths]
    if "model" in values and (folder := model_folder(values["model"])):
        values["model"] = str(folder.resolve())
    return values
