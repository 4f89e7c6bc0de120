"""Two real processes under torchrun, on loopback."""

import json
import time

import psutil
import pytest
import torch
from safetensors.torch import load_file

import textprep as tp
from tests import tiny
from tests.tiny import steps_in
from tests.torchrun import finish, free_port, start

pytestmark = pytest.mark.slow


def torchrun(settings, *layout, port=None):
    flags = [f"--{name.replace('_', '-')}={value}".removesuffix("=True") for name, value in settings.items()]
    return start(["-m", "textprep", "train", "--resume", "--device=cpu", *flags], *layout, port=port)


def test_two_nodes_match_one_rank(finished_run, tmp_path):
    """Nine rows in batches of four leave one rank with nothing in each epoch's last step."""
    dev = [
        ("lovely", "bad"),
        ("dull", "bad"),
        ("a great film", "good"),
        ("a cold plot", "bad"),
        ("warm", "good"),
    ]
    settings = {
        "train": tiny.write_csv(tmp_path / "train.csv", tiny.reviews(9)),
        "dev": tiny.write_csv(tmp_path / "dev.csv", dev),
        "model": finished_run / "model",
        "allow_forgetting": True,
        "batch_size": 2,
        "accumulation_steps": 2,
        "eval_batch_size": 2,
        "num_epochs": 2,
        "learning_rate": 1e-4,
        "dropout": 0,
        "log_steps": 1,
    }
    port = free_port()
    nodes = [
        torchrun(settings | {"out": tmp_path / f"node{rank}"}, "--nnodes=2", f"--node-rank={rank}", port=port)
        for rank in (0, 1)
    ]
    alone = tp.train(out=tmp_path / "alone", device="cpu", **settings)
    assert ["2 ranks" in finish(node) for node in nodes] == [True, False]
    assert not (tmp_path / "node1").exists()

    metrics = json.loads((tmp_path / "node0" / "metrics.json").read_text(encoding="utf-8"))
    assert (metrics["train"]["rows"], metrics["dev"]["rows"], metrics["dev"]["accuracy"]) == (18, 5, 0.8)
    assert metrics["dev"]["loss"] == pytest.approx(alone["dev"]["loss"], abs=1e-5)
    runs = [tmp_path / "node0", tmp_path / "alone"]
    losses = [[entry["loss"] for entry in tiny.log_of(run, "log")] for run in runs]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    torch.testing.assert_close(
        *(load_file(run / "model" / "model.safetensors") for run in runs), atol=2e-6, rtol=0
    )


def test_killing_a_rank_and_resuming_is_exact(tiny_model, reviews_csv, tmp_path):
    settings = {
        "train": reviews_csv,
        "model": tiny_model,
        "num_epochs": 12,
        "save_steps": 5,
        "learning_rate": 1e-3,
    }
    settings |= {"max_tokens": 150, "metric": "loss"}
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    process = torchrun(settings | {"out": killed})
    while not steps_in(killed / "checkpoints"):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    psutil.Process(process.pid).children()[-1].kill()
    process.communicate(timeout=120)
    assert process.returncode != 0
    resumed, unbroken = (torchrun(settings | {"out": out}) for out in (killed, whole))
    assert "Resuming from" in finish(resumed)
    finish(unbroken)
    assert tiny.weights_of(killed) == tiny.weights_of(whole)


def test_an_encoder_with_unused_weights_trains_on_two_ranks(reviews_csv, tmp_path):
    model = tiny.save_other_encoder(tmp_path / "model", "big_bird", attention_type="original_full")
    finish(torchrun({"train": reviews_csv, "model": model, "max_steps": 3, "out": tmp_path / "run"}))
    assert json.loads((tmp_path / "run" / "metrics.json").read_text(encoding="utf-8"))["train"]["steps"] == 3


def test_two_ranks_teach_a_mean_pooled_student_in_windows_as_one_does(
    finished_run, tiny_model, reviews_csv, tmp_path
):
    settings = {
        "texts": reviews_csv,
        "model": tiny_model,
        "method": "few-shot",
        "keep": "all",
        "max_length": 6,
    }
    settings |= {"max_steps": 3, "dropout": 0, "teacher": finished_run}
    (tmp_path / "config.json").write_text(json.dumps(settings, default=str))
    flags = [f"--config={tmp_path / 'config.json'}", f"--out={tmp_path / 'two'}", "--device=cpu"]
    process = start(["-m", "textprep", "distill", *flags])
    alone = tp.distill(out=tmp_path / "alone", device="cpu", **settings)
    assert "2 ranks" in finish(process)
    metrics = json.loads((tmp_path / "two/metrics.json").read_text(encoding="utf-8"))
    assert metrics["dev"]["loss"] == pytest.approx(alone["dev"]["loss"], abs=1e-4)
