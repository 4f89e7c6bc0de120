"""`predict`: a model's answers for each row."""

from typing import Any

from textprep.config.settings import PredictSettings
from textprep.data.inputs import input_files
from textprep.frames.writing import check_output_path
from textprep.inference.model import Model, open_model
from textprep.notices import notices, only_warnings
from textprep.storage import StrPath


@notices()
def predict(model: StrPath | Model, data: Any, out: StrPath | None = None, **settings: Any) -> Any:
    """The input's columns, then `prediction` and the probabilities: one row for each row, in order.

    `data` is a path, a list of texts or of (text, pair) tuples, or a table. The result is a pyarrow Table;
    with `out` it is streamed to that file instead, and the number of rows is returned.
    The settings are the flags of `textprep predict`, and `text_steps` and `preprocess` as in `load_model`.
    """
    only_warnings(bool(settings.get("quiet")))
    input_files(data)  # A wrong path is told before the model is loaded.
    if out is not None:
        check_output_path(out)
    return open_model(model, PredictSettings, settings).predict(data, out)
