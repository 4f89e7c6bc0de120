"""Each command that runs an encoder gives on the device what it gives on a CPU."""

import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.csv
import pytest
import torch
from safetensors.torch import load_file, save_file

import textprep as tp
from tests import tiny
from tests.command_line import run_command
from tests.gpu.rows import TEXTS, easy_rows

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("device")]

EXACT = {"precision": "fp32", "tf32": False}


@pytest.fixture(scope="module")
def rows_csv(tmp_path_factory):
    return tiny.write_csv(tmp_path_factory.mktemp("rows") / "rows.csv", easy_rows(320))


@pytest.fixture(scope="module")
def recipe(device):
    rate = 1e-3 if device == "cuda" else 5e-3
    return {"device": device, "learning_rate": rate, "max_steps": 40, "max_length": 16, "quiet": True}


@pytest.fixture(scope="module", params=["roberta", "electra"])
def run(request, model_of, rows_csv, recipe, tmp_path_factory):
    """A finished run, of textprep's own encoder or of one that transformers runs."""
    out = tmp_path_factory.mktemp("run")
    tp.train(rows_csv, model=model_of(request.param), out=out, **recipe)
    return out


@pytest.fixture
def devices_used():
    """The kinds of device on which any linear layer runs during the test."""
    kinds = set()

    def note(module, inputs):
        if isinstance(module, torch.nn.Linear):
            kinds.add(inputs[0].device.type)

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield kinds


@pytest.mark.parametrize(
    ("method", "encoder"),
    [("few-shot", "roberta"), ("few-shot", "electra"), ("auto", "roberta"), ("fine-tune", "modernbert")],
)
def test_each_method_learns(train, device, devices_used, tmp_path, method, encoder):
    train(rows=easy_rows(160), encoder=encoder, method=method)
    fresh = tiny.write_csv(tmp_path / "fresh.csv", easy_rows(60, seed=2))
    assert tp.evaluate(tmp_path / "run", fresh, device=device)["accuracy"] > 0.9
    assert devices_used == {device}


def test_several_labels_with_weights_and_long_texts(train, devices_used, device):
    rows = [(f"{text} {text}", f"{label}|any") for text, label in easy_rows(320)]
    metrics = train(rows=rows, task="multi-label", keep="all", max_length=12, class_weights="balanced")
    assert metrics["dev"]["micro_f1"] > 0.9
    assert devices_used == {device}


