"""The object that `load_model` gives."""

import hashlib
import logging
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import pyarrow as pa

from textprep.config.documented import takes_settings
from textprep.config.keywords import PredictKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import PredictSettings
from textprep.config.topics import DeviceSettings
from textprep.config.values import Data
from textprep.data.inputs import Input
from textprep.data.opening import input_files, known_row_count, open_data
from textprep.errors import TextprepError, listed
from textprep.frames.writing import write_frames
from textprep.hub import ModelFiles
from textprep.inference.journal import Job, Journal, open_journal
from textprep.inference.outputs import check_output
from textprep.inference.predictor import Predictor, Preprocess
from textprep.notices import without_notices
from textprep.splits.history import History
from textprep.splits.overlap import checked_against
from textprep.storage import StrPath, checksum

logger = logging.getLogger(__name__)

_SET_WHEN_LOADING = ("device", "precision", "tf32", "text_steps")
_PROBE_TEXTS = ["It was not what I had hoped for.", "Please send the 2 invoices by Friday, thanks!", "a"]


class Model:
    """A trained model to keep. Any number of threads may use it at once."""

    def __init__(self, predictor: Predictor, files: ModelFiles) -> None:
        self._predictor = predictor
        self._files = files
        self._as_loaded = _configure(self, PredictSettings, {})  # Validating is slow beside one text.

    def __repr__(self) -> str:
        return f"<Model {self._files}: {self._predictor.spec.task.describe()}, on {self._predictor.backend}>"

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
        predictor = self._predictor
        with without_notices():
            source = open_data(texts, _DEFAULTS, want_label="no", like=predictor.spec.columns)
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
            data: A file, a table, a list of texts, or a list of `(text, pair)` tuples.
            out: A file to write the result to. Its suffix chooses the format.
            preprocess: A function that adds `input_ids` to a frame, in place of the model's own steps.

        Returns:
            A `pyarrow.Table` with the input's columns, `prediction` and the probabilities. With `out`, the
            number of rows that were written.
        """
        with without_notices():
            if not settings and preprocess is None:
                return self._as_loaded.predict(data, out)
            return open_model(self, PredictSettings, settings, preprocess=preprocess).predict(data, out)


class Configured(NamedTuple):
    """A model as one call's settings want it."""

    predictor: Predictor
    options: Any
    files: ModelFiles

    def predict(self, data: Any, out: StrPath | None, *, shows_progress: bool = False) -> Any:
        inputs = input_files(data)
        if out is not None:
            check_output(out, inputs, self.files.folder)
        with ExitStack() as stack:
            journal = stack.enter_context(self._journal(inputs, out))
            source = open_data(data, self.options, want_label="no", like=self.predictor.spec.columns)
            predictor = self.predictor
            if shows_progress:
                predictor = stack.enter_context(predictor.showing_progress(known_row_count(data)))
            asked = {
                name: getattr(self.options, name) for name in ("top_k", "abstain", "max_error", "explain")
            }
            frames = predictor.predict(source, journal=journal, **asked)
            if out is None:
                return pa.Table.from_batches(list(frames))
            rows = write_frames(frames, out)
        if os.fspath(out) != "-":
            logger.info("Wrote %s rows to %s.", f"{rows:,}", out)
        return rows

    def _journal(self, inputs: list[Path], out: StrPath | None) -> AbstractContextManager[Journal | None]:
        if out is not None and os.fspath(out) != "-" and inputs and all(path.is_file() for path in inputs):
            path = Path(os.path.realpath(Path(out).expanduser()))
            return open_journal(path, partial(self._job, inputs), resume=self.options.resume)
        if self.options.resume:
            raise TextprepError(
                "--resume needs files as the input and a file as --out. It cannot resume a job on a pipe, "
                "a table or a list."
            )
        return nullcontext()

    def _job(self, inputs: list[Path]) -> Job:
        spec = self.predictor.spec
        preprocessor = spec.preprocessor
        model: list[Any] = [
            spec.task,
            spec.columns,
            spec.sureness,
            spec.risk,
            preprocessor.tokenizer.fingerprint,
        ]
        model += [
            preprocessor.max_length,
            preprocessor.keep,
            preprocessor.text_steps,
            bool(self.predictor.preprocess),
        ]
        device = "cpu" if self.predictor.backend.on_cpu else "gpu"  # It decides the size of the parts.
        probe = [self.predictor.logits(preprocessor([pa.array([text])]))[0] for text in _PROBE_TEXTS]
        return Job(
            [[path.stat().st_size, checksum(path)] for path in inputs],
            self.options.model_dump(mode="json", exclude={"resume", "quiet"}) | {"device": device},
            hashlib.sha256(repr(model).encode()).hexdigest(),
            np.concatenate(probe).tolist(),
        )

    def checked_for_overlap(self, source: Input) -> Input:
        """Return the same input, which warns at its end of the rows that the model has learnt from."""
        # A user's own frame function takes the place of the model's preprocessor, so only texts are compared.
        preprocessor = None if self.predictor.preprocess else self.predictor.spec.preprocessor
        return checked_against(History.of(self.files), source, preprocessor, str(self.files))


def load(
    name: StrPath, schema: Any, settings: Mapping[str, Any], text_steps: Any, preprocess: Preprocess | None
) -> Model:
    options: DeviceSettings = load_settings(schema, **settings)
    files = ModelFiles.resolve(name)
    return Model(Predictor.load(files, options, text_steps=text_steps, preprocess=preprocess), files)


def open_model(
    model: "StrPath | Model",
    schema: Any,
    settings: Mapping[str, Any],
    text_steps: Any = None,
    preprocess: Preprocess | None = None,
) -> Configured:
    """Load a model unless it is loaded already, and apply one call's settings to it."""
    if not isinstance(model, Model):
        model = load(model, schema, settings, text_steps, preprocess)
    else:
        given = {"text_steps": text_steps, **settings}
        if fixed := [name for name in _SET_WHEN_LOADING if given.get(name) is not None]:
            raise TextprepError(f"This model is loaded already. Give {fixed[0]} to load_model.")
    rest = {name: value for name, value in settings.items() if name not in _SET_WHEN_LOADING}
    return _configure(model, schema, rest, preprocess)


def _configure(
    model: Model, schema: Any, settings: Mapping[str, Any], preprocess: Preprocess | None = None
) -> Configured:
    options = load_settings(schema, **settings)
    loaded = model._predictor
    task = loaded.spec.task.for_file(options.task, options.label_separator, options.decimal)
    new_names = getattr(options, "rename_labels", None) or {}
    spec = replace(loaded.spec, task=task).with_renamed_labels(new_names)
    if unused := [old for old, new in new_names.items() if not spec.task.knows(new)]:
        logger.warning(f"--rename-labels: {model._files} has no label {listed(unused)}. Check its spelling.")
    if threshold := getattr(options, "threshold", None):
        # What was found on held-out rows holds only at the model's own threshold.
        spec = replace(spec, task=spec.task.with_threshold(threshold), sureness=(), risk=None)
    predictor = replace(
        loaded,
        spec=spec,
        batch_size=options.eval_batch_size or loaded.batch_size,
        preprocess=preprocess or loaded.preprocess,
    )
    # With the task known, an empty list of labels is an answer too.
    return Configured(predictor, options.model_copy(update={"task": task.kind}), model._files)


_DEFAULTS = PredictSettings.model_construct()
