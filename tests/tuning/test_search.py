"""A search in which all goes well."""

import gc
import json
import os
import tracemalloc
from functools import partial

import optuna
import psutil
import pyarrow as pa
import pytest
import torch

import textprep as tp
from tests import searches, tiny
from tests.searches import started, statuses, trials_of
from tests.systems import open_files
from textprep.cli.main import main
from textprep.tuning import plan


@pytest.fixture
def search(tiny_model, reviews_csv, tmp_path):
    return partial(searches.search, tiny_model, reviews_csv, tmp_path)


def scripted(curves):
    """A `before` hook that dictates each trial's accuracies. It patches only the candidate's process."""

    def before(candidate):
        from textprep.tasks import Task

        real, remaining, by_loss = Task.score, iter(curves[candidate.number]), {}

        def score(*arguments):
            scores = real(*arguments)
            if scores["loss"] not in by_loss:
                by_loss[scores["loss"]] = next(remaining, 0.0)  # The baselines are scored last.
            return scores | {"accuracy": by_loss[scores["loss"]]}

        Task.score = score

    return before


def test_the_command_leaves_a_model_its_settings_and_a_report(tiny_model, reviews_csv, tmp_path, capsys):
    dev, out = tiny.write_csv(tmp_path / "dev.csv", tiny.reviews(40, seed=1)), tmp_path / "search"
    (tmp_path / "space.yaml").write_text("learning_rate: [1e-6, 1e-4, 5e-3]\n")
    command = ["search", "--train", reviews_csv, "--dev", dev, "--test", dev, "--model", tiny_model]
    command += ["--out", out, "--space", tmp_path / "space.yaml", "--sampler", "grid", "--max-steps", 20]
    command = [*map(str, command), "--device", "cpu", "--score", "loss", "--title", "<b>[/x]", "--json"]
    assert main(command) == 0
    printed, shown = capsys.readouterr()
    metrics, trials = json.loads((out / "metrics.json").read_text(encoding="utf-8")), trials_of(out)
    assert json.loads(printed) == metrics
    assert "3 of 3 finished" in shown and "\x1b" not in shown

    lowest = min(trial["score"] for trial in trials)
    assert metrics["search"]["best"]["score"] == metrics["dev"]["loss"] == lowest
    assert tp.evaluate(out, dev)["loss"] == pytest.approx(lowest) == metrics["test"]["loss"]
    assert len((out / "predictions.csv").read_text(encoding="utf-8").splitlines()) == 41
    assert optuna.load_study(study_name="textprep", storage=f"sqlite:///{out}/study.db").best_value == lowest
    tp.train(config=out / "best.json", out=tmp_path / "again", quiet=True)
    assert tiny.weights_of(tmp_path / "again") == tiny.weights_of(out)

    report = (out / "report.html").read_text(encoding="utf-8")
    assert report.count("<details") == 3 and "loss by learning_rate" in report and "<b>" not in report
    assert "dev rows, with a 95% interval" in (out / "model/README.md").read_text(encoding="utf-8")
    assert "Warning." in report and "Warning." in (out / "best.html").read_text(encoding="utf-8")

    assert main(command) == 2
    assert "holds a finished search" in capsys.readouterr().err
    assert main([*command, "--overwrite", "--trials", "1", "--quiet"]) == 0
    assert len(trials_of(out)) == 1


def test_a_trial_is_scored_by_its_best_evaluation(search, tmp_path, tiny_model, reviews_csv):
    settings = {"eval_steps": 1, "learning_rate": 1e-3, "schedule": "constant", "space": {"warmup": [0]}}
    metrics = search(trials=2, before=scripted([[0.9, 0.7], [0.8, 0.82]]), **settings)
    assert [trial["score"] for trial in trials_of(tmp_path)] == [0.9, 0.82]
    assert (metrics["search"]["saved"]["trial"], metrics["best"]["step"]) == (0, 1)
    tp.train(config=tmp_path / "best.json", out=tmp_path / "first", max_steps=1, quiet=True)
    assert tiny.weights_of(tmp_path) == tiny.weights_of(tmp_path / "first")


def test_hopeless_trials_are_pruned_and_stalled_ones_stop_early(search, tmp_path):
    fair, stalls, hopeless, recovers = [0.6, 0.7, 0.8, 0.8], [0.9] * 3, [0.5] * 4, [0.1, 0.8, 0.85, 0.95]
    events, before = [], scripted([fair, fair, stalls, hopeless, recovers])
    settings = {"max_steps": 4, "eval_steps": 1, "patience": 2, "learning_rate": 1e-3, "schedule": "constant"}
    search(trials=5, before=before, listeners=[events.append], **settings)
    outcomes = [(trial["status"], trial["step"], trial["score"]) for trial in trials_of(tmp_path)]
    assert outcomes[2:] == [("complete", 3, 0.9), ("pruned", 2, 0.5), ("complete", 4, 0.95)]
    assert statuses(events)[3] == ["created", "running", "pruned"]
    heard = [event for event in events if event.trial.number == 0]
    assert [event.values["accuracy"] for event in heard if event.kind == "evaluation"] == fair
    assert [(event.trial.step, "loss" in event.values) for event in heard if event.kind == "progress"][
        -1
    ] == (4, True)


