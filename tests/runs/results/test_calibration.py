import json
import random
import shutil

import numpy as np
import pyarrow as pa
import pytest
import transformers
from scipy.special import logit
from sklearn.metrics import average_precision_score, f1_score

import textprep as tp
from tests import tiny
from textprep.runs.results.calibration import fit_temperature
from textprep.tasks import Classification, MultiLabel


def noisy_reviews(rows, seed):
    """A fifth of the labels are wrong, so the right probability is 0.8."""
    generator, (texts, labels) = random.Random(seed), zip(*tiny.reviews(rows, seed), strict=True)
    other = {"good": "bad", "bad": "good"}
    return pa.table({"text": texts, "label": [other[x] if generator.random() < 0.2 else x for x in labels]})


def tagged(rows, seed):
    generator = random.Random(seed)
    tags = [[tag for tag in tiny.GOOD if generator.random() < 0.1] for _ in range(rows)]
    texts = [tiny.sentence(generator, *([tag] for tag in row)) for row in tags]
    return pa.table({"text": texts, "tags": [row or ["plain"] for row in tags]})


def train_overconfident(tiny_model, out):
    """Its training labels are all right, unlike those of dev."""
    texts, labels = zip(*tiny.reviews(300), strict=True)
    settings = {
        "model": tiny_model,
        "learning_rate": 5e-3,
        "num_epochs": 5,
        "eval_steps": 1000,
        "include_seen": True,  # Short texts recur by chance, in the dev rows as in the rows to predict.
        "device": "cpu",
    }
    return tp.train(
        pa.table({"text": texts, "label": labels}), dev=noisy_reviews(600, 1), out=out, **settings
    )


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    train_overconfident(tiny_model, out := tmp_path_factory.mktemp("calibrated"))
    return out


@pytest.mark.parametrize("kind", [Classification, MultiLabel])
@pytest.mark.parametrize("temperature", [0.4, 3.0])
def test_the_true_temperature_is_found(kind, temperature):
    generator, task = np.random.default_rng(0), kind(tuple("abcd"))
    logits = 2 * generator.normal(size=(5000, 4))
    drawn = (
        (logits + generator.gumbel(size=logits.shape)).argmax(1),
        logits > generator.logistic(size=logits.shape),
    )
    found = fit_temperature(task, logits * temperature, drawn[kind is MultiLabel])
    assert found == pytest.approx(temperature, rel=0.05)


def test_dev_rows_that_are_all_right_leave_some_doubt():
    task, targets = Classification(("a", "b")), np.arange(200) % 2
    logits = np.eye(2)[targets]
    assert 0.99 < task.probabilities(logits / fit_temperature(task, logits, targets)).max() < 0.999


def test_the_temperature_is_in_the_weights(run):
    fresh = noisy_reviews(1000, 2)
    assert tiny.log_of(run, "evaluation")[-1]["calibration_error"] > 0.15
    assert tp.evaluate(run, fresh)["calibration_error"] < 0.05
    texts = fresh["text"].to_pylist()[:5]
    theirs = [row["score"] for row in transformers.pipeline("text-classification", str(run / "model"))(texts)]
    assert tp.load_model(run).probabilities(texts).max(axis=1) == pytest.approx(theirs, abs=1e-5)


def test_dev_scores_are_the_saved_models_even_if_few_logits_were_kept(run, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("textprep.tasks.base._MAX_LOGITS", 600)
    train_overconfident(tiny_model, tmp_path)
    for folder in (run, tmp_path):
        stored = json.loads((folder / "metrics.json").read_text(encoding="utf-8"))["dev"]["loss"]
        assert stored == pytest.approx(
            tp.evaluate(folder, noisy_reviews(600, 1), include_seen=True)["loss"], abs=1e-5
        )


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_about_the_share_asked_for_is_unsure(run, share):
    texts = [*noisy_reviews(1000, 3)["text"].to_pylist(), ""]
    answers, plain = tp.predict(run, texts, abstain=share), tp.predict(run, texts)
    assert answers.drop_columns(["confidence", "unsure"]).equals(plain)
    *unsure, blank = answers["unsure"].to_pylist()
    confidence = answers["confidence"].to_numpy()[:-1]
    assert np.mean(unsure) == pytest.approx(
        share, abs=3 * (share * (1 - share) * (1 / 600 + 1 / 1000)) ** 0.5
    )
    assert confidence[unsure].max() < confidence[~np.array(unsure)].min()
    assert blank is None


def test_a_model_that_cannot_abstain_says_how_to_get_one(finished_run):
    with pytest.raises(tp.TextprepError, match="100 or more dev rows"):
        tp.predict(finished_run, ["a film"], abstain=0.05)


def test_a_threshold_is_refused_for_one_class_a_row(run, train):
    with pytest.raises(tp.TextprepError, match="for multi-label"):
        tp.predict(run, ["a film"], threshold=0.3)
    with pytest.raises(tp.TextprepError, match="for multi-label"):
        train(threshold=0.3)


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_and_the_best_threshold_are_scikit_learns(seed):
    generator, task = np.random.default_rng(seed), MultiLabel(tuple("abcdef"))
    logits = (generator.normal(size=(200, 6)) - 2).round(seed % 2 * 5).astype(np.float32)
    truth = logits > generator.logistic(size=logits.shape)
    tuned, outcomes = task.tuned(task.outcomes(logits, truth))
    scores, probabilities = tuned.score(outcomes), task.probabilities(logits)
    assert scores["average_precision"] == pytest.approx(
        average_precision_score(truth, probabilities, average="micro")
    )
    assert scores["micro_f1"] == pytest.approx(
        max(f1_score(truth.ravel(), probabilities.ravel() > cut / 100) for cut in range(5, 55)), abs=1e-9
    )


def test_a_short_multi_label_run_predicts_labels_by_its_saved_threshold(train, tmp_path):
    dev, starts = tagged(150, 1), []

    def watch(event):
        if event.kind == "start":
            starts.extend(event.model.output_layer.bias.sigmoid().tolist())

    metrics = train(tagged(400, 0), dev=dev, max_steps=3, learning_rate=1e-4, callbacks=[watch])
    assert sorted(starts) == pytest.approx([0.1] * 5 + [0.59], abs=0.05)
    threshold, model = metrics["best"]["threshold"], tp.load_model(tmp_path / "run")
    assert tp.evaluate(model, dev)["micro_f1"] == metrics["dev"]["micro_f1"] > 0.4
    for given, used in [(None, threshold), (0.05, 0.05)]:
        chosen = [np.array(model.labels)[row > used].tolist() for row in model.probabilities(dev)]
        assert model.predict(dev, threshold=given)["prediction"].to_pylist() == chosen
    margins = np.abs(logit(model.probabilities(dev)) - logit(threshold)).min(axis=1)
    unsure = model.predict(dev, abstain=0.2)["unsure"].to_numpy()
    assert margins[unsure].max() < margins[~unsure].min() + 1e-5
    assert tp.evaluate(model, dev, threshold=0.99)["micro_f1"] == 0


def test_a_given_threshold_is_saved_and_a_record_that_lost_it_is_refused(train, tmp_path):
    assert train(tagged(100, 0), max_steps=1, threshold=0.02)["best"]["threshold"] == 0.02
    assert len(tp.predict(tmp_path / "run", ["a film"])["prediction"][0]) == 6
    path = shutil.copytree(tmp_path / "run/model", tmp_path / "copy") / "textprep.json"
    path.write_text(path.read_text(encoding="utf-8").replace("threshold", "treshold"))
    with pytest.raises(tp.TextprepError, match="lost its threshold"):
        tp.load_model(path.parent)
