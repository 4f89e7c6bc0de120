import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import textprep as tp
from benchmarks.labelled_data import draw, read
from tests import tiny
from textprep.sklearn import TextClassifier, TextRegressor

WORDS = [
    "apple",
    "river",
    "stone",
    "cloud",
    "horse",
    "piano",
    "tiger",
    "lemon",
    "ocean",
    "chair",
    "glass",
    "wheat",
]


def table(rows, names=("text", "label")):
    return pa.table(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))


@pytest.fixture
def fit(tmp_path):
    def train(data, **settings):
        return tp.train(data, **{"out": tmp_path / "run", "method": "ngrams", "quiet": True} | settings)

    return train


def test_a_run_is_like_any_other(fit, tmp_path):
    test = table(tiny.reviews(200, seed=1))
    metrics = fit(table(tiny.reviews(400)), dev=test, test=test, title="N-grams")
    run = tmp_path / "run"
    assert metrics["test"]["accuracy"] == 1
    assert tp.evaluate(run, test)["loss"] == pytest.approx(metrics["dev"]["loss"], rel=1e-4)
    assert metrics["baselines"]["dev"].keys() == {"train_rows", "model", "trivial", "ngrams"}
    assert json.loads((run / "model/textprep.json").read_text(encoding="utf-8"))["version"] == 5
    assert {path.suffix for path in (run / "model").iterdir()} == {".json", ".md", ".safetensors"}
    assert "n-gram model" in (run / "report.html").read_text(encoding="utf-8")
    assert "pipeline(" not in (run / "model/README.md").read_text(encoding="utf-8")

    model = pickle.loads(pickle.dumps(tp.load_model(run)))
    answers = model.predict(["a great wonderful film", "qqq zzz", ""], abstain=0.05)
    assert answers["unsure"].to_pylist() == [False, True, None]
    assert tp.compare(run, model, on=test)["models"][1]["differing_rows"]["count"] == 0


def test_neither_training_nor_prediction_imports_torch(reviews_csv, tmp_path):
    program = """
import sys, textprep as tp
from textprep.sklearn import TextClassifier
tp.train(sys.argv[1], out="run", method="ngrams", test=sys.argv[1])
tp.train(sys.argv[1], out="again", model="run/model")
tp.distill("run", sys.argv[1], out="student", method="ngrams")
tp.compare("run", "student", on=sys.argv[1])
tp.evaluate("run", sys.argv[1], report="report.html")
print(tp.predict("again", ["a great film"])["prediction"][0])
assert "torch" not in sys.modules
"""
    done = subprocess.run(
        [sys.executable, "-c", program, reviews_csv],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.stdout.strip(), done.returncode) == ("good", 0), done.stderr


def test_several_labels(fit):
    generator = random.Random(0)
    chosen = [generator.sample(WORDS, 4) for _ in range(600)]
    rows = [(" ".join(words), [word for word in words if word in WORDS[:4]] or ["other"]) for words in chosen]
    assert fit(table(rows))["dev"]["micro_f1"] > 0.95


def test_numbers_far_beyond_fp16_keep_their_scale(fit, tmp_path):
    rows = [(text, 1e7 + 1e6 * (label == "good") + 0.5) for text, label in tiny.reviews(400)]
    assert fit(table(rows), task="regression")["dev"]["rmse"] < 2e5
    assert tp.evaluate(tmp_path / "run", table(rows), include_seen=True)["rmse"] < 2e5


@pytest.mark.parametrize("question", ["Are the texts alike?", "Which text has the tiger?"])
def test_pairs(question, fit):
    generator = random.Random(0)
    rows = []
    for number in range(600):
        words = generator.sample([word for word in WORDS if word != "tiger"], 6)
        if question == "Are the texts alike?":
            pair = words[:3], (words[2::-1] if number % 2 else words[3:])
        else:
            pair = ([*words[:2], "tiger"], words[3:])[:: 1 if number % 2 else -1]
        rows.append((*map(" ".join, pair), "yes" if number % 2 else "no"))
    assert fit(table(rows, ("sentence1", "sentence2", "label")))["dev"]["accuracy"] > 0.95


def test_a_long_text_is_read_whole_unless_max_length_cuts_it(fit, tmp_path):
    generator = random.Random(0)
    rows = [
        (" ".join([*generator.choices(WORDS, k=700), end]), end) for end in ["wonderful", "terrible"] * 100
    ]
    assert fit(table(rows), dev_fraction=0.3)["dev"]["accuracy"] > 0.95
    assert (
        tp.predict(tmp_path / "run", ["river " * 50_000 + "terrible"])["prediction"][0].as_py() == "terrible"
    )
    tp.prepare(table(rows), tmp_path / "cut.parquet", max_length=16)
    assert fit(tmp_path / "cut.parquet", dev_fraction=0.3, overwrite=True)["dev"]["accuracy"] > 0.95
    assert fit(table(rows), dev_fraction=0.3, max_length=500, overwrite=True)["dev"]["accuracy"] < 0.75


def test_a_word_that_never_occurred_shares_the_weights_of_its_spelling(fit, tmp_path):
    fit(
        table([(f"{word} {end}", end) for word in WORDS for end in ("delivered", "cancelled")]),
        dev_fraction=0,
    )
    answers = tp.predict(tmp_path / "run", ["delivering", "cancellation"])
    assert answers["prediction"].to_pylist() == ["delivered", "cancelled"]


@pytest.mark.slow
def test_other_languages_get_a_multilingual_tokenizer(fit, tmp_path):
    generator = random.Random(0)
    fillers = ["วันนี้", "อาหาร", "โรงแรม", "ห้อง", "พนักงาน", "ราคา"]
    rows = [("".join([*generator.sample(fillers, 4), word]), word) for word in ["ดีมาก", "แย่"] * 100]
    assert fit(table(rows))["dev"]["accuracy"] == 1
    assert "multilingual" in json.loads((tmp_path / "run/settings.json").read_text(encoding="utf-8"))["model"]


