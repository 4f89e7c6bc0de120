"""Programs and scripts written against a released commit keep working. Additions are allowed."""

import json
import shutil
from pathlib import Path

import pytest

import textprep as tp
from tests import tiny
from tests.command_line import run_command
from tests.released import interface, make_samples
from textprep.cli.commands import COMMANDS

HERE = Path(__file__).parent
FILES = {"a713553": "interface.json", "070b144": "interface-070b144.json"}
RELEASES = {commit: json.loads((HERE / name).read_text(encoding="utf-8")) for commit, name in FILES.items()}
RELEASED = RELEASES["a713553"]


def in_each_release(section):
    return [(commit, name) for commit, release in RELEASES.items() for name in release[section]]


@pytest.mark.parametrize("commit", RELEASES)
def test_every_name_takes_the_calls_that_it_took(commit):
    assert list(interface.broken_names(RELEASES[commit]["names"], interface.describe_names())) == []


@pytest.mark.parametrize(("commit", "command"), in_each_release("flags"))
def test_every_command_takes_the_flags_that_it_took(commit, command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    if command:  # The help leaves out the flags that a command accepts but has no use for.
        monkeypatch.setattr(COMMANDS[command].schema, "unlisted", ())
    assert run_command(*([command, "--help-all"] if command else ["--help"])) == 0
    flags = interface.describe_flags(capsys.readouterr().out)
    assert list(interface.broken_flags(RELEASES[commit]["flags"][command], flags)) == []


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "samples", tmp_path / "samples"))


@pytest.mark.parametrize(("commit", "function"), in_each_release("settings"))
def test_every_setting_is_still_a_keyword(commit, function, samples):
    settings = RELEASES[commit]["settings"][function]
    run = {"model": "base-roberta", "out": "run", "max_steps": 1}
    if function in ("train", "search"):
        one_trial = {"trials": 1} if function == "search" else {}
        assert getattr(tp, function)("reviews.csv", **settings | run | one_trial)["train"]["steps"] == 1
    elif function == "fit":
        assert tp.fit(make_samples.graph(), labels=["good", "bad"], **settings | run)["train"]["steps"] == 1
    elif function == "distill":
        assert tp.distill("finished", "reviews.csv", **settings | run)["train"]["steps"] == 1
    elif function == "compare":
        assert tp.compare("finished", "model-fit", on="reviews.csv", **settings)["rows"] == 64
    elif function == "audit":
        assert len(tp.audit("reviews.csv", **settings | {"model": "base-bert"})) == 64
    elif function == "load_model":
        assert tp.load_model("finished", **settings).labels == ["bad", "good"]
    elif function == "predict":
        assert len(tp.predict("finished", "reviews.csv", **settings)) == 64
    elif function == "evaluate":
        assert tp.evaluate("finished", "reviews.csv", **settings)["rows"] == 64
    elif function == "prepare":
        assert tp.prepare("reviews.csv", "new.parquet", **settings | {"model": "base-roberta"}) == 64
    else:
        assert tp.inspect("reviews.csv", **settings | {"model": "base-roberta"})["rows"] == 64


@pytest.mark.parametrize("commit", RELEASES)
def test_a_run_has_the_defaults_that_it_had(commit, samples):
    """Small encoders have a higher default rate, so this one is as wide as the default model."""
    wide = tiny.save_roberta(Path("wide"), hidden_size=768, num_hidden_layers=1)
    tp.train("reviews.csv", model=wide, out="run", max_steps=1)
    used = json.loads(Path("run/settings.json").read_text())
    # A default of None is filled in from the data, and the rest of these are not saved or were given.
    defaults = {
        name: default
        for name, default in RELEASES[commit]["settings"]["train"].items()
        if default is not None and name not in ("model", "resume", "overwrite")
    }
    assert {name: used[name] for name in defaults} == defaults


def parameters(function):
    return {"f": interface.describe_parameters(function)}


@pytest.mark.parametrize(
    ("today", "complaint"),
    [
        (lambda a, b=1, new=0, *, c=2, newer=0, **more: 0, None),
        (lambda a=0, b=1, c=2, **others: 0, None),
        (lambda a, *, c=2, **more: 0, "f: b is gone"),
        (lambda a, new=0, b=1, *, c=2, **more: 0, "f: b has moved"),
        (lambda a, *, b=1, c=2, **more: 0, "f: b has moved"),
        (lambda a, /, b=1, *, c=2, **more: 0, "f: a has moved"),
        (lambda a, b=1, *, c=3, **more: 0, "f: the default of c was 2, and is 3"),
        (lambda a, b=1, *, c=2, new, **more: 0, "f: new is new and has no default"),
        (lambda a, b=1, *, c=2: 0, "f: *more is gone"),
    ],
)
def test_a_changed_signature_is_caught(today, complaint):
    released = parameters(lambda a, b=1, *, c=2, **more: 0)
    assert list(interface.broken_names(released, parameters(today))) == ([complaint] if complaint else [])


def test_a_removed_name_or_method_is_caught(monkeypatch):
    monkeypatch.setattr(tp, "__all__", [name for name in tp.__all__ if name != "lower"])
    monkeypatch.delattr(tp.Vocab, "save")
    broken = set(interface.broken_names(RELEASED["names"], interface.describe_names()))
    assert {"textprep.lower is gone", "textprep.Vocab.save is gone"} <= broken


@pytest.mark.parametrize(
    ("flag", "today", "complaint"),
    [
        ("--keep", "  --keep head|tail|both|all\n        What stays. Default: head.", None),
        ("--keep", "  --keep head|tail  Default: head.", "--keep no longer takes both"),
        ("--seed", "  --seed N  Default: 10.", "the help of --seed no longer gives the default 0"),
        ("--dev", "  --dev FILE  Rows.", "--dev took FILE [FILE ...], and takes FILE"),
        ("--no-tf32", "  --tf32  Fast.", "--no-tf32 is gone"),
    ],
)
def test_a_changed_flag_is_caught(flag, today, complaint):
    broken = interface.broken_flags({flag: RELEASED["flags"]["train"][flag]}, interface.describe_flags(today))
    assert list(broken) == ([complaint] if complaint else [])
