import json

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st
from scipy import stats
from sklearn import metrics as reference

from textprep.errors import TextprepError
from textprep.tasks.metrics import (
    classification_metrics,
    multi_label_metrics,
    regression_metrics,
)

# The references warn about the degenerate input that is given here on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

LABELS = ["ham", "spam", "eggs", "toast"]
quick = settings(max_examples=25, deadline=None)


def pairs_of(values):
    return st.lists(st.tuples(values, values), min_size=2, max_size=30)


def assert_plain_json(scores):
    assert repr(json.loads(json.dumps(scores, allow_nan=False))) == repr(scores)


def assert_per_class(scores, truth, predicted):
    expected = reference.precision_recall_fscore_support(truth, predicted, labels=range(4), zero_division=0)
    assert list(scores["per_class"]) == LABELS
    for name, column in zip(["precision", "recall", "f1", "rows"], expected, strict=True):
        assert [scores["per_class"][label][name] for label in LABELS] == pytest.approx(column)


@quick
@given(pairs_of(st.integers(0, 3)))
@example([(0, 1), (1, 1), (2, 1)]).via("one class predicted")
@example([(1, 0), (1, 1), (1, 3)]).via("one class true")
@example([(2, 2)]).via("one row")
@example([(0, 1), (1, 0)]).via("all wrong")
def test_classification_matches_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    scores = classification_metrics(truth, predicted, LABELS)

    assert scores["accuracy"] == pytest.approx(reference.accuracy_score(truth, predicted))
    assert scores["macro_f1"] == pytest.approx(reference.f1_score(truth, predicted, average="macro"))
    assert scores["matthews"] == pytest.approx(reference.matthews_corrcoef(truth, predicted))
    assert_per_class(scores, truth, predicted)
    assert_plain_json(scores)


def test_many_rows_in_a_narrow_type_do_not_overflow():
    random = np.random.default_rng(0)
    truth = random.integers(0, 77, 100_000, dtype=np.int8)
    predicted = np.where(random.random(len(truth)) < 0.8, truth, truth[::-1])
    scores = classification_metrics(truth, predicted, [str(index) for index in range(77)])
    assert scores["matthews"] == pytest.approx(reference.matthews_corrcoef(truth, predicted))
    assert scores["accuracy"] == pytest.approx((truth == predicted).mean())


@quick
@given(pairs_of(st.tuples(*[st.booleans()] * 4)))
@example([([0, 0, 0, 0], [0, 0, 0, 0])] * 2).via("no label anywhere")
@example([([1, 0, 0, 0], [1, 0, 0, 0]), ([1, 1, 0, 0], [0, 0, 1, 0])]).via("an absent label")
def test_multi_label_matches_scikit_learn(pairs):
    truth, predicted = np.array(pairs, dtype=bool).swapaxes(0, 1)
    scores = multi_label_metrics(truth, predicted, LABELS)

    assert scores["accuracy"] == pytest.approx(reference.accuracy_score(truth, predicted))
    for average in ("macro", "micro"):
        assert scores[f"{average}_f1"] == pytest.approx(reference.f1_score(truth, predicted, average=average))
    assert_per_class(scores, truth, predicted)
    assert_plain_json(scores)


@quick
@given(pairs_of(st.integers(0, 3) | st.integers(-5000, 5000).map(lambda number: number / 1000)))
@example([(1, 0.1), (2, 0.1), (3, 0.1)]).via("constant predictions")
@example([(0.1, 1), (0.1, 2), (0.1, 3)]).via("constant truth")
@example([(1, 2), (1, 2), (2, 2), (3, 1)]).via("ties")
def test_regression_matches_scipy(pairs):
    truth, predicted = np.array(pairs, dtype=float).T
    scores = regression_metrics(truth, predicted)

    assert scores == pytest.approx(
        {
            "pearson": np.nan_to_num(stats.pearsonr(truth, predicted).statistic),
            "spearman": np.nan_to_num(stats.spearmanr(truth, predicted).statistic),
            "rmse": reference.root_mean_squared_error(truth, predicted),
        },
        abs=1e-9,
    )
    assert_plain_json(scores)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_regression_holds_at_extreme_scales(scale):
    truth, predicted = np.array([1.0, 2, 4]), np.array([2.0, 1, 7])
    plain, scaled = regression_metrics(truth, predicted), regression_metrics(truth * scale, predicted * scale)
    assert scaled == pytest.approx(plain | {"rmse": plain["rmse"] * scale}, rel=1e-9, abs=0)


def test_one_row_has_no_correlation():
    assert regression_metrics([1], [3]) == {"pearson": 0.0, "spearman": 0.0, "rmse": 2.0}


def test_predictions_that_are_not_finite_are_refused():
    with pytest.raises(TextprepError, match="lower learning rate"):
        regression_metrics([1, 2], [1, np.nan])
