import json
import random

import pyarrow as pa
import pytest

import textprep as tp
from tests import noisy, tiny
from textprep.runs.methods.encoder import EncoderLearner
from textprep.training.loop import Loop


def report_of(run):
    return (run / "report.html").read_text(encoding="utf-8")


def test_folds_estimate_the_score_on_new_rows_and_the_model_learns_from_every_row(tmp_path):
    run = tmp_path / "run"
    metrics = tp.train(noisy.rows(1200, seed=0), out=run, method="ngrams", folds=3)
    found = metrics["cross_validation"]
    assert (found["of"], found["folds"], found["rows"]) == ("the whole recipe", 3, 1200)
    assert "dev" not in metrics and metrics["train"]["distinct_rows"] == 1200
    new = noisy.rows(3000, seed=1)
    scores = tp.evaluate(run, new)
    low, high = found["intervals"]["accuracy"]
    assert low < scores["accuracy"] < high < 0.92
    assert scores["calibration_error"] < 0.07
    assert 0.02 < tp.predict(run, new, abstain=0.05)["unsure"].to_numpy().mean() < 0.1
    assert not (run / "folds").exists()
    for part in ("is an estimated", 'id="confusion"', 'id="classes"', 'id="mistakes"', "the table, row"):
        assert part in report_of(run)


def test_folds_keep_groups_together(tmp_path):
    generator = random.Random(0)
    users = [(f"user{number}x{generator.random()}", generator.choice("ab")) for number in range(80)]
    rows = [
        {"text": f"{user} says {n}", "label": label, "user": user} for user, label in users for n in range(5)
    ]
    settings = {
        "out": tmp_path / "run",
        "method": "ngrams",
        "folds": 4,
        "overwrite": True,
        "label_column": "label",
    }
    assert tp.train(pa.Table.from_pylist(rows), **settings)["cross_validation"]["accuracy"] > 0.9
    assert (
        tp.train(pa.Table.from_pylist(rows), **settings, group_column="user")["cross_validation"]["accuracy"]
        < 0.7
    )


def test_numbers_are_cross_validated_in_their_own_units(tmp_path):
    rows = noisy.rows(400, seed=0, vague=0)
    rows = tp.assign(rows, label=[1000.5 + 100 * (label == "tool") for label in rows["label"].to_pylist()])
    assert 1 < tp.train(rows, out=tmp_path / "run", method="ngrams", folds=2)["cross_validation"]["rmse"] < 25


def test_a_run_that_dies_in_a_fold_resumes_there_and_ends_as_an_unbroken_one(train, tmp_path, monkeypatch):
    settings = {"folds": 3, "num_epochs": 2, "save_steps": 4}
    unbroken = train(out=tmp_path / "unbroken", **settings)
    fits = []
    steps = []
    fit = EncoderLearner.fit
    step = Loop._train

    def counted_step(self, *arguments):
        steps.append(len(fits))
        if steps.count(3) == 6 and len(fits) == 3:
            raise SystemExit
        step(self, *arguments)

    monkeypatch.setattr(EncoderLearner, "fit", lambda *given, **named: fits.append(1) or fit(*given, **named))
    monkeypatch.setattr(Loop, "_train", counted_step)
    with pytest.raises(SystemExit):
        train(**settings)
    steps_of_a_fold = steps.count(2)
    steps.clear()
    resumed = tp.train(out=tmp_path / "run", resume=True)
    assert len(steps) == 2 * steps_of_a_fold - 4
    assert resumed["cross_validation"] == unbroken["cross_validation"]
    weights = [(tmp_path / name / "model/model.safetensors").read_bytes() for name in ("run", "unbroken")]
    assert weights[0] == weights[1]


def test_few_shot_without_dev_rows_has_a_full_report_and_can_abstain(train, tmp_path):
    rows = tiny.reviews(120)
    rows[0] = (rows[0][0], "bad")
    metrics = train(
        tiny.write_csv(tmp_path / "rows.csv", rows), method="few-shot", dev_fraction=0, num_epochs=2
    )
    assert metrics["cross_validation"]["of"] == "frozen embeddings"
    page = report_of(tmp_path / "run")
    assert "not scored" not in page
    for part in (
        "is an estimated",
        "untrained encoder",
        'id="confusion"',
        'id="classes"',
        "rows.csv, line 2<",
    ):
        assert part in page
    assert (
        len(json.loads((tmp_path / "run/model/textprep.json").read_text(encoding="utf-8"))["sureness"]) >= 20
    )
    texts = [text for text, _ in tiny.reviews(300, seed=1)]
    assert tp.predict(tmp_path / "run", texts, abstain=0.1)["unsure"].to_numpy().mean() < 0.3


def test_what_folds_cannot_do_is_refused(tmp_path, monkeypatch):
    rows = noisy.rows(100, seed=0)
    with pytest.raises(tp.TextprepError, match="folds does not apply here"):
        tp.search(rows, out=tmp_path / "search", folds=3)
    monkeypatch.setattr("textprep.data.splits.sample._MAX_CROSS_VALIDATED_ROWS", 99)
    with pytest.raises(tp.TextprepError, match="--folds takes up to 99 rows"):
        tp.train(rows, out=tmp_path / "run", method="ngrams", folds=3)
