"""Candidates, listeners, disks and the search itself go wrong, in real processes."""

import faulthandler
import os
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
import torch

import textprep as tp
from tests import searches, tiny
from tests.searches import started, statuses, trials_of
from tests.systems import IS_WINDOWS, limit_file_size, needs_resource_limits
from textprep.tuning import study
from textprep.tuning.folder import SearchFolder


@pytest.fixture
def search_in(tiny_model, reviews_csv):
    return partial(searches.search, tiny_model, reviews_csv)


@pytest.fixture
def search(search_in, tmp_path):
    return partial(search_in, tmp_path)


def interrupt_at(number):
    def listener(event):
        if event.kind == "evaluation" and event.trial.number == number:
            raise KeyboardInterrupt

    return listener


def test_the_search_survives_every_kind_of_candidate(search, tmp_path):
    def crash(_):
        faulthandler._sigsegv()  # Windows survives a plain raise_signal. This also leaves no core dump.

    faults = [
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda model: model.output_layer.weight.data.fill_(float("nan")), "diverged"),
        (
            lambda model: model.register_forward_hook(lambda *_: torch.empty(2**60, dtype=torch.int8)),
            "Out of memory",
        ),
        (crash, "exit code" if IS_WINDOWS else "killed by SIGSEGV"),
        (lambda _: os._exit(3), "exit code 3"),
        (lambda _: {"accuracy": 1.0}, "built-in score"),
        (lambda _: None, "exit code" if IS_WINDOWS else "killed by SIGKILL"),
        (lambda _: None, None),
    ]
    events, pids = [], {}

    def kill_from_outside(event):
        if event.kind == "running":
            pids[event.trial.number] = event.values["pid"]
        elif event.kind == "evaluation" and event.trial.number == 6:
            psutil.Process(pids[6]).kill()

    metrics = search(
        trials=len(faults),
        before=lambda candidate: faults[candidate.number][0](candidate.model),
        listeners=[events.append, kill_from_outside],
    )
    assert metrics["search"]["trials"] == {"failed": 7, "complete": 1}
    trials = trials_of(tmp_path)
    for trial, (_, reason) in zip(trials[:-1], faults, strict=False):
        assert reason in trial["reason"] and trial["score"] is None
        assert statuses(events)[trial["number"]] == ["created", "running", "failed"]
    assert all("Traceback" in trial["traceback"] for trial in trials[:3])
    assert "in crash" in trials[3]["traceback"]
    assert "Traceback (most recent call last)" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_when_all_fail_the_search_says_why(search, tmp_path):
    with pytest.raises(tp.TextprepError, match=r"(?s)Every trial failed.*2 of 2: KeyError: 'lost'"):
        search(trials=2, after=lambda _: {}["lost"])
    assert (tmp_path / "report.html").exists() and not (tmp_path / "metrics.json").exists()


def test_a_listener_that_raises_or_meddles_harms_nothing(search, caplog):
    def vandal(event):
        event.trial.params.clear()
        event.values.clear()
        raise RuntimeError("broken")

    events = []
    metrics = search(trials=1, listeners=[vandal, events.append])
    assert statuses(events) == {0: ["created", "running", "complete"]}
    assert "warmup" in metrics["search"]["best"]["params"]
    assert "vandal raised RuntimeError('broken')" in caplog.text


@needs_resource_limits
def test_a_failure_to_save_loses_no_score(search_in, tmp_path, caplog):
    def fill_the_disk(candidate, after_trial):
        if candidate.number > after_trial:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            limit_file_size(1000)
        return {"mine": candidate.number}

    metrics = search_in(tmp_path / "a", trials=2, score="mine", after=partial(fill_the_disk, after_trial=0))
    assert (metrics["search"]["best"]["score"], metrics["search"]["saved"]["score"]) == (1, 0)
    assert "Trial 1 keeps its score" in caplog.text and "Cannot write the model" in caplog.text
    assert (tmp_path / "a/model/model.safetensors").exists()

    with pytest.raises(tp.TextprepError, match="was not saved"):
        search_in(tmp_path / "b", trials=1, score="mine", after=partial(fill_the_disk, after_trial=-1))
    assert trials_of(tmp_path / "b")[0]["score"] == 0 and (tmp_path / "b/best.json").exists()


