"""The model that load_model gives."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import transformers

import textprep as tp
from tests import tiny
from tests.command_line import run_command

TEXTS = [text for text, _ in tiny.reviews(40, seed=5)]


@pytest.fixture(scope="module")
def model(finished_run):
    return tp.load_model(finished_run / "model")


def test_probabilities_are_the_pipelines(model, finished_run):
    pipeline = transformers.pipeline("text-classification", str(finished_run / "model"), top_k=None)
    expected = [{entry["label"]: entry["score"] for entry in row} for row in pipeline(TEXTS)]
    by_label = np.array([[row[label] for label in model.labels] for row in expected])
    assert model.probabilities(TEXTS) == pytest.approx(by_label, abs=1e-5)
    assert model.probabilities(pd.Series(TEXTS[:1])) == pytest.approx(by_label[:1], abs=1e-5)
    assert model.probabilities([]).shape == (0, 2)
    assert np.isnan(model.probabilities([None, "dull", " "])).all(axis=1).tolist() == [True, False, True]


def test_predict_and_evaluate_take_it_in_place_of_a_path(model, finished_run, reviews_csv, tmp_path):
    assert (
        model.predict(reviews_csv) == tp.predict(model, reviews_csv) == tp.predict(finished_run, reviews_csv)
    )
    assert tp.evaluate(model, reviews_csv) == tp.evaluate(finished_run, reviews_csv)
    assert model.predict(TEXTS, tmp_path / "answers.jsonl") == 40
    with pytest.raises(tp.TextprepError, match="Give device to load_model"):
        tp.predict(model, TEXTS, device="cpu")
    with pytest.raises(tp.TextprepError, match=r"pass \[text\]"):
        model.probabilities("dull")


@pytest.mark.parametrize("top_k", [1, 2, 5])
def test_top_k(model, top_k):
    table, probabilities = model.predict([*TEXTS, None], top_k=top_k), model.probabilities(TEXTS)
    assert table.column_names == ["text", "prediction", "top_labels", "top_probabilities"]
    *rows, blank = table.to_pylist()
    assert set(blank.values()) == {None}
    for row, expected in zip(rows, probabilities, strict=True):
        ranked = sorted(zip(expected.tolist(), model.labels, strict=True), reverse=True)[:top_k]
        assert list(zip(row["top_probabilities"], row["top_labels"], strict=True)) == ranked


def test_top_k_on_the_command_line_and_not_for_scores(finished_run, reviews_csv, train, tmp_path, capsys):
    assert run_command("predict", finished_run, reviews_csv, "--top-k", 1) == 0
    assert ',good,"[""good""]",[0.9' in capsys.readouterr().out
    train({"text": TEXTS, "score": np.arange(40) / 7}, max_steps=1)
    with pytest.raises(tp.TextprepError, match="no probabilities"):
        tp.predict(tmp_path / "run", TEXTS, top_k=2)


def test_many_threads_get_one_threads_answers(model):
    expected = [model.probabilities([text]) for text in TEXTS]
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda text: model.probabilities([text]), TEXTS * 10))
    assert np.array_equal(found, expected * 10)


@pytest.mark.parametrize("method", ["predict", "probabilities"])
def test_it_logs_nothing_of_its_rows_but_the_first_cut(finished_run, caplog, method):
    model = tp.load_model(finished_run)
    with caplog.at_level(logging.INFO, "textprep"):
        caplog.clear()
        getattr(model, method)(["", "the plot"])
        assert not caplog.records
        getattr(model, method)(["the plot"] * 20 + ["the plot is " * 30])
        assert len(caplog.records) == 1
        model.predict(["", "the plot is " * 30], top_k=1)
    [record] = caplog.records
    assert record.levelname == "WARNING" and "reaches the --max-length 24" in record.message


def test_an_export_is_kept_without_torch_and_in_silence():
    program = "import sys, textprep as tp; tp.load_model(sys.argv[1]).predict(['', 'a'], top_k=1); "
    program += "assert 'torch' not in sys.modules"
    export = tiny.SAMPLES / "onnx-roberta"
    done = subprocess.run([sys.executable, "-c", program, export], capture_output=True, text=True)
    errors = done.stderr.replace("Failed to create DXGI factory.\n", "")  # Wine says this without a display.
    assert (done.returncode, done.stdout, errors) == (0, "", "")