def test_an_update_fits_a_new_label_as_a_cpu_does(run, device, devices_used, tmp_path):
    new = [(" ".join(tiny.FILLER[: 2 + row % 6] * (1 + row // 30)), "plain") for row in range(90)]
    rows = tiny.write_csv(tmp_path / "more.csv", easy_rows(320) + new)

    def probabilities(out, where):
        tp.train(rows, model=run / "model", out=tmp_path / out, device=where, max_steps=2, dropout=0, **EXACT)
        return tp.load_model(tmp_path / out, device=where, **EXACT).probabilities(["the film", *TEXTS])

    found = probabilities("found", device)
    assert devices_used == {device}
    assert found.shape[1] == 3
    assert found == pytest.approx(probabilities("expected", "cpu"), abs=0.02)


@pytest.mark.parametrize("method", ["fine-tune", "few-shot"])
def test_a_run_moves_between_the_device_and_a_cpu(train, device, tmp_path, method):
    settings = {"max_steps": 12, "log_steps": 1, "dropout": 0, "method": method, "dev_fraction": 0.1, **EXACT}
    train("whole", **settings)
    train(callbacks=[tiny.stop_at(4)], **settings)
    train(resume=True, device="cpu", callbacks=[tiny.stop_at(8)], **settings)
    train(resume=True, **settings)
    found, expected = ([x["loss"] for x in tiny.log_of(tmp_path / out, "log")] for out in ("run", "whole"))
    assert found == pytest.approx(expected, abs=0.002)


def test_predict_and_explain_match_the_cpus(run, device, devices_used, tmp_path):
    texts = tiny.write_csv(tmp_path / "texts.csv", [[text] for text in TEXTS], "text")
    flags = ["--device", device, "--precision", "fp32", "--no-tf32", "--explain", 2]
    assert run_command("predict", run, texts, "--out", tmp_path / "out.jsonl", *flags) == 0
    assert devices_used == {device}
    found = map(json.loads, (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines())
    for ours, theirs in zip(found, tp.predict(run, TEXTS, device="cpu", explain=2).to_pylist(), strict=True):
        assert ours["probability_good"] == pytest.approx(theirs["probability_good"], abs=1e-4)
        assert ours["word_weights"] == pytest.approx(theirs["word_weights"], abs=1e-3)


def test_logits_in_bf16_are_not_rounded(run, device, tmp_path):
    """Adding 256 to all the logits changes no answer, unless bf16 then rounds them to even numbers."""
    shifted = shutil.copytree(run / "model", tmp_path / "shifted")
    weights = load_file(run / "model/model.safetensors")
    weights["classifier.out_proj.bias"] += 256
    save_file(weights, shifted / "model.safetensors", {"format": "pt"})
    found, expected = (
        tp.predict(model, TEXTS, device=device, precision="bf16", explain=1).to_pydict()
        for model in (shifted, run)
    )
    assert found["probability_good"] == pytest.approx(expected["probability_good"], abs=1e-4)
    found_weights, expected_weights = (list(map(sum, own["word_weights"])) for own in (found, expected))
    assert found_weights == pytest.approx(expected_weights, abs=1e-3)


def test_select_picks_the_rows_that_a_cpu_picks(run, device, devices_used, tmp_path):
    texts = tiny.write_csv(tmp_path / "texts.csv", [row[:1] for row in tiny.reviews(200)], "text")
    flags = ["--count", 10, "--precision", "fp32", "--no-tf32"]
    picked = {}
    for where in (device, "cpu"):
        out = tmp_path / f"{len(picked)}.csv"
        assert run_command("select", run, texts, "--out", out, "--device", where, *flags) == 0
        picked[out] = set(pyarrow.csv.read_csv(out)["text"].to_pylist())
    found, expected = picked.values()
    assert device in devices_used
    assert len(found) == 10
    assert len(found & expected) >= 8  # Rounding may decide between rows that are nearly alike.


def test_audit_finds_a_wrong_label(model_of, device, devices_used, tmp_path):
    rows = tiny.write_csv(tmp_path / "rows.csv", [*easy_rows(200), ("great superb warm funny lovely", "bad")])
    suspects = tp.audit(rows, model=model_of("roberta"), device=device)
    assert suspects["text"][0].as_py() == "great superb warm funny lovely"
    assert devices_used == {device}


def test_distill_makes_a_narrower_student(run, model_of, rows_csv, recipe, devices_used, device, tmp_path):
    student = {"model": model_of("roberta"), "layers": 1, "ffn_width": 64}
    metrics = tp.distill(run, rows_csv, out=tmp_path, **student | recipe)
    assert metrics["dev"]["accuracy"] > 0.9
    assert devices_used == {device}


def test_a_search_runs_its_trials_on_the_device(model_of, rows_csv, recipe, device, tmp_path, caplog):
    pytest.importorskip("optuna")
    caplog.set_level("INFO", "textprep")
    settings = recipe | {"space": {"weight_decay": [0.0, 0.1]}, "sampler": "grid", "jobs": 2, "quiet": False}
    tp.search(rows_csv, model=model_of("roberta"), out=tmp_path, trials=2, **settings)
    trials = json.loads((tmp_path / "trials.json").read_text(encoding="utf-8"))["trials"]
    assert [trial["status"] for trial in trials] == ["complete", "complete"]
    assert tp.evaluate(tmp_path, rows_csv, device=device, include_seen=True)["accuracy"] > 0.9
    gpus = [f"cuda:{number}" for number in range(min(torch.cuda.device_count(), 2))]
    assert all(f"running on {name}" in caplog.text for name in gpus or ["cpu"])


def test_a_loaded_encoder_trains_in_a_loop_of_ones_own(model_of, device):
    ids, mask = map(torch.from_numpy, tp.pad([[0, 5, 6, 2], [0, 7, 2]], 1))
    results = []
    for where in (device, "cpu"):
        encoder = tp.load_encoder(model_of("roberta"), pooling=None).to(where)
        states = encoder(ids, mask)
        states.sin().sum().backward()
        assert states.device.type == where
        results.append([states.cpu(), *(weight.grad.cpu() for weight in encoder.parameters())])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def answers_without_a_gpu(model, expression):
    """Unpickle the model in a process that sees no GPU, and return the expression's value there."""
    script = f"import pickle, sys; model = pickle.load(sys.stdin.buffer); print({expression}.tolist())"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps(model), env=environment
    )
    return np.array(json.loads(output))


def test_a_pickled_model_runs_with_or_without_the_device(run, device):
    model = tp.load_model(run, device=device)
    found = answers_without_a_gpu(model, f"model.probabilities({TEXTS})")
    assert found == pytest.approx(tp.load_model(run, device="cpu").probabilities(TEXTS), abs=1e-5)
    same_machine = pickle.loads(pickle.dumps(model))
    assert f"on {device}" in repr(same_machine)
    assert same_machine.probabilities(TEXTS) == pytest.approx(model.probabilities(TEXTS), abs=1e-3)


def test_a_pickled_estimator_runs_without_the_device(model_of, recipe):
    pytest.importorskip("sklearn")
    from textprep.sklearn import TextClassifier

    estimator = TextClassifier(model=model_of("roberta"), **recipe).fit(*zip(*easy_rows(160), strict=True))
    found = answers_without_a_gpu(estimator, f"model.predict_proba({TEXTS})")
    assert found == pytest.approx(estimator.predict_proba(TEXTS), abs=0.02)
