from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression

from tests import tiny
from textprep.data.splits import sample
from textprep.data.splits.folds import FOLDS, deal_folds
from textprep.data.splits.history import History
from textprep.runs.results.advice import ngrams_would_do
from textprep.tasks import Classification
from textprep.training import linear


def test_the_probe_is_scikit_learns_logistic_regression_and_never_sees_a_row_that_it_scores(monkeypatch):
    monkeypatch.setattr(linear, "_PENALTIES", [0.1])
    generator, task = np.random.default_rng(0), Classification(("a", "b", "c"))
    targets = generator.integers(3, size=90)
    features = (generator.normal(size=(90, 8)) + np.eye(3, 8)[targets] + 1).astype(np.float32)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    folds = deal_folds(task, pa.record_batch({"input_key": generator.permutation(90)}), targets)
    ours = task.probabilities(linear.cross_validate_probe(task, features, targets, folds)[1])
    folds = folds.numbers
    for fold in range(FOLDS):
        theirs = LogisticRegression(C=10, tol=1e-8).fit(features[folds != fold], targets[folds != fold])
        assert ours[folds == fold] == pytest.approx(theirs.predict_proba(features[folds == fold]), abs=5e-3)


def test_folds_keep_duplicates_together_and_spread_each_class():
    generator = np.random.default_rng(0)
    keys = generator.integers(300, size=500)
    folds = deal_folds(
        Classification(tuple("abcdefg")), pa.record_batch({"input_key": keys}), keys % 7
    ).numbers
    assert len(set(zip(keys, folds, strict=True))) == len(set(keys))
    for label in range(7):
        assert np.ptp([len(set(keys[(keys % 7 == label) & (folds == fold)])) for fold in range(5)]) <= 1


def test_the_sample_of_a_sorted_stream_is_bounded_and_fair(monkeypatch):
    monkeypatch.setattr(sample, "_MAX_TOKENS", 3000)
    task = Classification(tuple("0123456789"))
    sampler = sample.Sampler(task, None)
    for label in range(10):
        targets = np.full(1000, label)
        sampler.add(pa.record_batch({"input_ids": [[label] * 3] * 1000, "label": targets}), targets)
    drawn = sampler.sample(History())
    assert len(drawn) == 1000
    assert [row[0] for row in drawn.ids.to_pylist()] == drawn.targets.tolist()
    assert np.bincount(drawn.first(tokens=1500, rows_a_label=2).targets).min() > 30


def test_a_model_that_loses_is_told_what_to_try(train, reviews_csv, caplog):
    metrics = train(learning_rate=1e-8, num_epochs=2, test=reviews_csv, include_seen=True)
    for split in ("dev", "test"):
        scores = metrics["baselines"][split]
        assert scores["model"]["accuracy"] == metrics[split]["accuracy"]
        assert (scores["trivial"]["accuracy"], scores["ngrams"]["accuracy"]) == (0.5, 1)
    for words in (
        "loses to a baseline on n-grams",
        "underfitted",
        "--method auto",
    ):
        assert words in caplog.text


def test_a_good_model_with_enough_dev_rows_gets_no_warning(train, tmp_path, caplog):
    rows = dict(tiny.reviews(700))
    assert (
        train(tiny.write_csv(tmp_path / "rows.csv", rows.items()), dev_fraction=0.2, num_epochs=3)["dev"][
            "accuracy"
        ]
        == 1
    )
    assert not [record for record in caplog.records if record.name.startswith("textprep.runs.results")]


def test_a_run_with_nothing_to_score_still_has_baselines(train):
    assert train(dev_fraction=0, max_steps=1)["baselines"]["cross_validation"]["ngrams"]["accuracy"] > 0.9


def test_the_baselines_of_scores_are_in_their_units(train):
    texts, labels = zip(*tiny.reviews(120), strict=True)
    scores = [1000.5 + 100 * (label == "good") for label in labels]
    baselines = train(pa.table({"text": texts, "score": scores}), task="regression", max_steps=1)["baselines"]
    assert baselines["dev"]["trivial"]["rmse"] == pytest.approx(50, abs=2)
    assert baselines["dev"]["ngrams"]["rmse"] < 25


def test_a_run_says_that_ngrams_would_do_only_if_they_reach_its_interval(train, tmp_path, caplog):
    caplog.set_level("INFO", "textprep")
    train(num_epochs=1, quiet=False)
    assert "--method ngrams would do" in caplog.text
    assert "But 12 rows can show only a large gap" in caplog.text
    assert "--method ngrams would do" in (tmp_path / "run/report.html").read_text(encoding="utf-8")

    recipe = SimpleNamespace(method=SimpleNamespace(is_baseline=False), metric="accuracy")
    for ngrams, would_do in [(0.84, False), (0.86, True)]:
        scores = {"model": 0.9, "ngrams": ngrams, "trivial": 0.5}
        metrics = {
            "dev": {"rows": 500, "accuracy": 0.9, "intervals": {"accuracy": [0.85, 0.93]}},
            "baselines": {"dev": {name: {"accuracy": score} for name, score in scores.items()}},
        }
        assert bool(ngrams_would_do(metrics, recipe)) == would_do
