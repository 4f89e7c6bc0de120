"""`load_model`: a trained model to keep."""

from collections.abc import Callable, Sequence
from typing import Any

from textprep.config.settings import DeviceSettings
from textprep.inference.model import Model, load
from textprep.storage import StrPath


def load_model(
    model: StrPath,
    *,
    text_steps: Sequence[Callable[[Any], Any]] | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    **settings: Any,
) -> Model:
    """Load a run, a model folder, an export or a hub name once, to predict with many times.

    `text_steps` is the list that it was trained with, needed only if that held a function of your own.
    `preprocess` is a graph's frame function, which then makes `input_ids` in the model's place.
    The settings are `device`, `precision`, `tf32` and `eval_batch_size`.
    """
    if isinstance(model, Model):
        return model
    return load(model, DeviceSettings, settings | {"text_steps": text_steps, "preprocess": preprocess})
