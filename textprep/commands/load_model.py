"""`load_model`: a trained model to keep."""

from collections.abc import Sequence
from typing import Unpack

from textprep.base.storage import StrPath
from textprep.config.documented import takes_settings
from textprep.config.keywords import LoadKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import LoadSettings
from textprep.config.values import TextStep
from textprep.inference.model import Model, open_model
from textprep.inference.predictor import Preprocess


@takes_settings(LoadSettings)
def load_model(
    model: StrPath,
    *,
    text_steps: Sequence[TextStep] | None = None,
    preprocess: Preprocess | None = None,
    **settings: Unpack[LoadKeywords],
) -> Model:
    """Load a trained model once, to predict with it many times.

    Args:
        model: A run's folder, a model's folder, an export or a hub name.
        text_steps: The list of text steps that the model was trained with. It is needed only if the list
            held a function of your own.
        preprocess: A function that adds `input_ids` to a frame, in place of the model's own preprocessing.

    Returns:
        A model with the members `labels`, `probabilities` and `predict`. Threads may share it.
    """
    if isinstance(model, Model):
        return model
    return Model(open_model(model, load_settings(LoadSettings, **settings), text_steps, preprocess))
