"""`--weight-column` in every method."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression

import textprep as tp
from tests import tiny
from textprep.tasks import Classification
from textprep.training.linear import fit_probe

TEXTS = ["lovely great warm", "dull awful cold"]
METHODS = {
    "ngrams": {"learning_rate": None},
    "few-shot": {"max_steps": 1, "learning_rate": 1e-6},  # Its frozen head alone must follow the weights.
    "fine-tune": {"num_epochs": 4},
}


def disputed(first, second):
    """Give each text twice, with opposite labels. Only the weights can say which is right."""
    rows = list(zip(TEXTS, ["good", "bad"], strict=True)) * 20
    other = {"good": "bad", "bad": "good"}
    return pa.table(
        {
            "text": [text for text, _ in rows] * 2,
            "label": [label for _, label in rows] + [other[label] for _, label in rows],
            "trust": [first] * 40 + [second] * 40,
        }
    )


@pytest.mark.parametrize("method", METHODS)
def test_the_heavier_rows_win_and_only_ratios_matter(train, tmp_path, method):
    settings = {"method": method, "weight_column": "trust", "dev_fraction": 0, **METHODS[method]}
    settings["dev"] = {"text": ["a superb cast and plot", "a weak cast and plot"], "label": ["good", "bad"]}
    for name, weights in {"first": (16, 1), "scaled": (1, 1 / 16), "second": (1, 16)}.items():
        train(disputed(*weights), name, **settings)
    answers = [tp.predict(tmp_path / name, TEXTS)["prediction"].to_pylist() for name in ("first", "second")]
    assert answers == [["good", "bad"], ["bad", "good"]]
    assert tiny.weights_of(tmp_path / "first") == tiny.weights_of(tmp_path / "scaled")
    with pytest.raises(tp.TextprepError, match="train data has changed"):
        train(disputed(8, 1), "first", resume=True, **settings)


def test_a_weighted_head_is_scikit_learns():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(90, 6)).astype(np.float32)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    targets, weights = generator.integers(3, size=90), generator.exponential(size=90)
    weight, _ = fit_probe(Classification(("a", "b", "c")), features, targets, 0.1, weights=weights)
    theirs = LogisticRegression(C=10, tol=1e-8).fit(features, targets, weights / weights.mean())
    np.testing.assert_allclose(weight, theirs.coef_, atol=0.01)
