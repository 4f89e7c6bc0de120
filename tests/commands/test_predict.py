import json
import shutil

import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file
from sklearn.metrics import accuracy_score, f1_score

import textprep as tp
from tests import tiny


def test_one_output_row_for_each_input_row(finished_run, tmp_path, caplog):
    rows = [(7, "the plot is " * 9 + "lovely"), (8, ""), (9, "dull"), (10, "=1+1 great")]
    path = tiny.write_csv(tmp_path / "new.csv", rows, "id,text")
    table = tp.predict(finished_run / "model", path)
    assert table.column_names == ["id", "text", "prediction", "probability_bad", "probability_good"]
    assert table["id"].to_pylist() == ["7", "8", "9", "10"]
    assert table["prediction"].to_pylist()[1:3] == [None, "bad"]
    assert "new.csv, line 3" in caplog.text
    for row, (_, text) in enumerate(rows):
        alone = tp.predict(finished_run, [text])["probability_good"][0].as_py()
        assert table["probability_good"][row].as_py() == pytest.approx(alone, abs=1e-6)

    for name in ["out.csv", "out.jsonl", "out.parquet"]:
        assert tp.predict(finished_run, path, tmp_path / name) == 4
        assert next(tp.read_frames(tmp_path / name))["text"][3].as_py() == "=1+1 great"
    assert "'=1+1 great" in (tmp_path / "out.csv").read_text(
        encoding="utf-8"
    )  # So a spreadsheet does not run it.


def test_lists_and_tables(finished_run):
    assert tp.predict(finished_run, []).num_rows == 0
    assert tp.predict(finished_run, [None, "dull"])["prediction"].to_pylist() == [None, "bad"]
    table = tp.predict(finished_run, pd.DataFrame({"text": ["dull"], "prediction": ["old"]}))
    assert table.select(["input_prediction", "prediction"]).to_pylist() == [
        {"input_prediction": "old", "prediction": "bad"}
    ]
    with pytest.raises(tp.TextprepError, match="single texts"):
        tp.predict(finished_run, [("a", "b")])


def test_scores_equal_scikit_learns(finished_run, tmp_path):
    rows = [
        (text, "bad" if number < 9 else label)
        for number, (text, label) in enumerate(tiny.reviews(40, seed=3))
    ]
    path = tiny.write_csv(tmp_path / "d.csv", rows)
    truth, predicted = [label for _, label in rows], tp.predict(finished_run, path)["prediction"].to_pylist()
    scores = tp.evaluate(finished_run, path)
    assert scores["accuracy"] == pytest.approx(accuracy_score(truth, predicted)) != 1
    assert scores["macro_f1"] == pytest.approx(f1_score(truth, predicted, average="macro"))


def test_the_saved_labels_are_used(finished_run, tmp_path):
    only_good = tiny.write_csv(tmp_path / "d.csv", [("a lovely film", "good"), ("great", "Good ")])
    assert tp.evaluate(finished_run, only_good)["accuracy"] == 1
    for label in ("Goodd", "1"):
        misspelt = tiny.write_csv(tmp_path / "d.csv", [("a", "good"), ("b", label)])
        with pytest.raises(tp.TextprepError, match=rf"line 3: the label '{label}'.*'bad', 'good'"):
            tp.evaluate(finished_run, misspelt)


def test_hidden_labels_are_predicted_but_not_scored(train, tmp_path, caplog):
    zero_one = tiny.write_csv(
        tmp_path / "d.csv", [(text, int(label == "good")) for text, label in tiny.reviews(20)]
    )
    hidden = tiny.write_csv(tmp_path / "hidden.csv", [("a film", -1), ("a plot", -1)])
    assert train(zero_one, test=hidden, max_steps=1)["test"] == {"rows": 2}
    assert "not scored" in caplog.text
    assert set(tp.predict(tmp_path / "run", hidden)["prediction"].to_pylist()) <= {"0", "1"}
    with pytest.raises(tp.TextprepError, match="every label is -1"):
        tp.evaluate(tmp_path / "run", hidden)


