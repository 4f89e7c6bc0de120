import json
import random
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import textprep as tp
from tests import tiny
from tests.systems import IS_WINDOWS, limit_file_size, needs_resource_limits
from tests.tiny import steps_in
from textprep.data.splits.dev_rows import DevChooser
from textprep.tasks import Task
from textprep.training import checkpoints

# 108 training rows make 7 steps an epoch.
RECIPE = {"num_epochs": 3, "log_steps": 3}


def timeless(run):
    entries = [*tiny.log_of(run, "log"), *tiny.log_of(run, "evaluation")]
    return [{name: value for name, value in entry.items() if "second" not in name} for entry in entries]


@pytest.mark.parametrize(
    "extra",
    [
        {},
        {"max_tokens": 150},
        {"accumulation_steps": 2, "batch_size": 8},
        {"precision": "fp16", "loss_scale_interval": 2},
    ],
)
def test_stops_change_nothing(train, tmp_path, extra):
    def run(out, *callbacks):
        watch = lambda event: event.kind == "step" and seen[out].append(event.values)  # noqa: E731
        return train(out=out, resume=True, callbacks=[watch, *callbacks], **RECIPE, **extra)

    seen = {"whole": [], "broken": []}
    whole = run("whole")
    for step in (8, 14):
        assert run("broken", tiny.stop_at(step))["train"]["stopped"] == "callback"
    broken = run("broken")
    assert seen["broken"] == seen["whole"]
    assert (broken["dev"], broken["train"]["rows"]) == (whole["dev"], 3 * 108)
    assert timeless(tmp_path / "broken") == timeless(tmp_path / "whole")
    assert tiny.weights_of(tmp_path / "broken") == tiny.weights_of(tmp_path / "whole")


@pytest.mark.parametrize("split", [{}, {"group_column": "shop"}, {"time_column": "day"}])
def test_a_resumed_run_keeps_its_dev_rows_though_the_rule_has_changed(train, tmp_path, monkeypatch, split):
    texts, labels = zip(*tiny.reviews(120), strict=True)
    rows = {"text": texts, "label": labels, "shop": [f"s{n % 30}" for n in range(120)], "day": range(120)}
    rows = {name: list(cells) for name, cells in rows.items()}
    train(rows, out="whole", max_steps=4, **split)
    train(rows, max_steps=4, callbacks=[tiny.stop_at(2)], **split)
    monkeypatch.setattr(DevChooser, "choose", lambda _: lambda frame: np.arange(len(frame)) < 12)
    train(rows, max_steps=4, resume=True, **split)
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "whole")


def test_a_refused_resume_blames_no_dev_rows_that_are_still_there(train):
    train(max_steps=4, callbacks=[tiny.stop_at(2)])
    with pytest.raises(tp.TextprepError, match="max_length") as refusal:
        train(max_steps=4, resume=True, max_length=9)
    assert "number of rows" not in str(refusal.value)


@pytest.mark.slow
def test_signals_and_kills_change_nothing(train, tiny_model, reviews_csv, tmp_path):
    settings = {"num_epochs": 20, "save_steps": 3, "dev_fraction": 0, "learning_rate": 1e-3}
    out, generator = tmp_path / "killed", random.Random(0)
    command = [sys.executable, "-m", "textprep", "train", "--train", reviews_csv, "--model", tiny_model]
    command += ["--out", out, "--resume", "--device", "cpu"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    kill = None  # It is all that one process can do to another on Windows.
    for number in (kill, kill) if IS_WINDOWS else (kill, signal.SIGTERM, kill, signal.SIGINT):
        before = max(steps_in(out / "checkpoints"), default=0)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while max(steps_in(out / "checkpoints"), default=0) <= before:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.01)
            with pytest.raises(tp.TextprepError, match="Another run is using"):
                train(out="killed", resume=True, **settings)
            time.sleep(generator.random() / 20)
            if number is kill:
                process.kill()
            else:
                process.send_signal(number)
            errors = process.communicate(timeout=60)[1]
        if number is not kill:
            assert process.returncode == 128 + number
            assert f"Stopped at step {steps_in(out / 'checkpoints')[-1]}," in errors
            assert "Traceback" not in errors
    tp.train(out=out, resume=True)
    train(**settings)
    assert tiny.weights_of(out) == tiny.weights_of(tmp_path / "run")
    assert not list(out.rglob("*.partial"))


def interrupt(train, step, /, **settings):
    def press_ctrl_c(event):
        if event.kind == "step" and event.step == step:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(callbacks=[press_ctrl_c], **settings)


@pytest.mark.parametrize("name", ["weights.safetensors", "optimizer.safetensors", "state.json"])
@pytest.mark.parametrize("damage", ["cut", "zeroed", "gone"])
def test_a_torn_checkpoint_falls_back(train, tmp_path, caplog, name, damage):
    interrupt(train, 20, save_steps=10, **RECIPE)
    path = tmp_path / "run" / "checkpoints" / "step-00000020" / name
    half = path.read_bytes()[: path.stat().st_size // 2]
    path.write_bytes(half if damage == "cut" else half + bytes(path.stat().st_size - len(half)))
    if damage == "gone":
        path.unlink()
    caplog.set_level("INFO")
    train(resume=True, quiet=False, **RECIPE)
    assert "step 20 is damaged" in caplog.text
    assert "Resuming from the checkpoint of step 10" in caplog.text
    train(out="whole", **RECIPE)
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "whole")


