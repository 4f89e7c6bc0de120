"""A library call leaves the process as it was, also beside other threads."""

import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

import textprep as tp
from tests import tiny


def process_state():
    package = logging.getLogger("textprep")
    return {
        "logging": (
            logging.root.manager.disable,
            list(logging.root.handlers),
            package.level,
            list(package.handlers),
        ),
        "transformers": (
            transformers.logging.is_progress_bar_enabled(),
            transformers.logging.get_verbosity(),
        ),
        "random": torch.get_rng_state().tolist(),
        "environment": {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST", "TORCH"))},
    }


def test_training_and_exporting_leave_the_callers_settings(train, tmp_path):
    electra = tiny.save_other_encoder(tmp_path / "electra", "electra")
    logging.disable(logging.DEBUG)
    try:
        before = process_state()
        train(model=electra, max_steps=1)
        tp.export(tmp_path / "run", tmp_path / "onnx")
        tp.predict(tmp_path / "run", ["dull"], quiet=True)
        assert process_state() == before
    finally:
        logging.disable(logging.NOTSET)


def test_runs_and_predictions_in_threads_do_not_disturb_each_other(train, finished_run, tmp_path):
    train(out="alone", max_steps=30)
    before = process_state()
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(train, out=name, max_steps=30) for name in "ab"]
        while not all(run.done() for run in runs):
            pool.submit(tp.predict, finished_run, ["dull"]).result()
    assert [run.result()["train"]["steps"] for run in runs] == [30, 30]
    assert len({tiny.weights_of(tmp_path / name) for name in ("alone", "a", "b")}) == 1
    assert process_state() == before


def test_a_log_file_gets_plain_lines(tiny_model, reviews_csv, tmp_path):
    command = [sys.executable, "-m", "textprep", "train", "--train", reviews_csv, "--model", tiny_model]
    log = subprocess.check_output([*command, "--out", tmp_path, "--max-steps", "3"], stderr=subprocess.STDOUT)
    log = log.replace(os.linesep.encode(), b"\n")
    assert b"\r" not in log and b"%|" not in log and b"\nStep 3/3: loss " in log


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_driver_that_is_too_old_gets_advice(train, monkeypatch, caplog, device):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    if device == "auto":
        train(device=device, max_steps=1)
        assert "the driver is new enough" in caplog.text
    else:
        with pytest.raises(tp.TextprepError, match="the driver is new enough"):
            train(device=device)
