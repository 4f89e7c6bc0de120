"""`--drop-suspects`, and the warning that points to it."""

import csv

import numpy as np
import pyarrow as pa
import pytest

import textprep as tp
from tests import noisy, tiny
from tests.runs import topics
from tests.torchrun import finish, start
from textprep.runs.judge import Judge
from textprep.runs.suspects import are_suspect, are_worth_dropping
from textprep.tasks import Classification


def mislabelled(rows, every):
    names = sorted(set(rows["label"].to_pylist()))
    labels = [
        names[names.index(label) - 1] if row % every == 0 else label
        for row, label in enumerate(rows["label"].to_pylist())
    ]
    return rows.set_column(1, "label", pa.array(labels))


def listed(run):
    return list(csv.DictReader((run / "suspects.csv").read_text(encoding="utf-8").splitlines()))


@pytest.mark.slow
def test_the_rows_that_audit_doubts_are_listed_and_still_scored(tiny_model, tmp_path):
    rows = mislabelled(topics.rows("I love", "We saw"), every=9)
    settings = {"method": "ngrams", "model": tiny_model, "dev_fraction": 0, "drop_suspects": True}
    metrics = tp.train(rows, out=tmp_path, **settings)
    suspects = listed(tmp_path)
    assert sorted(int(row["line"]) - 1 for row in suspects) == list(range(0, 72, 9))
    ranked = tp.audit(rows)[:8].to_pydict()
    assert [row["suggestion"] for row in suspects] == ranked["suggestion"]
    assert [float(row["suspicion"]) for row in suspects] == pytest.approx(ranked["suspicion"], abs=1e-3)
    assert (metrics["suspects"]["rows"], metrics["train"]["distinct_rows"]) == (8, 64)
    assert metrics["cross_validation"]["rows"] == 72


@pytest.mark.slow
def test_dev_and_test_rows_stay_and_a_resumed_run_drops_the_same_rows(train, tmp_path, monkeypatch):
    rows = mislabelled(topics.rows("I love", "We saw"), every=9)
    settings = {"dev_fraction": 0.2, "num_epochs": 2, "test": mislabelled(topics.rows("Hello"), every=3)}
    plain = train(rows, "plain", **settings)
    whole = train(rows, "whole", drop_suspects=True, **settings)
    assert whole["suspects"]["rows"]
    assert whole["identity"]["data"]["dev"] == plain["identity"]["data"]["dev"]
    assert whole["test"]["rows"] == plain["test"]["rows"]

    train(rows, drop_suspects=True, callbacks=[tiny.stop_at(3)], **settings)
    monkeypatch.delattr(Judge, "embeddings")
    train(rows, drop_suspects=True, resume=True, **settings)
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "whole")
    assert listed(tmp_path / "run") == listed(tmp_path / "whole")


@pytest.mark.parametrize("seed", range(20))
def test_every_class_keeps_half_of_its_rows(seed):
    generator = np.random.default_rng(seed)
    task = Classification(tuple("abcdef"))
    targets = generator.choice(6, 60, p=generator.dirichlet(np.ones(6)))
    outcomes = task.outcomes(20 * generator.normal(size=(60, 6)), targets)
    is_suspect = are_suspect(task, outcomes)
    assert is_suspect.any() and not (is_suspect & (outcomes.predicted == targets)).any()
    assert (2 * task.totals(targets[~is_suspect]) >= task.totals(targets)).all()


def test_a_class_is_not_suspect_for_being_rare():
    task = Classification(("usual", "rare"))
    targets = np.array([0] * 95 + [1] * 5)
    assert not are_suspect(task, task.outcomes(np.log([[0.9, 0.1]] * 100), targets)).any()


@pytest.mark.parametrize(
    ("classes", "hard", "dropped"),
    [(40, 20, 10), (40, 60, 10), (40, 100, 110), (40, 200, 210), (2, 20, 30)],
)
def test_hard_rows_are_left_out_only_among_many_suspects_or_few_classes(classes, hard, dropped):
    """Of 1,000 rows, ten have odds of 200 against their label, and the hard ones have odds of 10."""
    task = Classification(tuple(map(str, range(classes))))
    rows = np.arange(1000)
    targets = rows % classes
    logits = np.full((1000, classes), -20.0)
    logits[rows, targets] = 0
    logits[rows, targets - 1] = np.log(np.select([rows < 10, rows < 10 + hard], [200, 10], 0.1))
    outcomes = task.outcomes(logits, targets)
    assert are_suspect(task, outcomes).sum() == 10 + hard
    assert rows[are_worth_dropping(task, outcomes)].tolist() == list(range(dropped))


def test_only_a_run_with_many_wrong_labels_points_to_the_flag(train, caplog):
    rows = noisy.rows(300, 0, cues={"good": tiny.GOOD, "bad": tiny.BAD}, vague=0)
    train(rows, "clean", method="ngrams", learning_rate=None)
    assert "--drop-suspects" not in caplog.text
    train(mislabelled(rows, every=7), method="ngrams", learning_rate=None)
    assert "--drop-suspects" in caplog.text


def test_what_it_cannot_judge_is_refused_and_a_file_of_the_users_is_kept(train, tmp_path):
    with pytest.raises(tp.TextprepError, match="not for a regression task"):
        train({"text": ["a film", "a plot"], "label": [0.5, 1.5]}, drop_suspects=True)
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "suspects.csv").write_text("mine", encoding="utf-8")
    with pytest.raises(tp.TextprepError, match=r"suspects\.csv"):
        train(out="other", drop_suspects=True)


@pytest.mark.slow
def test_two_ranks_equal_one_with_weights_suspects_and_guesses(tiny_model, tmp_path):
    rows = [
        (text, "" if row % 3 == 0 else "good" if row % 11 == 0 else label, 1 + row % 4)
        for row, (text, label) in enumerate(tiny.reviews(150))
    ]
    settings = {
        "train": tiny.write_csv(tmp_path / "rows.csv", rows, "text,label,trust"),
        "label_descriptions": tiny.write_csv(tmp_path / "labels.csv", [["good"], ["bad"]], "label"),
        "model": tiny_model,
        "weight_column": "trust",
        "max_steps": 6,
        "dropout": 0,
        "log_steps": 1,
        "device": "cpu",
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    process = start(["-m", "textprep", "train", "--drop-suspects", f"--out={tmp_path / 'two'}", *flags])
    tp.train(out=tmp_path / "one", drop_suspects=True, **settings)
    finish(process)
    one, two = ([entry["loss"] for entry in tiny.log_of(tmp_path / run, "log")] for run in ("one", "two"))
    assert one == pytest.approx(two, rel=1e-3)
    one, two = ([row["line"] for row in listed(tmp_path / run)] for run in ("one", "two"))
    assert one == two != []