@needs_resource_limits
def test_a_full_disk_leaves_earlier_checkpoints_whole(train, caplog):
    def fill_the_disk(event):
        if event.kind == "checkpoint":
            limit_file_size(100_000)

    try:
        with pytest.raises(tp.TextprepError, match="Earlier checkpoints are intact"):
            train(save_steps=5, keep_checkpoints=1, callbacks=[fill_the_disk], **RECIPE)
    finally:
        limit_file_size(None)
    caplog.set_level("INFO")
    train(resume=True, quiet=False, **RECIPE)
    assert "checkpoint of step 5" in caplog.text


def test_changes_are_named_and_refused(train, tmp_path):
    path = tiny.write_csv(tmp_path / "d.csv", tiny.reviews(40))
    settings = {"train": path, "batch_size": 8, "dev_fraction": 0, **RECIPE}
    interrupt(train, 4, **settings)
    with pytest.raises(tp.TextprepError, match=r"unfinished run.*--resume"):
        train(**settings)
    with pytest.raises(tp.TextprepError, match="seed was 0 and is now 1"):
        train(resume=True, seed=1, **settings)
    original = path.read_text(encoding="utf-8")
    path.write_text(original.replace("film", "plot", 1))
    with pytest.raises(tp.TextprepError, match="the train data has changed"):
        train(resume=True, **settings)
    path.write_text(original)
    smaller = settings | {"batch_size": 4, "accumulation_steps": 2}
    assert train(resume=True, **smaller)["train"]["rows"] == 120


def test_another_eval_batch_size_still_pairs_outputs_with_their_rows(train, tmp_path):
    settings = {
        "max_steps": 4,
        "eval_steps": 2,
        "learning_rate": 1e-30,
    }  # The first evaluation stays the best.
    interrupt(train, 3, **settings)
    assert train(resume=True, eval_batch_size=5, **settings)["best"]["step"] == 2
    train(out="whole", **settings)
    resumed, whole = (
        re.findall(r"line \d+", (tmp_path / run / "report.html").read_text(encoding="utf-8"))
        for run in ("run", "whole")
    )
    assert resumed == whole != []


def test_a_stop_while_predicting_the_test_file_loses_no_training(train, reviews_csv, caplog):
    def press_ctrl_c(event):
        if event.kind == "end":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(test=reviews_csv, include_seen=True, callbacks=[press_ctrl_c], **RECIPE)
    caplog.set_level("INFO")
    assert (
        train(test=reviews_csv, include_seen=True, resume=True, quiet=False, **RECIPE)["test"]["rows"] == 120
    )
    assert "checkpoint of step 21" in caplog.text


def test_resuming_a_new_or_finished_run_says_so(train, caplog):
    caplog.set_level("INFO")
    metrics = train(resume=True, max_steps=2, quiet=False)
    assert "starts afresh" in caplog.text
    assert train(resume=True, max_steps=2, quiet=False) == metrics
    assert "finished already" in caplog.text
    with pytest.raises(tp.TextprepError, match="max_steps was 2 and is now 3"):
        train(resume=True, max_steps=3)


def test_a_newer_format_is_not_taken_for_damage(train, tmp_path):
    interrupt(train, 2, **RECIPE)
    path = tmp_path / "run" / "checkpoints" / "step-00000002" / "state.json"
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | {"version": 99}))
    with pytest.raises(tp.TextprepError, match="Upgrade textprep"):
        train(resume=True, **RECIPE)


def test_patience_and_the_best_model_survive_a_restart(train, tmp_path, monkeypatch):
    script, real_score = [0.80, 0.79, 0.78, 0.77], Task.score
    monkeypatch.setattr(
        Task, "score", lambda *a: real_score(*a) | ({"accuracy": script.pop(0)} if script else {})
    )
    settings = {
        "patience": 3,
        "eval_steps": 2,
        "save_steps": 2,
        "keep_checkpoints": 1,
        "schedule": "constant",
        "warmup": 0,
    }
    interrupt(train, 6, **settings)
    kept = []
    watch = lambda event: event.kind == "end" and kept.extend(steps_in(tmp_path / "run" / "checkpoints"))  # noqa: E731
    metrics = train(resume=True, callbacks=[watch], **settings)
    assert (metrics["train"]["steps"], metrics["train"]["stopped"], metrics["best"]["step"]) == (
        8,
        "patience",
        2,
    )
    assert kept == [2, 8]
    assert not (tmp_path / "run" / "checkpoints").exists()  # A finished run has no use for them.
    train(out="two-steps", max_steps=2, **settings)
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "two-steps")


def test_a_target_score_and_a_time_limit_stop_the_run(train):
    reached = train(out="target", target_score=0.9, eval_steps=5)
    assert reached["train"]["stopped"] == "target_score"
    assert reached["dev"]["accuracy"] >= 0.9
    for resume in (False, True):
        timed = train(time_limit=1e-9, resume=resume, **RECIPE)["train"]
        assert (timed["steps"], timed["stopped"]) == (1, "time_limit")
    assert train(resume=True, **RECIPE)["train"]["steps"] == 21


def test_no_flipped_bit_in_a_checkpoints_state_goes_unnoticed(train, tmp_path):
    interrupt(train, 2, **RECIPE)
    folder, generator = tmp_path / "run" / "checkpoints" / "step-00000002", random.Random(0)
    content, whole = (folder / "state.json").read_bytes(), checkpoints._read(folder)
    for place in range(len('{"version": 2,'), len(content)):
        damaged = bytearray(content)
        damaged[place] ^= 1 << generator.randrange(8)
        (folder / "state.json").write_bytes(damaged)
        assert checkpoints._read(folder) in (None, whole)
    assert whole.state.progress.step == 2
