"""The object that `load_model` gives."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from textprep.base.hub import ModelFiles
from textprep.base.notices import without_notices
from textprep.base.storage import StrPath
from textprep.config.documented import takes_settings
from textprep.config.keywords import PredictKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import CalibrateSettings, CompareSettings, PredictSettings, SelectSettings
from textprep.config.topics import ColumnSettings, DeviceSettings, RenamingSettings, ThresholdSettings
from textprep.config.values import Data
from textprep.data.opening import InputOptions, open_data
from textprep.data.preprocessor import LengthCounts
from textprep.errors import TextprepError, listed
from textprep.inference.jobs import predict_all
from textprep.inference.model_folder import ModelSpec
from textprep.inference.predictor import Predictor, Preprocess

logger = logging.getLogger(__name__)

_SET_WHEN_LOADING = ("device", "precision", "tf32")
_DEFAULTS = PredictSettings.model_construct()  # Validating would be slow beside one text.


@dataclass
class _FirstCut:
    """Warns when a model first cuts a text. A kept model is called too often to warn each time."""

    files: ModelFiles
    has_warned: bool = False

    def __call__(self, lengths: LengthCounts) -> None:
        if lengths.rows_at_limit and not self.has_warned:
            self.has_warned = True
            logger.warning(
                f"A text reaches the {lengths.cause} of {self.files}. Text beyond that limit is cut off, in "
                "later calls too."
            )


class Model:
    """A trained model to keep. Any number of threads may use it at once."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._for_calls = replace(predictor, report_cuts=_FirstCut(predictor.files))

    def __repr__(self) -> str:
        model = self._predictor
        return f"<Model {model.files}: {model.spec.task.describe()}, on {model.backend}>"

    @property
    def labels(self) -> list[str]:
        """The names of the labels, in the order of the probabilities."""
        return list(self._predictor.spec.task.labels)

    def probabilities(self, texts: Data) -> np.ndarray:
        """Give each label's probability for each text. A regression model has no probabilities.

        Args:
            texts: A list of texts, a list of `(text, pair)` tuples, or a table.

        Returns:
            An array with a row for each text and a column for each label. A blank text gets NaNs.
        """
        if isinstance(texts, str):
            raise TextprepError("Expected a list of texts. To classify one text, pass [text].")
        predictor = self._for_calls
        with without_notices():
            source = open_data(texts, InputOptions(like=predictor.spec.columns), "no")
            return np.concatenate(list(predictor.probabilities(source)))

    @takes_settings(PredictSettings)
    def predict(
        self,
        data: Data,
        out: StrPath | None = None,
        *,
        preprocess: Preprocess | None = None,
        **settings: Unpack[PredictKeywords],
    ) -> Any:
        """Give the model's prediction for each row, as `textprep.predict` does.

        `device`, `precision` and `tf32` cannot change once a model is loaded: give them to `load_model`.

        Args:
            data: A file, a table, a list of texts, or a list of `(text, pair)` tuples. Strings in a list are
                always texts here, so that a text sent to a server cannot make it read a file. Give several
                files as `Path` objects.
            out: A file to write the result to. Its suffix chooses the format.
            preprocess: A function that adds `input_ids` to a frame, in place of the model's own steps.

        Returns:
            A `pyarrow.Table` with the input's columns, `prediction` and the probabilities. With `out`, the
            number of rows that were written.
        """
        with without_notices():
            if not settings and preprocess is None:
                return predict_all(self._for_calls, data, out, _DEFAULTS)
            options = load_settings(PredictSettings, **settings)
            asked = open_model(self, options, preprocess=preprocess)
            return predict_all(replace(asked, report_cuts=self._for_calls.report_cuts), data, out, options)


def open_model(
    model: StrPath | Model,
    options: DeviceSettings,
    text_steps: Any = None,
    preprocess: Preprocess | None = None,
) -> Predictor:
    """Load a model unless it is loaded already, and apply one call's settings to it."""
    if isinstance(model, Model):
        fixed = [name for name in _SET_WHEN_LOADING if name in options.model_fields_set]
        if fixed or text_steps is not None:
            name = fixed[0] if fixed else "text_steps"
            raise TextprepError(f"This model is loaded already. Give {name} to load_model.")
        loaded = model._predictor
        if loaded.preprocess and isinstance(options, CalibrateSettings | SelectSettings):
            raise TextprepError(
                "calibrate and select use a model's own preprocessing, so they cannot take a model that was "
                "loaded with preprocess. Describe that function to the model's run with text_steps."
            )
    else:
        loaded = Predictor.load(
            ModelFiles.resolve(model), options, text_steps=text_steps, preprocess=preprocess
        )
    return replace(
        loaded,
        spec=_as_asked(loaded, options),
        batch_size=options.eval_batch_size or loaded.batch_size,
        preprocess=preprocess or loaded.preprocess,
    )


def _as_asked(model: Predictor, options: DeviceSettings) -> ModelSpec:
    """Apply those of a call's settings that change the model's labels, or how they are read and chosen."""
    spec = model.spec
    if isinstance(options, ColumnSettings):
        spec = replace(spec, task=spec.task.for_file(options.label_separator, options.decimal))
    if isinstance(options, RenamingSettings) and (new_names := options.rename_labels):
        spec = spec.relabelled(spec.outputs.renamed(new_names))
        spec.task.check_labels()
        unused = [old for old, new in new_names.items() if not spec.task.knows(new)]
        if unused and type(options) is not CompareSettings:  # There, only some models may have a label.
            raise TextprepError(
                f"--rename-labels: {model.files} has no label {listed(unused)}. Check its spelling."
            )
    if isinstance(options, ThresholdSettings) and options.threshold:
        # What was found on held-out rows holds only at the model's own threshold.
        spec = replace(spec, task=spec.task.with_threshold(options.threshold), sureness=(), risk=None)
    return spec
