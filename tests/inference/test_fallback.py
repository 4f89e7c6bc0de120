"""`predict --fallback`: who answers which row, and that no answer is paid for twice."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import textprep as tp
from tests import noisy
from tests.command_line import run_command
from textprep.inference import journal

NEW = noisy.rows(1200, seed=2)
TEXTS = NEW["text"].to_pylist()
TRUTH = dict(zip(TEXTS, NEW["label"].to_pylist(), strict=True))


class Oracle:
    """A stand-in for a costly classifier. It knows the truth, and breaks at one of its calls."""

    def __init__(self, breaks_at=None, how=RuntimeError("Too many requests")):  # noqa: B008
        self.batches, self.breaks_at, self.how = [], breaks_at, how

    def __call__(self, texts):
        if len(self.batches) == self.breaks_at:
            self.breaks_at = None
            if isinstance(self.how, BaseException):
                raise self.how
            return self.how
        self.batches.append(texts)
        return [TRUTH[text].upper() for text in texts]

    @property
    def texts(self):
        return [text for batch in self.batches for text in batch]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fallback")
    tp.train(noisy.rows(600, seed=0), out=folder / "run", method="ngrams", dev_fraction=0)
    tp.train(noisy.rows(300, seed=5), out=folder / "other", method="ngrams", dev_fraction=0)
    tp.calibrate(folder / "run", noisy.rows(800, seed=1), folder / "calibrated")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return tp.load_model(folder / "calibrated")


@pytest.fixture
def job(model, tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_MIN_ROWS", 1)
    monkeypatch.setattr("textprep.tasks.base._MAX_LOGITS", 900)  # Parts of 300 rows.
    pyarrow.csv.write_csv(pa.concat_tables([NEW, NEW]), tmp_path / "new.csv")

    def run(fallback, data=tmp_path / "new.csv", **settings):
        tp.predict(model, data, tmp_path / "out.csv", fallback=fallback, **{"max_error": 0.02} | settings)
        return pyarrow.csv.read_csv(tmp_path / "out.csv")

    return run


def test_a_function_gets_batches_of_the_unsure_texts_and_each_text_once(model, job):
    oracle, alone = Oracle(), model.predict(TEXTS * 2, max_error=0.02).to_pandas()
    routed = job(oracle).to_pandas()
    assert sorted(oracle.texts) == sorted(set(alone.text[alone.unsure]))
    assert 1 < len(oracle.batches) < len(oracle.texts) / 20
    assert max(map(len, oracle.batches)) == 64
    assert list(routed.answered_by) == ["fallback" if unsure else "model" for unsure in alone.unsure]
    assert list(routed.prediction) == list(alone.prediction.mask(alone.unsure, alone.text.map(TRUTH)))


def test_a_loaded_model_asks_nothing_about_sure_or_blank_rows(model):
    oracle = Oracle(breaks_at=0)
    answers = model.predict(["the old hammer drill", " "], max_error=0.02, fallback=oracle)
    assert answers["answered_by"].to_pylist() == ["model", None]
    assert model.predict([], max_error=0.02, fallback=oracle).column_names == answers.column_names


@pytest.mark.parametrize(
    ("how", "message"),
    [
        (RuntimeError("Too many requests"), "failed with RuntimeError: Too many requests"),
        (["tool"], r"gave 1 labels for \d+ texts"),
        ("tool", "must return a list of labels"),
        (KeyboardInterrupt(), "Stopped"),
    ],
)
def test_after_a_failure_no_answer_is_asked_for_again(job, tmp_path, how, message):
    oracle = Oracle(breaks_at=3, how=how)
    with pytest.raises((tp.TextprepError, KeyboardInterrupt), match=f"{message}.* kept. With --resume"):
        job(oracle)
    assert not (tmp_path / "out.csv").exists()
    assert (tmp_path / ".out.csv.textprep-resume").exists()
    with pytest.raises(tp.TextprepError, match="Add --resume to use them"):
        job(oracle, overwrite=True)
    resumed = job(oracle, resume=True)
    assert len(oracle.texts) == len(set(oracle.texts))
    assert not list(tmp_path.glob(".*-answers"))
    assert resumed == job(Oracle())


def test_paid_answers_outlast_a_torn_line_and_a_change_of_the_input_and_the_limit(job, tmp_path):
    oracle = Oracle(breaks_at=2)
    with pytest.raises(tp.TextprepError):
        job(oracle)
    with (tmp_path / ".out.csv.textprep-answers").open("ab") as file:
        file.write(b'\n{"cut sho')
    pyarrow.csv.write_csv(NEW[::-1], tmp_path / "new.csv")
    oracle.breaks_at = 3
    with pytest.raises(tp.TextprepError, match="Too many requests"):
        job(oracle, max_error=0.01, resume=True)
    resumed = job(oracle, TEXTS, max_error=0.01, resume=True)
    assert len(oracle.texts) == len(set(oracle.texts))
    assert resumed == job(Oracle(), TEXTS, max_error=0.01)


def test_a_users_file_in_the_place_of_the_answers_is_left_alone(job, tmp_path):
    (tmp_path / ".out.csv.textprep-answers").write_text("Mine")
    with pytest.raises(tp.TextprepError, match="is not textprep's"):
        job(Oracle(breaks_at=0))
    assert (tmp_path / ".out.csv.textprep-answers").read_text(encoding="utf-8") == "Mine"


@pytest.mark.parametrize("wrap", [list, iter, np.array, pa.array])
def test_answers_may_be_other_labels_or_missing(model, wrap, caplog):
    texts = ["the old new", "the small large", "the green quiet"]
    answers = tp.predict(model, texts, max_error=0.02, fallback=lambda _: wrap([" Tool", "other", None]))
    assert answers["prediction"].to_pylist() == ["tool", "other", None]
    assert answers["answered_by"].to_pylist() == ["fallback", "fallback", None]
    assert "labels that the model lacks: 'other'" in caplog.text


@pytest.mark.slow
def test_several_labels_and_pairs_are_routed(tmp_path):
    def pairs(count, seed):
        first, second = noisy.rows(count, seed), noisy.rows(count, seed + 1)
        both = zip(first["label"].to_pylist(), second["label"].to_pylist(), strict=True)
        return tp.assign(first, pair=second["text"], label=[sorted(set(labels)) for labels in both])

    tp.train(pairs(400, 0), out=tmp_path / "run", method="ngrams", dev_fraction=0)
    tp.calibrate(tmp_path / "run", pairs(400, 2), tmp_path / "calibrated", min_recall={"tool": 0.9})
    new = pairs(100, 4).to_pandas()
    truth = dict(zip(zip(new.text, new.pair, strict=True), new.label, strict=True))
    routing = {"max_error": 0.3, "fallback": lambda rows: [truth[row] for row in rows]}
    answers = tp.predict(tmp_path / "calibrated", new, **routing).to_pandas()
    is_right = answers.prediction.map(set) == answers.label.map(set)
    assert 0 < answers.unsure.mean() < 1
    assert is_right[answers.unsure].all()
    found = tp.evaluate(tmp_path / "calibrated", new, **routing)["fallback"]
    assert (found["accuracy"], found["fallback_accuracy"]) == (is_right.mean(), 1)


def test_in_a_cascade_the_second_model_answers_the_unsure_rows(folder, model):
    second = tp.predict(folder / "other", TEXTS).to_pandas()
    first = model.predict(TEXTS, max_error=0.02).to_pandas()
    expected = list(first.prediction.mask(first.unsure, second.prediction))
    assert expected != list(first.prediction)
    for fallback in (folder / "other", tp.load_model(folder / "other")):
        assert model.predict(TEXTS, max_error=0.02, fallback=fallback)["prediction"].to_pylist() == expected
    renamed = model.predict(TEXTS, max_error=0.02, fallback=fallback, rename_labels={"tool": "gear"})
    assert renamed["prediction"].to_pylist() == [label.replace("tool", "gear") for label in expected]


def test_a_fallback_that_cannot_work_is_refused_before_it_is_asked(model, tmp_path):
    with pytest.raises(tp.TextprepError, match="Add --max-error"):
        model.predict(TEXTS, fallback=Oracle(breaks_at=0))
    rows = noisy.rows(60, seed=0, cues={"yes": ["good"], "no": ["bad"]})
    tp.train(rows, out=tmp_path / "run", method="ngrams", dev_fraction=0)
    with pytest.raises(tp.TextprepError, match="share some labels"):
        model.predict(TEXTS, max_error=0.02, fallback=tmp_path / "run")


def test_the_command_line_imports_a_function_but_no_file_of_settings_can(
    folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    (tmp_path / "costly_stand_in.py").write_text("def classify(texts):\n    return ['tool'] * len(texts)\n")
    (tmp_path / "new.csv").write_text("text\nthe old new\nthe old apple lemon\n")
    (tmp_path / "config.json").write_text(json.dumps({"fallback": "costly_stand_in:classify"}))
    assert run_command("train", "--train", "new.csv", "--out", "run", "--config", "config.json") == 2
    assert "costly_stand_in" not in sys.modules

    command = ["predict", folder / "calibrated", "new.csv", "--max-error", 0.02, "--fallback"]
    assert run_command(*command, "costly_stand_in:classify", "--out", "out.csv") == 0
    answers = pyarrow.csv.read_csv("out.csv").select(["prediction", "answered_by"]).to_pydict()
    assert answers == {"prediction": ["tool", "fruit"], "answered_by": ["fallback", "model"]}
    assert run_command(*command, "costly_stand_in.py:classify") == 2
    assert "give llm:classify" in capsys.readouterr().err
    del sys.modules["costly_stand_in"]


def test_calibrating_on_a_models_answers_promises_agreement_and_says_so(folder, model, tmp_path, capsys):
    tp.predict(folder / "other", noisy.rows(800, seed=6), tmp_path / "answers.csv")
    flags = ["--label-column", "prediction", "--out", tmp_path / "front"]
    assert run_command("calibrate", folder / "run", tmp_path / "answers.csv", *flags) == 0
    assert "Agreement is not accuracy" in capsys.readouterr().out
    assert "not of accuracy" in (tmp_path / "front/README.md").read_text(encoding="utf-8")

    own = tp.predict(tmp_path / "front", TEXTS, max_error=0.05).to_pandas()
    assert 0.7 < (~own.unsure).mean() < 1
    assert (own.prediction != tp.predict(folder / "other", TEXTS).to_pandas().prediction)[
        ~own.unsure
    ].mean() < 0.05
    assert tp.evaluate(tmp_path / "front", NEW, max_error=0.05)["max_error"]["is_agreement"]
    assert not tp.evaluate(model, NEW, max_error=0.05)["max_error"]["is_agreement"]

    routed = model.predict(TEXTS, max_error=0.02, fallback=Oracle())
    with pytest.raises(tp.TextprepError, match="the first model's own"):
        tp.calibrate(folder / "run", routed, tmp_path / "own", label_column="prediction")