@pytest.mark.slow
def test_a_killed_search_resumes(tiny_model, reviews_csv, tmp_path):
    """The script has no `__main__` guard, and its hook and listener are its own."""
    (tmp_path / "script.py").write_text(f"""
import os, time, textprep as tp

def hang(candidate):
    if candidate.number == 1:
        print(os.getpid(), candidate.params["warmup"], flush=True)
        time.sleep(600)

tp.search({str(reviews_csv)!r}, model={str(tiny_model)!r}, out="search", trials=3, after=hang,
          listeners=[lambda event: None], **{searches.QUICK!r})
""")
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, stdout=subprocess.PIPE) as script:
        pid, warmup = script.stdout.readline().split()
        candidate = psutil.Process(int(pid))
        script.kill()
        candidate.wait(60)
    out, events = tmp_path / "search", []
    with pytest.raises(tp.TextprepError, match="unfinished search"):
        searches.search(tiny_model, reviews_csv, out)

    assert tp.search(out=out, resume=True, listeners=[events.append])["search"]["trials"] == {"complete": 3}
    assert started(events) == [1, 2] and trials_of(out)[1]["params"] == {"warmup": float(warmup)}
    tp.search(out=out, resume=True, trials=4, listeners=[events.append])
    assert started(events) == [1, 2, 3] and len(trials_of(out)) == 4


def test_ctrl_c_leaves_the_best_so_far_and_only_the_same_search_resumes(search, tmp_path, tiny_model):
    with pytest.raises(KeyboardInterrupt, match="--resume"):
        search(trials=2, listeners=[interrupt_at(1)])
    assert [trial["status"] for trial in trials_of(tmp_path)] == ["complete", "interrupted"]
    assert not (tmp_path / ".textprep-running").exists()
    weights = tiny.weights_of(tmp_path)

    other_rows = tiny.write_csv(tmp_path / "other.csv", tiny.reviews(120, seed=1))
    with pytest.raises(tp.TextprepError, match="the data has changed"):
        searches.search(tiny_model, other_rows, tmp_path, resume=True)
    for change, message in [
        ({"space": {"warmup": [0, 1]}}, "space has changed in warmup"),
        ({"max_steps": 3}, "max_steps was 2"),
        ({"seed": 1}, "seed was 0"),
        ({"score": "loss"}, "score was 'accuracy'"),
        ({"storage": "sqlite://"}, "without --storage"),
    ]:
        with pytest.raises(tp.TextprepError, match=message):
            search(resume=True, **change)
    assert tiny.weights_of(tmp_path) == weights

    with sqlite3.connect(tmp_path / "study.db") as store:
        store.execute("""UPDATE study_user_attributes SET value_json = '{"version": 99}'""")
    with pytest.raises(tp.TextprepError, match="format version 99"):
        search(resume=True)


def test_a_model_that_was_scored_but_not_yet_moved_is_found_on_resume(search, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SearchFolder, "keep_if_best", interrupt)
        search(trials=1)
    events = []
    assert search(trials=1, resume=True, listeners=[events.append])["search"]["saved"]["trial"] == 0
    assert not events


def test_workers_that_start_together_share_one_grid(search_in, tmp_path, caplog):
    space = {"warmup": [0, 0.25, 0.5, 0.75, 1]}

    def work(name):
        events = []
        settings = {"storage": f"sqlite:///{tmp_path}/shared.db", "space": space, "sampler": "grid"}
        search_in(tmp_path / name, listeners=[events.append], **settings)
        return [event.trial.params["warmup"] for event in events if event.kind == "running"]

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(work, "ab")
    assert sorted(first + second) == space["warmup"]

    assert work("late") == []
    best = min(trials_of(tmp_path / "late"), key=lambda trial: (-trial["score"], trial["scores"]["loss"]))
    assert f"The trial ran in {best['place']}" in caplog.text
    assert tp.load_tokenizer(best["place"].partition(":")[2] + "/model").bos_id == 0


def test_a_silent_workers_trial_is_taken_over_but_a_live_one_is_not(search_in, tmp_path, monkeypatch):
    search = partial(search_in, storage=f"sqlite:///{tmp_path}/shared.db", trials=2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(study.Study, "release", lambda *_: None)  # As if it had lost its power.
        search(tmp_path / "a", listeners=[interrupt_at(0)])
    events = []
    search(tmp_path / "b", listeners=[events.append])
    assert started(events) == [1]

    later = time.time() + study.STALE_SECONDS + 1
    monkeypatch.setattr(study.time, "time", lambda: later)
    assert search(tmp_path / "c", listeners=[events.append])["search"]["trials"] == {"complete": 2}
    assert started(events) == [1, 0]


def test_a_storage_password_is_written_nowhere(search_in, tmp_path, monkeypatch, caplog):
    url, connect = "nosuchdriver://me:hunter2@localhost/db?password=hunter2", study._connect
    with pytest.raises(tp.TextprepError, match="Cannot use the storage") as refusal:
        monkeypatch.setattr(study.time, "sleep", lambda _: None)
        search_in(tmp_path / "a", storage=url)
    monkeypatch.undo()
    monkeypatch.setattr(study, "_connect", lambda _: connect(study.make_url(f"sqlite:///{tmp_path}/db")))
    search_in(tmp_path / "a", storage=url, trials=1, quiet=False)
    assert "hunter2" not in f"{refusal.value}{caplog.text}"
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
