import json
import shutil
import subprocess
import sys

import pytest
from safetensors.numpy import load_file, save_file

import textprep as tp
from tests import tiny
from tests.command_line import run_command
from tests.tiny import SAMPLES

ROWS = tiny.reviews(40, seed=3)
TABLE = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}


def changed(source, folder, labels=None, *, reverse=False, **record):
    """A copy of a model with other names for its outputs, or with the outputs themselves reversed."""
    shutil.copytree(source, folder)
    entries = {"id2label": dict(enumerate(labels))} if labels else {}
    for name, values in (("config.json", entries), ("textprep.json", record)):
        (folder / name).write_text(
            json.dumps(json.loads((folder / name).read_text(encoding="utf-8")) | values)
        )
    if reverse:
        weights = load_file(folder / "model.safetensors")
        heads = {name: weight[::-1].copy() for name, weight in weights.items() if "out_proj" in name}
        save_file(weights | heads, folder / "model.safetensors")
    return folder


@pytest.fixture
def good(finished_run):
    return finished_run / "model"


def test_a_worse_model_is_told_with_its_rows(good, tmp_path, capsys):
    path = tiny.write_csv(tmp_path / "a.csv", [("", "good"), ("no label", ""), *ROWS])
    wrong = changed(good, tmp_path / "wrong", reverse=True)
    result = tp.compare(good, tp.load_model(wrong), on=path)
    first, other = result["models"]
    assert [first["scores"], other["scores"]] == [tp.evaluate(good, path), tp.evaluate(wrong, path)]
    assert first["rows_per_second"] > 0
    assert other["verdict"] == f"{wrong} has a worse accuracy than {good}."
    assert (other["differences"]["accuracy"]["value"], result["rows"]) == (-1, 40)
    assert other["differences"]["accuracy"]["interval"][0] == -1
    assert other["differing_labels"][0] == {"label": "bad", "rows": 20, "first_f1": 1, "f1": 0}
    rows = other["differing_rows"]
    assert (rows["count"], rows["better"], rows["worse"], len(rows["examples"])) == (40, 0, 40, 40)
    for example in rows["examples"]:
        text, label = ROWS[int(example["place"].split()[-1]) - 4]
        assert (example["texts"], example["truth"], example["first"]) == ([text], [label], [label])

    assert run_command("compare", wrong, good, "--on", path) == 0
    assert "has a better accuracy" in capsys.readouterr().out


def test_three_rows_are_noise(good, tmp_path):
    models = [good, changed(good, tmp_path / "wrong", reverse=True)]
    other = tp.compare(models, on={name: column[:3] for name, column in TABLE.items()})["models"][1]
    assert "may be noise" in other["verdict"]
    assert other["differences"]["accuracy"]["is_noise"]


def test_labels_may_differ_in_order_and_spelling(good, tmp_path):
    twin = changed(good, tmp_path / "twin", ["GOOD", "Bad"], reverse=True)
    named = changed(good, tmp_path / "named", numbered_labels=True)
    numbers = changed(good, tmp_path / "numbers", ["1", "0"], reverse=True)
    numbered = TABLE | {"label": [int(label == "good") for label in TABLE["label"]]}
    for models, data in [((good, twin), TABLE), ((named, numbers), numbered), ((numbers, named), numbered)]:
        first, other = tp.compare(*models, on=data)["models"]
        assert first["scores"]["accuracy"] == other["scores"]["accuracy"] == 1
        assert "same answers" in other["verdict"]


def test_each_model_reads_its_own_column_of_the_same_rows(good, tmp_path):
    data = TABLE | {"subject": ["", *["lovely"] * 39]}
    first, other = tp.compare(good, changed(good, tmp_path / "b", text_column="subject"), on=data)["models"]
    assert (first["scores"]["rows"], first["scores"]["accuracy"]) == (39, 1)
    assert other["scores"]["accuracy"] == 19 / 39


@pytest.mark.parametrize("name", ["model-multi-label", "model-regression"])
def test_the_other_tasks(name, tmp_path, capsys):
    data = (
        SAMPLES / json.loads((SAMPLES / "answers.json").read_text(encoding="utf-8"))["models"][name]["data"]
    )
    models = SAMPLES / name, changed(SAMPLES / name, tmp_path / "short", max_length=4)
    first, other = tp.compare(*models, on=data)["models"]
    assert [first["scores"], other["scores"]] == [tp.evaluate(model, data) for model in models]
    for metric, difference in other["differences"].items():
        assert difference["value"] == other["scores"][metric] - first["scores"][metric]
    assert run_command("compare", *models, "--on", data) == 0
    assert other["verdict"] in capsys.readouterr().out


def test_exports_with_other_tokenizers_on_standard_input(tmp_path):
    models = [SAMPLES / "onnx-roberta", changed(SAMPLES / "onnx-bert", tmp_path / "bert", pair_column=None)]
    data = SAMPLES / "reviews.csv"
    command = [sys.executable, "-m", "textprep", "compare", *models, "--on", "-", "--json"]
    done = subprocess.run(command, input=data.read_bytes(), capture_output=True, check=True)
    scores = [one["scores"] for one in json.loads(done.stdout)["models"]]
    assert scores == [tp.evaluate(model, data) for model in models]


def test_what_cannot_be_compared_is_refused(good, tmp_path):
    topic = changed(good, tmp_path / "topic", label_columns=["topic"])
    for models, data, message in [
        ([good], TABLE, "two or more models"),
        ([good, SAMPLES / "model-regression"], TABLE, "one task that share some labels"),
        ([good, changed(good, tmp_path / "b", ["poor", "fine"])], TABLE, "one task that share some labels"),
        ([good, topic], TABLE | {"topic": TABLE["label"]}, "different label columns"),
        ([good, good], {"text": ["dull", ""], "label": ["bad", "good"]}, "two or more rows"),
        ([good, good], {"text": [""], "label": ["bad"]}, "two or more rows"),
    ]:
        with pytest.raises(tp.TextprepError, match=message):
            tp.compare(*models, on=data)
