"""`predict`: a model's answers for each row."""

from collections.abc import Sequence
from typing import Any, Unpack

from textprep.base.notices import notices, only_warnings
from textprep.base.storage import StrPath
from textprep.config.documented import takes_settings
from textprep.config.keywords import PredictKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import PredictSettings
from textprep.config.values import Data, TextStep
from textprep.data.opening import input_files
from textprep.frames.writing import check_output_path
from textprep.inference.jobs import predict_all
from textprep.inference.model import Model, open_model
from textprep.inference.predictor import Preprocess


@takes_settings(PredictSettings)
@notices()
def predict(
    model: StrPath | Model,
    data: Data,
    out: StrPath | None = None,
    *,
    text_steps: Sequence[TextStep] | None = None,
    preprocess: Preprocess | None = None,
    **settings: Unpack[PredictKeywords],
) -> Any:
    """Give a model's prediction for each row, in the order of the rows.

    Args:
        model: A run's folder, a model's folder, an export, a hub name, or a model from `load_model`.
        data: A file, a table, a list of texts, or a list of `(text, pair)` tuples. Give several files as
            `Path` objects, because strings in a list are taken as texts.
        out: A file to write the result to. Its suffix chooses the format.
        text_steps: The list of text steps that the model was trained with. It is needed only if the list
            held a function of your own.
        preprocess: A function that adds `input_ids` to a frame, in place of the model's own preprocessing.

    Returns:
        A `pyarrow.Table` with the input's columns, `prediction` and the probabilities. With `out`, the
        number of rows that were written.
    """
    options = load_settings(PredictSettings, **settings)
    only_warnings(options.quiet)
    input_files(data)  # A wrong path is told before the model is loaded.
    if out is not None:
        check_output_path(out)
    return predict_all(
        open_model(model, options, text_steps, preprocess), data, out, options, shows_progress=True
    )
