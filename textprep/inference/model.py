"""The object that `load_model` gives."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.config.loading import load_settings
from textprep.config.settings import DeviceSettings, PredictSettings
from textprep.data.inputs import input_files, open_data
from textprep.errors import TextprepError
from textprep.frames.writing import check_output_path, write_frames
from textprep.hub import ModelFiles
from textprep.inference import model_folder
from textprep.inference.predictor import Predictor, Preprocess
from textprep.notices import without_notices
from textprep.storage import StrPath, check_not_an_input

logger = logging.getLogger(__name__)

_SET_WHEN_LOADING = ("device", "precision", "tf32", "text_steps")


class Model:
    """A trained model to keep. Any number of threads may use it at once."""

    def __init__(self, predictor: Predictor, files: ModelFiles) -> None:
        self._predictor, self._files = predictor, files
        self._as_loaded = self._with(PredictSettings, {})  # Validating settings is slow beside one text.

    def __repr__(self) -> str:
        return f"<Model {self._files}: {self._predictor.spec.task.describe()}, on {self._predictor.backend}>"

    @property
    def labels(self) -> list[str]:
        """The names, in the order of the probabilities."""
        return list(self._predictor.spec.task.labels)

    def probabilities(self, texts: Any) -> np.ndarray:
        """[rows, labels], for a list of texts or pairs, or a table. A blank text gets NaNs."""
        if isinstance(texts, str):
            raise TextprepError("Expected a list of texts. To classify one text, pass [text].")
        predictor = self._predictor
        with without_notices():
            source = open_data(texts, _DEFAULTS, want_label="no", like=predictor.spec.columns)
            return np.concatenate(list(predictor.probabilities(source)))

    def predict(self, data: Any, out: StrPath | None = None, **settings: Any) -> Any:
        """What `textprep.predict` gives, with the same options."""
        with without_notices():
            return self._predict(data, out, settings)

    def _predict(self, data: Any, out: StrPath | None, settings: dict[str, Any]) -> Any:
        predictor, options = self._with(PredictSettings, settings) if settings else self._as_loaded
        inputs = input_files(data)
        if out is not None:
            check_output_path(out)
            inputs += [self._files.folder / name for name in model_folder.FILES] if self._files.folder else []
            check_not_an_input([Path(out).expanduser()], inputs)
        source = open_data(data, options, want_label="no", like=predictor.spec.columns)
        frames = predictor.predict(source, top_k=options.top_k, abstain=options.abstain)
        if out is None:
            return pa.Table.from_batches(list(frames))
        rows = write_frames(frames, out)
        if os.fspath(out) != "-":
            logger.info("Wrote %s rows to %s.", f"{rows:,}", out)
        return rows

    def _with(self, schema: Any, settings: dict[str, Any]) -> tuple[Predictor, Any]:
        """The model as one call's settings want it."""
        if fixed := [name for name in _SET_WHEN_LOADING if settings.pop(name, None) is not None]:
            raise TextprepError(f"This model is loaded already. Give {fixed[0]} to load_model.")
        preprocess: Preprocess | None = settings.pop("preprocess", None)
        options, predictor = load_settings(schema, **settings), self._predictor
        task = predictor.spec.task.as_spelled(options.task, options.label_separator, options.decimal)
        if options.threshold:
            task = task.with_threshold(options.threshold)
        options = options.model_copy(update={"task": task.kind})  # For several labels, [] is a label too.
        spec, batch_size = replace(predictor.spec, task=task), options.eval_batch_size or predictor.batch_size
        return replace(
            predictor, spec=spec, batch_size=batch_size, preprocess=preprocess or predictor.preprocess
        ), options


def open_model(model: "StrPath | Model", schema: Any, settings: dict[str, Any]) -> Model:
    """A model as it is, or else loaded. The settings that loading uses are taken out of `settings`."""
    if isinstance(model, Model):
        return model
    text_steps, preprocess = settings.pop("text_steps", None), settings.pop("preprocess", None)
    options: DeviceSettings = load_settings(schema, **settings)
    for name in _SET_WHEN_LOADING:
        settings.pop(name, None)
    files = ModelFiles.resolve(model)
    return Model(Predictor.load(files, options, text_steps=text_steps, preprocess=preprocess), files)


_DEFAULTS = PredictSettings.model_construct()
