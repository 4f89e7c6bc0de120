"""`evaluate`: a model's scores."""

from typing import Any

from textprep.config.settings import EvaluateSettings
from textprep.inference.model import Model, open_model
from textprep.notices import notices, only_warnings
from textprep.storage import StrPath


@notices()
def evaluate(model: StrPath | Model, data: Any, **settings: Any) -> dict[str, Any]:
    """A model's scores on a labelled file or table. `text_steps` and `preprocess` are as in `load_model`."""
    only_warnings(bool(settings.get("quiet")))
    return open_model(model, EvaluateSettings, settings)._evaluate(data, settings)