def test_a_classifier_from_another_tool(finished_run, tmp_path):
    folder = shutil.copytree(finished_run / "model", tmp_path / "model")
    (folder / "textprep.json").unlink()
    assert tp.evaluate(folder, {"text": ["dull", "lovely"], "label": [0, 1]})["accuracy"] == 1


def test_models_that_cannot_predict(finished_run, tiny_model, tmp_path):
    with pytest.raises(tp.TextprepError, match="no classification head"):
        tp.predict(tiny_model, ["a"])
    folder = shutil.copytree(finished_run / "model", tmp_path / "model")
    (folder / "textprep.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(tp.TextprepError, match="Upgrade textprep"):
        tp.predict(folder, ["a"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("one text, " * 40, r"pass \[text\]"),
        ({"text": "hello"}, "a list for each column"),
    ],
)
def test_mistaken_inputs_are_named(finished_run, data, message):
    with pytest.raises(tp.TextprepError, match=message):
        tp.predict(finished_run, data)


def test_the_input_is_not_written_over(finished_run, tmp_path):
    path = tiny.write_csv(tmp_path / "d.csv", [("-so bad",)], "text")
    with pytest.raises(tp.TextprepError, match="is also the input"):
        tp.predict(finished_run, path, path)


def test_missing_texts_and_mixed_columns_are_carried_along(finished_run):
    assert tp.predict(finished_run, [float("nan"), "dull"])["prediction"].to_pylist() == [None, "bad"]
    table = tp.predict(finished_run, pd.DataFrame({"id": [1, "a7"], "text": [float("nan"), "dull"]}))
    assert table.select(["id", "prediction"]).to_pydict() == {"id": ["1", "a7"], "prediction": [None, "bad"]}


@pytest.mark.parametrize("command", [tp.predict, tp.evaluate])
def test_rows_that_are_cut_are_announced(finished_run, caplog, command):
    command(finished_run, {"text": ["the plot is " * 30, "dull"], "label": ["good", "bad"]})
    assert "50.0% of the rows reach --max-length 24" in caplog.text


@pytest.mark.parametrize("command", [tp.predict, tp.evaluate])
def test_weights_that_give_nan_are_an_error(finished_run, reviews_csv, tmp_path, command):
    weights = shutil.copytree(finished_run / "model", tmp_path / "model") / "model.safetensors"
    save_file({name: weight * float("nan") for name, weight in load_file(weights).items()}, weights)
    with pytest.raises(tp.TextprepError, match="not finite"):
        command(weights.parent, reviews_csv)


@pytest.mark.parametrize("name", ["config.json", "textprep.json", "tokenizer_config.json"])
def test_a_damaged_json_file_changes_nothing_or_is_a_clear_error(finished_run, tmp_path, name):
    path = shutil.copytree(finished_run / "model", tmp_path / "model") / name
    whole = json.loads(path.read_text(encoding="utf-8"))
    lacking = [{k: v for k, v in whole.items() if k != key} for key in whole]
    refused = 0
    for damaged in [[], *lacking, *(whole | {key: [[]]} for key in whole)]:
        path.write_text(json.dumps(damaged))
        try:
            assert tp.predict(path.parent, ["dull"]).num_rows == 1
        except tp.TextprepError:
            refused += 1
    assert refused > (len(whole) if name == "textprep.json" else 0)


def test_frames_are_cut_so_that_many_labels_fit_in_memory(finished_run, reviews_csv, monkeypatch):
    whole = tp.evaluate(finished_run, reviews_csv)
    monkeypatch.setattr("textprep.tasks.base._MAX_LOGITS", 100)
    assert [len(frame) for frame in tp.predict(finished_run, reviews_csv).to_batches()] == [50, 50, 20]
    assert tp.evaluate(finished_run, reviews_csv)["loss"] == pytest.approx(whole["loss"], rel=1e-4)
