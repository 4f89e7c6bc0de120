"""Estimators for scikit-learn. Their parameters are `train`'s settings."""

# ruff: noqa: E402 (a missing extra is explained before scikit-learn is imported)

import inspect
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self, Unpack
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from textprep.base.conversion import as_table, is_table
from textprep.base.hub import ModelFiles
from textprep.commands.train import train
from textprep.config.documented import describe
from textprep.config.keywords import EstimatorKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import FitSettings, TrainSettings
from textprep.config.topics import DeviceSettings, RunSettings, TaskKind
from textprep.config.values import as_weights
from textprep.errors import TextprepError, import_extra, listed
from textprep.inference.predictor import Predictor
from textprep.runs.defaults import method_named
from textprep.steps.columns import as_strings
from textprep.tasks.cells import without_stray_separators

import_extra("sklearn", extra="sklearn", purpose="textprep.sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

__all__ = ["TextClassifier", "TextRegressor"]

_NOT_PARAMETERS = RunSettings.model_fields
_DEFAULTS: dict[str, Any] = {
    **{
        name: field.default for name, field in FitSettings.model_fields.items() if name not in _NOT_PARAMETERS
    },
    "dev_fraction": None,  # It then follows from the method.
    "quiet": True,
}
# The loaded models are kept apart, so that `predict` changes no estimator and a pickle holds only the files.
_PREDICTORS: WeakKeyDictionary[BaseEstimator, Predictor] = WeakKeyDictionary()


class _TextEstimator(BaseEstimator):
    def __init__(self, **settings: Unpack[EstimatorKeywords]) -> None:
        inspect.signature(_TextEstimator.__init__).bind(self, **settings)
        for name, value in {**_DEFAULTS, **settings}.items():
            setattr(self, name, value)

    # scikit-learn reads an estimator's parameters from this signature.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=x)
            for name, x in _DEFAULTS.items()
        ]
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Train a new model. If that fails, the estimator stays as it was."""
        fitted = clone(self)
        validate_data(fitted, X, y, skip_check_array=True)
        fitted.n_features_in_ = len(_text_columns(X))
        fitted._fit(X, y)
        _PREDICTORS.pop(self, None)
        stale = [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]
        for name in stale:
            delattr(self, name)
        for name in vars(fitted).keys() - _DEFAULTS.keys():
            setattr(self, name, getattr(fitted, name))
        return self

    def _fit(self, X: Any, y: Any) -> None:
        raise NotImplementedError

    def _train(self, X: Any, labels: pa.Array, task: TaskKind, **changes: Any) -> None:
        texts = dict(zip(("text", "pair"), _text_columns(X), strict=False))
        if len(labels) != len(texts["text"]):
            raise TextprepError(f"X has {len(texts['text']):,} rows, and y has {len(labels):,}.")
        columns = {f"{name}_column": name for name in [*texts, "label"]}
        settings: dict[str, Any] = {name: getattr(self, name) for name in _DEFAULTS} | columns | changes
        settings = {name: value for name, value in settings.items() if value is not None}
        settings["na_is_missing"] = False  # In Python, a missing text is None or NaN, and not a word.
        if method_named(self.method).has_encoder:  # No other method saves checkpoints.
            settings["save_steps"] = 0
        with tempfile.TemporaryDirectory(prefix="textprep-") as run:
            self.metrics_ = train(pa.table({**texts, "label": labels}), out=run, task=task, **settings)
            self.files_ = {path.name: path.read_bytes() for path in Path(run, "model").iterdir()}

    def _model(self) -> Predictor:
        check_is_fitted(self)
        if self not in _PREDICTORS:
            options = {name: getattr(self, name) for name in DeviceSettings.model_fields}
            if options["device"] not in ("auto", "cpu"):  # A pickle may have come from another machine.
                from textprep.model.devices import present_device

                options["device"] = present_device(options["device"])
            with tempfile.TemporaryDirectory(prefix="textprep-") as folder:
                for name, content in self.files_.items():
                    Path(folder, name).write_bytes(content)
                device = load_settings(DeviceSettings, **options)
                _PREDICTORS[self] = Predictor.load(
                    ModelFiles.resolve(folder), device, text_steps=self.text_steps
                )
        return _PREDICTORS[self]

    def _logits(self, X: Any) -> np.ndarray:
        """Return the logits of each row. Every row needs an answer, so a missing text counts as empty."""
        model = self._model()
        texts = _text_columns(X)
        if is_table(X):  # scikit-learn would take the length of a plain text for a number of columns.
            validate_data(self, X, skip_check_array=True, reset=False)
        if model.spec.columns and len(texts) != 1 + (model.spec.columns.pair is not None):
            raise TextprepError(f"X has {len(texts)} columns of text, which is not as it was in fit.")
        return model.logits(model.encode([column.fill_null("") for column in texts]))


class TextClassifier(ClassifierMixin, _TextEstimator):
    """A scikit-learn classifier that trains a model with `textprep.train`.

    `X` is a column of texts, or two columns for pairs. `y` holds a label or a list of labels for each row,
    or is a 0/1 matrix. After `fit`, `metrics_` holds the run's metrics.

    The labels may have any type, and `predict` returns them in that type. `fit` leaves out a row whose text
    is missing, and `predict` takes that text as empty. On a machine that lacks the estimator's `device`, it
    predicts on the CPU.
    """

    def _fit(self, X: Any, y: Any) -> None:
        self._binarizer = MultiLabelBinarizer().fit(y) if _holds_label_sets(y) else None
        y = y if self._binarizer is None else self._binarizer.transform(y)
        y = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
        check_classification_targets(y)
        self._indicator_type = y.dtype if y.ndim == 2 and (y.shape[1] > 1 or self._binarizer) else None
        if self._indicator_type is None:
            self.classes_, codes = np.unique(column_or_1d(y, warn=True), return_inverse=True)
        elif not np.isin(y, (0, 1)).all():
            raise TextprepError("A y with several columns must hold only 0 and 1.")
        else:
            self.classes_ = self._binarizer.classes_ if self._binarizer else np.arange(y.shape[1])
        # Numbered, since train would take "us" and "US" for one class.
        numbered = (f"{number}: {label}" for number, label in enumerate(self.classes_))
        names = np.array(list(map(without_stray_separators, numbered)), object)
        weights = as_weights(self.class_weights)
        if isinstance(weights, Mapping):
            classes = self.classes_.tolist()
            known = dict(zip(map(str, classes), names, strict=True)) | dict(zip(classes, names, strict=True))
            if unknown := [str(label) for label in weights if label not in known]:
                raise TextprepError(
                    f"class_weights names {listed(unknown)}, but y has {listed(list(map(str, classes)))}."
                )
            weights = {known[label]: weight for label, weight in weights.items()}
        if self._indicator_type is None:
            self._train(X, pa.array(names[codes]), "classification", class_weights=weights)
        else:
            self._train(
                X, pa.array([names[row != 0].tolist() for row in y]), "multi-label", class_weights=weights
            )

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class for each row, with the columns in the order of `classes_`.

        A class that no training row had gets 0.
        """
        logits, task = self._logits(X), self._model().spec.task
        probabilities = np.zeros((len(logits), len(self.classes_)))
        probabilities[:, [int(name.partition(":")[0]) for name in task.labels]] = task.probabilities(logits)
        if self._indicator_type is None:  # scikit-learn's metrics check the sum at double precision.
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def predict(self, X: Any) -> Any:
        probabilities = self.predict_proba(X)
        if self._indicator_type is None:
            return self.classes_[probabilities.argmax(axis=1)]
        task: Any = self._model().spec.task
        chosen = task.chosen(probabilities.astype(np.float32)).astype(self._indicator_type)
        return list(map(list, self._binarizer.inverse_transform(chosen))) if self._binarizer else chosen

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on these rows. With several labels, a row counts if all are right."""
        if not _holds_label_sets(y):
            return super().score(X, y, sample_weight)
        right = [set(ours) == set(theirs) for ours, theirs in zip(self.predict(X), y, strict=True)]
        return accuracy_score([True] * len(right), right, sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class TextRegressor(RegressorMixin, _TextEstimator):
    """A scikit-learn regressor that trains a model with `textprep.train`.

    `X` is a column of texts, or two columns for pairs. `y` holds a number for each row. After `fit`,
    `metrics_` holds the run's metrics.
    """

    def _fit(self, X: Any, y: Any) -> None:
        self._train(X, pa.array(column_or_1d(y, dtype=np.float64, warn=True)), "regression", decimal=".")

    def predict(self, X: Any) -> np.ndarray:
        return self._logits(X)[:, 0].astype(np.float64)


for _estimator in (TextClassifier, TextRegressor):
    _estimator.__doc__ = (
        f"{inspect.cleandoc(_estimator.__doc__ or '')}\n\n{describe(TrainSettings, _DEFAULTS)}"
    )


def _text_columns(X: Any) -> list[pa.Array]:
    if hasattr(X, "toarray"):
        raise TextprepError(
            "X is a sparse matrix, and must be texts. Leave out the vectorizer before this step."
        )
    if is_table(X):
        columns = as_table(X).columns
    elif not isinstance(X, str) and isinstance(next(iter(X), None), list | tuple | np.ndarray):
        columns = [list(column) for column in zip(*X, strict=True)]
    else:
        columns = [X]
    if len(columns) not in (1, 2):
        raise TextprepError(f"X has {len(columns)} columns. Give one of texts, or two for pairs.")
    return [as_strings(column, "X") for column in columns]


def _holds_label_sets(y: Any) -> bool:
    """Tell whether `y` holds rows of labels, such as ["late", "rude"], and not those of a 0/1 matrix."""
    is_column = isinstance(y, Iterable) and getattr(y, "ndim", 1) == 1 and not is_table(y)
    rows = (y.to_list() if hasattr(y, "to_list") else list(y)) if is_column else []
    if not rows or not all(isinstance(row, list | tuple | set | frozenset | np.ndarray) for row in rows):
        return False
    is_matrix = len(set(map(len, rows))) == 1 and all(value in (0, 1) for row in rows for value in row)
    return not is_matrix or isinstance(rows[0], set | frozenset)
