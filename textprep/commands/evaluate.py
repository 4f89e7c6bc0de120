"""`evaluate`: a model's scores."""

from typing import Any

from textprep.config.loading import load_settings
from textprep.config.settings import PredictSettings
from textprep.data.inputs import open_data
from textprep.hub import ModelFiles
from textprep.inference.loaded_model import LoadedModel
from textprep.notices import notices, only_warnings
from textprep.storage import StrPath


@notices()
def evaluate(model: StrPath, data: Any, **settings: Any) -> dict[str, Any]:
    """A model's scores on a labelled file or table."""
    options = load_settings(PredictSettings, **settings)
    only_warnings(options.quiet)
    loaded = LoadedModel.load(ModelFiles.resolve(model), options)
    return loaded.evaluate(open_data(data, options, want_label="required", like=loaded.spec.columns))
