import pickle
import re
import tempfile
from contextlib import suppress
from unittest import SkipTest

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import estimator_checks_generator
from sklearn.utils.validation import check_is_fitted

import textprep as tp
from tests import tiny
from textprep.sklearn import TextClassifier, TextRegressor

TEXTS, LABELS = map(list, zip(*tiny.reviews(200), strict=True))
GOOD = np.array(LABELS) == "good"


@pytest.fixture
def settings(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    yield {"model": tiny_model, "learning_rate": 5e-3, "max_steps": 90, "device": "cpu"}
    assert not [path for path in tmp_path.iterdir() if not path.name.startswith("torchinductor")]


@pytest.mark.parametrize("classes", [("US", "us"), (7, -1), (True, False), (2.0, 10.0)])
def test_labels_come_back_in_the_callers_type(settings, classes):
    y = np.where(GOOD, *classes)
    model = TextClassifier(class_weights={classes[0]: 1.1}, **settings).fit(pd.Series(TEXTS), y)
    assert model.predict(TEXTS).dtype == y.dtype and model.score(TEXTS, y) > 0.9
    assert (model.classes_[model.predict_proba(TEXTS).argmax(1)] == model.predict(TEXTS)).all()
    assert np.isfinite(model.predict_proba([None, ""])).all()


@pytest.mark.slow
def test_pipeline_grid_search_and_pickling(settings):
    pipeline = make_pipeline(
        FunctionTransformer(np.char.upper), TextClassifier(text_steps=[tp.lower], **settings)
    )
    with pytest.raises(NotFittedError):
        pipeline[-1].predict(TEXTS)
    grid = GridSearchCV(
        pipeline, {"textclassifier__learning_rate": [1e-9, 5e-3]}, cv=2, scoring="neg_log_loss"
    )
    grid.fit(np.array(TEXTS), LABELS)
    assert grid.best_params_ == {"textclassifier__learning_rate": 5e-3} and grid.best_score_ > -0.5
    expected = grid.predict_proba(np.array(TEXTS))
    assert np.array_equal(pickle.loads(pickle.dumps(grid)).predict_proba(np.array(TEXTS)), expected)
    assert clone(pipeline[-1]).get_params() == pipeline[-1].get_params()
    with pytest.raises(TypeError, match="lr"):
        TextClassifier(lr=1)


@pytest.mark.parametrize("form", ["matrix", "sparse", "lists"])
def test_several_labels(settings, form):
    matrix = np.stack([GOOD, np.zeros(200), ~GOOD], axis=1).astype(np.int8)
    lists = [["kind", "warm"] if good else [] for good in GOOD]
    y = {"matrix": matrix, "sparse": scipy.sparse.csr_matrix(matrix), "lists": lists}[form]
    model = TextClassifier(**settings).fit(TEXTS, y)
    assert model.score(TEXTS, y) > 0.9
    answers = model.predict(["a lovely film", "a dull film"])
    assert (
        answers == [["kind", "warm"], []] if form == "lists" else answers.tolist() == [[1, 0, 0], [0, 0, 1]]
    )


def test_regression_on_pairs(settings):
    pairs = pd.DataFrame({"first": "the film", "second": TEXTS})
    assert cross_val_score(TextRegressor(**settings), pairs, np.where(GOOD, 2010, 2000), cv=2).min() > 0.5
    with pytest.raises(tp.TextprepError, match="X has 200 rows, and y has 2"):
        TextRegressor(**settings).fit(TEXTS, [1, 2])


def test_a_failed_fit_changes_nothing(settings):
    model = TextClassifier(**settings | {"max_steps": 1})
    with pytest.raises(tp.TextprepError):
        model.fit(TEXTS, ["one"] * 200)
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    expected = model.fit(TEXTS, LABELS).predict(TEXTS)
    with pytest.raises(tp.TextprepError):
        model.fit(TEXTS, ["x", "y"])
    assert model.classes_.tolist() == ["bad", "good"]
    assert np.array_equal(model.predict(TEXTS), expected)


def test_a_pairs_columns_must_come_in_the_order_of_fit(settings):
    pairs = pd.DataFrame({"first": "the film", "second": TEXTS})
    model = TextClassifier(**settings | {"max_steps": 1}).fit(pairs, LABELS)
    assert (model.feature_names_in_.tolist(), model.n_features_in_) == (["first", "second"], 2)
    with pytest.raises(ValueError, match="same order as they were in fit"):
        model.predict(pairs[["second", "first"]])
    assert not hasattr(model.fit(TEXTS, LABELS), "feature_names_in_")


def test_class_weights_may_be_a_string(settings):
    model = TextClassifier(class_weights="1=3", **settings | {"max_steps": 1}).fit(TEXTS, GOOD.astype(int))
    assert model.metrics_["identity"]["settings"]["class_weights"] == {"1: 1": 3}
    with pytest.raises(tp.TextprepError, match="names 'fine', but y has 'bad', 'good'"):
        model.set_params(class_weights="fine=3").fit(TEXTS, LABELS)


class OnNumbers:
    """scikit-learn's checks give a matrix of numbers as X, so each of its rows is written out as a text."""

    def fit(self, X, y):
        return super().fit(self._as_texts(X), y)

    def _logits(self, X):
        return super()._logits(self._as_texts(X))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = False
        return tags

    @staticmethod
    def _as_texts(X):
        return X if scipy.sparse.issparse(X) else [np.array2string(row) for row in np.asarray(X)]


class NumberClassifier(OnNumbers, TextClassifier):
    pass


class NumberRegressor(OnNumbers, TextRegressor):
    pass


# These check X's numbers or its number of features, or expect a model to learn from numbers.
NOT_FOR_TEXT = re.compile(r"n_features_in|nan_inf|empty_data|fit1d|predict1d|complex|dtype_object|_train$")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [NumberClassifier, NumberRegressor])
@pytest.mark.slow
def test_scikit_learns_own_checks(kind, tiny_model):
    passed = 0
    for estimator, check in estimator_checks_generator(kind(model=str(tiny_model), max_steps=1)):
        if not NOT_FOR_TEXT.search(check.func.__name__):
            with suppress(SkipTest):
                check(estimator)
                passed += 1
    assert passed > 25


def test_texts_and_labels_are_taken_as_they_are():
    texts, labels = ["NULL", "NULL", "a film", "a plot"] * 3, ["odd;", "odd;", "NA", "NA"] * 3
    model = TextClassifier(method="ngrams", class_weights={"odd;": 2}, dev_fraction=0).fit(texts, labels)
    assert model.predict(texts).tolist() == labels