def test_hooks_change_the_model_and_add_a_score_that_can_decide(search, tmp_path, reviews_csv):
    def before(candidate):
        candidate.model.output_layer.bias.requires_grad_(False).fill_(candidate.number)

    def after(candidate):
        bias = candidate.model.output_layer.bias[0].item()
        with torch.no_grad():
            candidate.model.output_layer.weight.mul_(50)
        return {"gap": abs(bias - 1), "good": candidate.outputs(["a lovely film"]).softmax(1)[0, 1]}

    metrics = search(
        trials=3,
        dev=reviews_csv,
        before=before,
        after=after,
        score="gap",
        direction="minimize",
        include_seen=True,
    )
    assert [trial["score"] for trial in trials_of(tmp_path)] == [1, 0, 1]
    saved = metrics["search"]["saved"]
    assert saved["trial"] == 1
    assert tp.evaluate(tmp_path, reviews_csv, include_seen=True)["loss"] == pytest.approx(
        saved["scores"]["loss"]
    )
    one = tiny.write_csv(tmp_path / "one.csv", [("a lovely film", "good")])
    loss = tp.evaluate(tmp_path, one, include_seen=True)["loss"]
    assert saved["scores"]["good"] == pytest.approx(torch.tensor(-loss).exp().item())


def test_data_is_loaded_once_for_each_preprocessing_and_split_once(search, monkeypatch):
    loaded, real = [], plan.hold_out
    monkeypatch.setattr(plan, "hold_out", lambda *a, **k: loaded.append(real(*a, **k)) or loaded[-1])
    search(space={"max_length": [6, 24], "seed": [1, 2]}, sampler="grid")
    assert sorted(split.lengths.limit for split in loaded) == [6, 24]
    first, second = (next(split.dev.frames())["text"] for split in loaded)
    assert first == second


@pytest.fixture
def held_bytes():
    """Count the bytes that Python, NumPy and Arrow hold. Unlike a process's size, paging does not move it."""
    os.register_at_fork(after_in_child=tracemalloc.stop)
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes()
    tracemalloc.stop()


@pytest.mark.slow
def test_many_trials_run_side_by_side_in_flat_memory_and_bounded_disk(search, held_bytes, tmp_path):
    events, memory, folders = [], [], []

    def watch(event):
        if event.kind == "complete":
            gc.collect()  # Else garbage counts, and how much there is depends on the tests before this one.
            memory.append((held_bytes(), open_files()))
            folders.append(len(list(tmp_path.glob(".textprep-running/*"))))

    def leak(_):
        torch.leaked = [*getattr(torch, "leaked", []), b"x" * 20_000_000]
        return {"memory": psutil.Process().memory_info().rss, "pid": os.getpid()}

    search(trials=20, jobs=2, after=leak, listeners=[events.append, watch])
    running = [0]
    for event in events:
        running.append(running[-1] + {"running": 1, "complete": -1}.get(event.kind, 0))
    assert max(running) == 2 and sorted(started(events)) == list(range(20))

    candidates = [trial["scores"] for trial in trials_of(tmp_path)]
    assert max(one["memory"] for one in candidates) < candidates[0]["memory"] + 15e6
    assert not any(psutil.pid_exists(int(one["pid"])) for one in candidates)
    # The search keeps only each trial's settings and scores, which are smaller than even the tiny model.
    weights_size = (tmp_path / "model/model.safetensors").stat().st_size
    assert (memory[19][0] - memory[7][0]) / 12 < weights_size and memory[19][1] <= memory[7][1]
    assert max(folders) <= 1 and len(list(tmp_path.rglob("*.safetensors"))) == 1


def test_the_best_settings_of_a_few_shot_search_repeat_its_best_trial(search, tmp_path):
    search(trials=1, method="few-shot")
    tp.train(config=tmp_path / "best.json", out=tmp_path / "again", quiet=True)
    assert tiny.weights_of(tmp_path / "again") == tiny.weights_of(tmp_path)


def test_no_trial_starts_after_the_timeout(search):
    assert search(timeout=1e-6)["search"]["trials"] == {"complete": 1}


def test_a_terminal_shows_a_live_table(search, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    search(trials=1, quiet=False)
    shown = capsys.readouterr().err
    assert shown.index("running") < shown.index("0/2") < shown.index("1 of 1 finished")
