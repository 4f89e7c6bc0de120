"""The object that `load_model` gives."""

import logging
import os
import re
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from textprep.base.hub import ModelFiles
from textprep.base.notices import without_notices
from textprep.base.storage import StrPath
from textprep.config.documented import takes_settings
from textprep.config.keywords import PredictKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import (
    CalibrateSettings,
    CompareSettings,
    EvaluateSettings,
    PredictSettings,
    SelectSettings,
)
from textprep.config.topics import ColumnSettings, DeviceSettings, RenamingSettings, ThresholdSettings
from textprep.config.values import Data
from textprep.data.opening import InputOptions, open_data
from textprep.data.preprocessor import LengthCounts
from textprep.errors import TextprepError, listed
from textprep.inference.fallback import Classify, Fallback, imported_function
from textprep.inference.jobs import predict_all
from textprep.inference.model_folder import ModelSpec
from textprep.inference.predictor import Predictor, Preprocess
from textprep.tasks.label_map import DROPPED, LabelMap
from textprep.tasks.renaming import Renaming

logger = logging.getLogger(__name__)

_SET_WHEN_LOADING = ("device", "precision", "tf32")
_DEFAULTS = PredictSettings.model_construct()  # Validating would be slow beside one text.
_FALLBACK_ROWS = 2048  # A model is faster on many rows, since it can then batch those of like length.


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
        fallback: "Classify | StrPath | Model | None" = None,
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
            fallback: A function or another model that answers the unsure rows, as in `textprep.predict`. Give
                a model from `load_model`, since a folder is loaded again at each call.
            preprocess: A function that adds `input_ids` to a frame, in place of the model's own steps.

        Returns:
            A `pyarrow.Table` with the input's columns, `prediction` and the probabilities. With `out`, the
            number of rows that were written.
        """
        with without_notices():
            if not settings and preprocess is None and fallback is None:
                return predict_all(self._for_calls, data, out, _DEFAULTS)
            options = load_settings(PredictSettings, **settings)
            asked = open_model(self, options, preprocess=preprocess)
            asked = replace(asked, report_cuts=self._for_calls.report_cuts)
            other, _ = open_fallback(fallback, asked.spec, options)
            return predict_all(asked, data, out, options, fallback=other)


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


def open_fallback(
    given: Classify | StrPath | Model | None, spec: ModelSpec, options: EvaluateSettings
) -> tuple[Fallback | None, list[Predictor]]:
    """Make the fallback for the model of `spec`. The list has the fallback's own model, if it is one."""
    if given is None:
        return None, []
    if isinstance(given, str) and re.fullmatch(r".+:[\w.]+", given) and not os.path.lexists(given):
        given = imported_function(given)
    task = spec.task
    if callable(given):
        return Fallback(given, task, Renaming(options.rename_labels or {}, task.kind, task.separator)), []
    if isinstance(given, str | os.PathLike):
        given = Model(Predictor.load(ModelFiles.resolve(given), options))
    if not isinstance(given, Model):
        raise TextprepError(f"fallback must be a function or a model. Got a {type(given).__name__}.")
    other = given._predictor
    names = _names_for(other, spec, options)

    def classify(texts: list[Any]) -> pa.Array:
        return given.predict(texts, top_k=1)["prediction"]

    renaming = Renaming(names, task.kind, task.separator)
    return Fallback(classify, task, renaming, _FALLBACK_ROWS, other.checksum or str(other.files)), [other]


def _names_for(fallback: Predictor, spec: ModelSpec, options: RenamingSettings) -> dict[str, str]:
    """Return the name that each of a fallback model's labels has in the first model, or else its own."""
    own = fallback.spec.task
    renamed = LabelMap.of(own).renamed(options.rename_labels)
    matched = renamed.onto(spec.task)
    if not matched.known:
        raise TextprepError(
            f"The fallback {fallback.files} is for {own.describe()}, but the model is for "
            f"{spec.task.describe()}. They must have one task, and share some labels. If the labels have "
            "been renamed, add --rename-labels OLD=NEW."
        )
    return {
        label: renamed.task.labels[before] if after == DROPPED else spec.task.labels[after]
        for label, before, after in zip(own.labels, renamed.places, matched.places, strict=True)
    }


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
