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
from textprep.inference.fallback import Classify
from textprep.inference.given_files import names_as_paths
from textprep.inference.jobs import predict_all
from textprep.inference.model import Model, open_fallback, open_model
from textprep.inference.outputs import checked_output
from textprep.inference.predictor import Preprocess


@takes_settings(PredictSettings)
@notices()
def predict(
    model: StrPath | Model,
    data: Data,
    out: StrPath | None = None,
    *,
    fallback: Classify | StrPath | Model | None = None,
    text_steps: Sequence[TextStep] | None = None,
    preprocess: Preprocess | None = None,
    **settings: Unpack[PredictKeywords],
) -> Any:
    """Give a model's prediction for each row, in the order of the rows.

    Args:
        model: A run's folder, a model's folder, an export, a hub name, or a model from `load_model`.
        data: A file, a list of files, a table, a list of texts, or a list of `(text, pair)` tuples. Strings
            in a list are files if each is a name with a data file's suffix, such as `a.csv`.
        out: A file to write the result to. Its suffix chooses the format.
        fallback: What answers the unsure rows in the model's place: another model, or a function from a list
            of texts to a list of labels, or that function's name as `"MODULE:FUNCTION"`. It gets each
            distinct text once. The column `answered_by` then says `model` or `fallback`.
        text_steps: The list of text steps that the model was trained with. It is needed only if the list
            held a function of your own.
        preprocess: A function that adds `input_ids` to a frame, in place of the model's own preprocessing.

    Returns:
        A `pyarrow.Table` with the input's columns, `prediction` and the probabilities. With `out`, the
        number of rows that were written.
    """
    options = load_settings(PredictSettings, **settings)
    only_warnings(options.quiet)
    data = names_as_paths(data)
    inputs = input_files(data)  # A wrong path is told before the model is loaded.
    if out is not None and not isinstance(model, Model):
        checked_output(out, "predict", inputs, model, overwrite=options.overwrite)
    predictor = open_model(model, options, text_steps, preprocess)
    other, _ = open_fallback(fallback, predictor.spec, options)
    return predict_all(predictor, data, out, options, fallback=other, shows_progress=True)
