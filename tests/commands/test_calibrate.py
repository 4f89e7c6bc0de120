import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import textprep as tp
from tests import noisy, tiny
from tests.command_line import run_command

TRAIN = noisy.rows(2000, seed=0)
FRESH = noisy.rows(1500, seed=1)
NEW = noisy.rows(3000, seed=2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrate")
    tp.train(TRAIN, out=folder / "run", method="ngrams")
    tp.calibrate(folder / "run", FRESH, folder / "calibrated")
    return folder


def test_the_answered_rows_keep_the_promise_and_evaluate_agrees_with_predict(folder):
    answers = tp.predict(folder / "calibrated", NEW, max_error=0.02).to_pandas()
    answered = answers[~answers.unsure]
    error = (answered.prediction != answered.label).mean()
    assert error <= 0.02 < (answers.prediction != answers.label).mean()
    assert 0.75 < len(answered) / len(NEW) < 0.85
    assert answers.confidence[answers.unsure].max() <= answered.confidence.min()
    assert answers.confidence.mean() == pytest.approx(0.5, abs=0.03)

    found = tp.evaluate(folder / "calibrated", NEW, max_error=0.02, report=folder / "report.html")[
        "max_error"
    ]
    assert (found["answered_rows"], found["error"]) == (len(answered), pytest.approx(error))
    assert ">2%</text>" in (folder / "report.html").read_text(encoding="utf-8")


def test_it_changes_no_prediction_and_no_file_of_the_model(folder):
    before, after = (tp.predict(folder / name, NEW) for name in ("run", "calibrated"))
    assert before["prediction"] == after["prediction"]
    assert "unsure" not in after.column_names
    assert json.loads((folder / "run/model/textprep.json").read_text(encoding="utf-8"))["risk"] is None
    with pytest.raises(tp.TextprepError, match="exists already"):
        tp.calibrate(folder / "run", FRESH, folder / "run")


def test_the_temperature_mends_a_model_that_is_too_sure(folder, tmp_path):
    shutil.copytree(folder / "calibrated", tmp_path / "sure")
    record = json.loads((tmp_path / "sure/textprep.json").read_text(encoding="utf-8"))
    (tmp_path / "sure/textprep.json").write_text(
        json.dumps(record | {"temperature": record["temperature"] / 5})
    )
    result = tp.calibrate(tmp_path / "sure", FRESH, tmp_path / "mended")
    assert result["temperature"] == pytest.approx(record["temperature"], rel=0.05)
    errors = [tp.evaluate(tmp_path / name, NEW)["loss"] for name in ("sure", "mended")]
    assert errors[0] > 1.5 * errors[1]


def test_rows_that_trained_or_chose_the_model_are_no_evidence(folder, tmp_path, caplog):
    caplog.set_level("INFO", "textprep")
    with pytest.raises(tp.TextprepError, match="2,000 of the 2,000 rows helped to train or choose"):
        tp.calibrate(folder / "run", TRAIN, tmp_path / "none")
    assert not (tmp_path / "none").exists()
    alone = tp.calibrate(folder / "run", FRESH, tmp_path / "alone")
    assert tp.calibrate(folder / "run", pa.concat_tables([TRAIN, FRESH]), tmp_path / "mixed") == alone
    assert "They are left out" in caplog.text
    with pytest.raises(tp.TextprepError, match="needs a calibrated model"):
        tp.predict(folder / "run", NEW, max_error=0.02)


def test_a_group_counts_as_one_row_and_the_runs_group_column_is_remembered(tmp_path):
    def with_groups(rows, prefix):
        return tp.assign(rows, customer=[f"{prefix}{number // 30}" for number in range(len(rows))])

    tp.train(with_groups(TRAIN, "old"), out=tmp_path / "run", method="ngrams", group_column="customer")
    result = tp.calibrate(tmp_path / "run", with_groups(FRESH, "new"), tmp_path / "calibrated")
    assert result["independent_rows"] == 50
    assert result["max_errors"][1]["answered"] == 0


def test_with_too_few_rows_it_says_how_many_are_needed(folder, tmp_path, capsys, caplog):
    pyarrow.csv.write_csv(FRESH[:100], tmp_path / "few.csv")
    assert run_command("calibrate", folder / "run", tmp_path / "few.csv", "--out", tmp_path / "few") == 0
    printed = capsys.readouterr().out
    assert "too few to promise 1% wrong. About" in printed
    assert all(tp.predict(tmp_path / "few", NEW[:50], max_error=0.01)["unsure"].to_pylist())
    assert "rows are needed" in caplog.text


def test_with_several_labels_a_row_is_wrong_if_any_label_is(tmp_path):
    def two_labels(count, seed):
        first, second = (noisy.rows(count, seed + n, vague=0.1).to_pydict() for n in (0, 100))
        texts = list(map("{} {}".format, first["text"], second["text"]))
        labels = [sorted({a, b}) for a, b in zip(first["label"], second["label"], strict=True)]
        return pa.table({"text": texts, "label": labels})

    tp.train(two_labels(3000, 0), out=tmp_path / "run", method="ngrams")
    tp.calibrate(tmp_path / "run", two_labels(1500, 1), tmp_path / "calibrated")
    new = two_labels(2000, 2)
    answers = tp.predict(tmp_path / "calibrated", new, max_error=0.1)
    assert answers["prediction"] == tp.predict(tmp_path / "run", new)["prediction"]
    is_wrong = np.array([row["label"] != row["prediction"] for row in answers.to_pylist()])
    is_answered = ~answers["unsure"].to_numpy()
    assert is_answered.mean() > 0.3
    assert is_wrong[is_answered].mean() <= 0.1 < is_wrong.mean()


@pytest.mark.slow
def test_it_takes_a_hub_classifier_and_an_int8_export(finished_run, tmp_path, caplog):
    hub_model = shutil.copytree(finished_run / "model", tmp_path / "hub-model")
    (hub_model / "textprep.json").unlink()
    tp.export(finished_run, tmp_path / "int8", int8=True)
    rows = tiny.write_csv(tmp_path / "fresh.csv", tiny.reviews(300, seed=5))
    for model in (hub_model, tmp_path / "int8"):
        out = model.with_suffix(".calibrated")
        promised = tp.calibrate(model, rows, out)["max_errors"][-1]["answered"]
        assert tp.evaluate(out, rows, max_error=0.1)["max_error"]["answered"] == pytest.approx(
            promised, abs=0.02
        )
        assert promised > 0.3
        assert "## Calibration" in (out / "README.md").read_text(encoding="utf-8")
    assert "no record of the rows" in caplog.text


def test_a_regression_model_is_refused(tmp_path):
    rows = tp.assign(TRAIN[:200], label=np.arange(200) / 7)
    tp.train(rows, out=tmp_path / "run", method="ngrams")
    with pytest.raises(tp.TextprepError, match="This is a regression model"):
        tp.calibrate(tmp_path / "run", rows, tmp_path / "calibrated")


def test_drift_is_told_in_one_line_and_ordinary_rows_are_not(folder, caplog):
    model = tp.load_model(folder / "run")
    for start in range(0, len(NEW), 30):
        tp.predict(model, NEW[start : start + 30])
    assert "drifted" not in caplog.text
    for model, options in [("run", {}), ("run", {"abstain": 0.1}), ("calibrated", {"max_error": 0.02})]:
        caplog.clear()
        tp.predict(folder / model, noisy.rows(200, seed=3, vague=0.9), **options)
        [line] = [message for message in caplog.messages if "drifted" in message]
        assert "textprep select" in line and line.count("%") == 2 and "\n" not in line


def test_rows_with_a_label_that_the_model_lacks_count_as_wrong(folder, tmp_path, capsys):
    def traffic(rows):
        labels = ["other" if row % 25 == 0 else label for row, label in enumerate(rows["label"].to_pylist())]
        return tp.assign(rows, label=labels)

    pyarrow.csv.write_csv(traffic(FRESH), tmp_path / "traffic.csv")
    result = tp.calibrate(folder / "run", tmp_path / "traffic.csv", tmp_path / "copy")
    assert 50 < result["unknown_labels"]["other"] <= 60
    assert result["rows"] == tp.calibrate(folder / "run", FRESH, tmp_path / "without")["rows"]
    assert [one["answered"] > 0 for one in result["max_errors"]][1::2] == [False, True]  # 4% are "other".
    assert run_command("calibrate", folder / "run", tmp_path / "traffic.csv", "--out", tmp_path / "copy") == 0
    assert "lacks these labels: other" in capsys.readouterr().out

    new = traffic(NEW)
    answers = tp.predict(tmp_path / "copy", new, max_error=0.1).to_pandas()
    answered = answers[~answers.unsure]
    error = (answered.prediction != answered.label).mean()
    scores = tp.evaluate(tmp_path / "copy", new, max_error=0.1, include_seen=True, report=tmp_path / "a.html")
    found = scores["max_error"]
    assert (found["answered_rows"], found["error"]) == (len(answered), pytest.approx(error))
    assert 0.04 < error <= 0.1
    assert (found["unknown_labels"], scores["rows"]) == ({"other": 120}, len(NEW) - 120)
    with pytest.raises(tp.TextprepError, match="--rename-labels"):
        tp.evaluate(tmp_path / "copy", new)
    with pytest.raises(tp.TextprepError, match="is not one of the model's"):
        tp.calibrate(folder / "run", tp.assign(FRESH, label=["other"] * len(FRESH)), tmp_path / "none")


def test_it_names_a_rare_class_whose_rows_fare_worse_than_the_promise(folder, tmp_path, capsys):
    def with_rare_class(rows):
        """A fifteenth of the animals are birds, which nothing in their texts gives away."""
        labels = rows["label"].to_pylist()
        return tp.assign(
            rows, label=["bird" if x == "animal" and n % 15 == 0 else x for n, x in enumerate(labels)]
        )

    tp.train(with_rare_class(TRAIN), out=tmp_path / "run", method="ngrams")
    pyarrow.csv.write_csv(with_rare_class(FRESH), tmp_path / "fresh.csv")
    promise = tp.calibrate(tmp_path / "run", tmp_path / "fresh.csv", tmp_path / "copy")["max_errors"][2]
    [worse] = promise["worse_classes"]
    answers = tp.predict(tmp_path / "copy", tmp_path / "fresh.csv", max_error=0.05).to_pandas()
    birds = answers[~answers.unsure & (answers.label == "bird")]
    assert worse["label"] == "bird"
    assert "worse than promised: bird." in (tmp_path / "copy/README.md").read_text(encoding="utf-8")
    assert worse["answered_rows"] == pytest.approx(len(birds), abs=1)
    assert worse["error"] == pytest.approx((birds.prediction != "bird").mean(), abs=0.05)
    assert run_command("calibrate", tmp_path / "run", tmp_path / "fresh.csv", "--out", tmp_path / "copy") == 0
    assert "bird" in capsys.readouterr().out.partition("fare clearly worse")[2]
    assert not tp.calibrate(folder / "run", FRESH, tmp_path / "even")["max_errors"][1]["worse_classes"]


def test_rows_that_select_chose_are_refused(folder, tmp_path):
    chosen = tp.select(folder / "run", FRESH.select(["text"]), 50)
    chosen = tp.assign(chosen, label=chosen["suggestion"])
    with pytest.raises(tp.TextprepError, match="select chose the rows"):
        tp.calibrate(folder / "run", chosen, tmp_path / "copy")
    assert tp.calibrate(folder / "run", chosen, tmp_path / "copy", fresh_rows=True)["rows"] == 50