def test_text_steps_are_saved_and_class_weights_count(fit, tmp_path):
    rows = [(f"{word} river", label) for word in WORDS for label in ("usual", "usual", "usual", "rare")]
    step = {"step": "replace", "old": "XX", "new": "river"}
    fit(table(rows), dev_fraction=0, class_weights="rare=30", text_steps=[step])
    model = tp.load_model(tmp_path / "run")
    assert model.predict(["apple river"])["prediction"].to_pylist() == ["rare"]
    assert np.ptp(model.probabilities(["apple river", "apple XX"]), axis=0).max() == 0


@pytest.mark.parametrize(
    "setting",
    [{"learning_rate": 0.1}, {"freeze_layers": 2}, {"batch_size": 8}, {"precision": "bf16"}, {"patience": 2}],
)
def test_a_setting_that_does_not_apply_is_refused_by_name(setting, fit, reviews_csv, tmp_path):
    [name] = setting
    with pytest.raises(tp.TextprepError, match=f"--method ngrams has no use for --{name.replace('_', '-')}"):
        fit(reviews_csv, **setting)
    assert not (tmp_path / "run").exists()


def test_a_run_repeats_exactly_and_resumes_by_starting_afresh(fit, reviews_csv, tmp_path):
    stopped = fit(reviews_csv, callbacks=[lambda event: event.step == 3 and event.stop()])
    assert (stopped["train"]["stopped"], stopped["train"]["steps"]) == ("callback", 3)
    assert tp.train(out=tmp_path / "run", resume=True)["train"]["stopped"] == "completed"
    tp.train(config=tmp_path / "run/settings.json", out=tmp_path / "again")
    first, second = ((tmp_path / name / "model/model.safetensors").read_bytes() for name in ("run", "again"))
    assert first == second


def test_callbacks_get_the_same_events_and_values_as_from_an_encoder(fit, train, reviews_csv):
    def values_by_kind(command, **settings):
        events = []
        command(reviews_csv, callbacks=[events.append], **settings)
        assert all(event.model is not None for event in events)
        return {event.kind: set(event.values) for event in events if event.kind != "end"}

    assert values_by_kind(fit) == values_by_kind(train, out="encoder", max_steps=2)


def test_a_resumed_run_that_starts_afresh_holds_out_its_share_of_the_new_rows(fit, tmp_path):
    path = tiny.write_csv(tmp_path / "rows.csv", tiny.reviews(120))
    fit(path, callbacks=[tiny.stop_at(1)])
    tiny.write_csv(path, tiny.reviews(240))
    assert fit(path, resume=True)["dev"] == fit(path, overwrite=True)["dev"]


def test_what_needs_an_encoder_says_so(fit, reviews_csv, tmp_path):
    fit(reviews_csv)
    run = tmp_path / "run"
    graph = tp.pipes.FrameSource({"input_ids": [[0, 2]], "label": [0]}).batch_frames(1).to_tensors(1)
    for call in (
        lambda: tp.export(run, tmp_path / "export"),
        lambda: tp.load_encoder(run),
        lambda: tp.train(reviews_csv, model=run, method="fine-tune", out=tmp_path / "other"),
        lambda: tp.fit(graph, labels=["bad", "good"], model=run, out=tmp_path / "fitted"),
    ):
        with pytest.raises(tp.TextprepError, match="is an n-gram model"):
            call()
    with pytest.raises(tp.TextprepError, match="cannot be 'ngrams'"):
        tp.search(reviews_csv, out=tmp_path / "search", method="ngrams")
    weights = run / "model/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-10])
    with pytest.raises(tp.TextprepError, match="is damaged"):
        tp.load_model(run)


def test_a_transformer_teaches_it_on_texts_without_labels(train, tmp_path):
    train(tiny.write_csv(tmp_path / "rows.csv", tiny.reviews(600)), num_epochs=4)
    texts = {"text": [text for text, _ in tiny.reviews(400, seed=2)]}
    metrics = tp.distill(tmp_path / "run", texts, out=tmp_path / "student", method="ngrams")
    assert metrics["distillation"]["agreement"]["accuracy"] > 0.9
    assert tp.evaluate(tmp_path / "student", table(tiny.reviews(100, seed=3)))["accuracy"] > 0.9


def test_the_estimators_take_it():
    texts, labels = map(list, zip(*tiny.reviews(120), strict=True))
    classifier = pickle.loads(pickle.dumps(TextClassifier(method="ngrams").fit(texts, labels)))
    assert classifier.score(texts, labels) == 1
    numbers = [10.0 * (label == "good") for label in labels]
    assert TextRegressor(method="ngrams").fit(texts, numbers).score(texts, numbers) > 0.8


@pytest.mark.skipif("TEXTPREP_DATA" not in os.environ, reason="TEXTPREP_DATA does not name the real data")
def test_it_beats_scikit_learns_pipeline_on_banking77(fit):
    data = Path(os.environ["TEXTPREP_DATA"])
    rows = draw(read(data, "banking77", "train"), 0, per_class=20)
    others = draw(read(data, "banking77", "train"), 1, rows=1500)
    others = others.filter(~np.isin(others["text"].to_pylist(), rows["text"].to_pylist()))
    theirs = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LinearSVC())
    theirs.fit(rows["text"].to_pylist(), rows["label"].to_pylist())
    their_accuracy = theirs.score(others["text"].to_pylist(), others["label"].to_pylist())
    assert fit(rows, dev=others)["dev"]["accuracy"] > their_accuracy > 0.7
