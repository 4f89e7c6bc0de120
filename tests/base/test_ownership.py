"""Whatever a command is asked, and wherever it is killed, it loses no file that textprep did not write."""

import os
import random
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import textprep as tp
from tests import searches, tiny
from tests.systems import needs_exchange, needs_links, needs_resource_limits
from textprep.base import storage

OUR_NAMES = [
    *("metrics.json", "settings.json", "report.html", "predictions.csv", "log.jsonl", "search.json"),
    *("trials.json", "study.db", "study.db-journal", "best.json", "best.html", "model/config.json"),
    *(
        "model/trial.json",
        "checkpoints/step-00000002/state.json",
        "checkpoints/step-00001000/weights.safetensors",
    ),
]
NEAR_NAMES = [
    *("model/notes.txt", "model/src/net.py", "checkpoints/step-1000/w.pt", "checkpoints/step-00000002/w.pt"),
    *("checkpoints/step-00001000/w.pt", "tensorboard/events.out.tfevents.1.host", "tensorboard/trial-0/mine"),
    *(".notes.partial", ".model.123.partial", ".lock", "running/0/notes.txt", "checkpoints/.old-2.partial"),
]


def plant(folder, names):
    planted = {}
    for name in names:
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(planted.setdefault(name, f'{{"mine": "{name}"}}'))
    return planted


def assert_intact(folder, planted):
    assert {name: (folder / name).read_text(encoding="utf-8") for name in planted} == planted


def states_at_each_rename(folder, command, monkeypatch):
    """Copies of the folder just before and after each rename or deletion: what a kill there would leave."""
    copies = []

    def copy():
        if not copies or listing(copies[-1]) != listing(folder):
            copies.append(shutil.copytree(folder, folder.with_name(f"killed-{len(copies)}"), symlinks=True))

    def watched(rename):
        def run(*paths, **options):
            copy()
            result = rename(*paths, **options)
            copy()
            return result

        return run

    with monkeypatch.context() as patch:
        for module, name in [(os, "rename"), (os, "replace"), (os, "unlink"), (storage, "_exchange")]:
            patch.setattr(module, name, watched(getattr(module, name)))
        command()
    return copies


def listing(folder):
    """All but the drafts, the lock and the record, so that states that differ only in those count once."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    kept = (file for file in files if ".textprep-" not in str(file) and file.name != ".lock")
    return {file: (folder / file).stat().st_mtime_ns for file in kept}


def put_back(state, folder):
    shutil.rmtree(folder)
    state.rename(folder)


@pytest.fixture
def commands(tiny_model, tmp_path):
    rows = tiny.write_csv(tmp_path / "rows.csv", tiny.reviews(24))
    shared = {"model": tiny_model, "test": rows, "tensorboard": True, "device": "cpu", "quiet": True}
    recipe = {"max_steps": 3, "save_steps": 1, "keep_checkpoints": 1}
    return {
        "train": lambda out, **flags: tp.train(rows, out=out, **shared | recipe | flags),
        "search": lambda out, **flags: tp.search(rows, out=out, trials=1, **shared | searches.QUICK | flags),
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_strangers_files_survive_every_command_and_flag(commands, tmp_path, seed):
    generator, out = random.Random(seed), tmp_path / "out"
    # Only a stranger's `model` folder is a reason to refuse, so this first run must succeed.
    outside_model = [name for name in NEAR_NAMES if not name.startswith("model/")]
    planted = plant(out, generator.sample(outside_model, 3)) if seed % 2 else {}
    commands["train"](out, overwrite=True)
    assert_intact(out, planted)
    for _ in range(3):
        names = generator.sample(NEAR_NAMES, 3) + generator.sample(OUR_NAMES, generator.choice([0, 0, 1]))
        planted |= plant(out, names)
        command = generator.choices(["train", "search"], [4, 1])[0]
        flags = generator.choice([{}, {"resume": True}, *[{"overwrite": True}] * 2])
        try:
            commands[command](out, **flags)
        except tp.TextprepError as refusal:
            assert "--out" in str(refusal) or "--overwrite" in str(refusal)
            assert "overwrite" not in flags or planted.keys() - set(NEAR_NAMES), refusal
        assert tp.predict(out / "model", ["dull"]).num_rows == 1
        assert_intact(out, planted)


@pytest.mark.parametrize(
    "exchange", [pytest.param(True, marks=needs_exchange), False], ids=["one swap", "two renames"]
)
@pytest.mark.slow
def test_a_kill_at_any_rename_loses_nothing(commands, tmp_path, monkeypatch, exchange):
    """The hardest case: the run starts from the model that it replaces."""
    if not exchange:
        monkeypatch.setattr(storage, "_exchange", lambda *_: False)
    out = tmp_path / "out"
    commands["train"](out)
    planted, old = plant(out, NEAR_NAMES), tiny.weights_of(out)
    again = {"model": out / "model", "test": None, "save_steps": 0, "tensorboard": False}
    states = states_at_each_rename(out, lambda: commands["train"](out, overwrite=True, **again), monkeypatch)
    new = tiny.weights_of(out)
    assert new != old and len(states) > 8
    for state in states:
        put_back(state, out)
        if exchange:
            assert_intact(out, planted)
            assert tiny.weights_of(out) in (old, new)
        try:
            commands["train"](out, resume=True, **again)
        except tp.TextprepError as refusal:  # The first run was still there.
            assert "Cannot resume: model was" in str(refusal) and tiny.weights_of(out) == old
            commands["train"](out, overwrite=True, **again)
        assert tiny.weights_of(out) == new
        assert_intact(out, planted)
        assert not list(out.rglob(".textprep-*.partial"))


@needs_exchange
@pytest.mark.slow
def test_a_search_killed_at_any_rename_keeps_a_whole_model(commands, tmp_path, monkeypatch):
    out = tmp_path / "out"
    commands["train"](out, tensorboard=False)
    planted = plant(out, NEAR_NAMES)
    states = states_at_each_rename(out, lambda: commands["search"](out, overwrite=True), monkeypatch)
    assert len(states) > 8
    for state in states:
        assert_intact(state, planted)
        assert tp.predict(state / "model", ["dull"]).num_rows == 1
    begun = [state for state in states if (state / "search.json").exists()]
    assert len(begun) > 3
    for state in begun[::3]:
        put_back(state, out)
        assert commands["search"](out, resume=True)["search"]["saved"]["trial"] == 0
        assert_intact(out, planted)


@pytest.mark.parametrize("name", ["predictions.csv", "model/config.json", "metrics.json"])
def test_a_file_of_ours_that_the_user_has_rewritten_is_theirs(commands, tmp_path, name):
    commands["train"](tmp_path / "out")
    (tmp_path / "out" / name).write_text("my corrections")
    with pytest.raises(tp.TextprepError, match=re.escape(f"{Path(name)} exists already")):
        commands["train"](tmp_path / "out", overwrite=True)
    assert (tmp_path / "out" / name).read_text(encoding="utf-8") == "my corrections"


@pytest.mark.parametrize("left_out", [[".*"], [".*", "settings.json", "log.jsonl"]])
def test_a_copy_of_a_run_or_of_its_checkpoints_resumes(commands, tiny_model, tmp_path, left_out):
    # A setting that version 1 ignored: the copy must not pass for one of its runs.
    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "tokenizer_config.json").write_text('{"add_prefix_space": true}')
    commands["train"](tmp_path / "out", model=model, callbacks=[tiny.stop_at(2)])
    results = ["model", "metrics.json", "report.html", "predictions.csv"] if left_out[1:] else []
    ignored = shutil.ignore_patterns(*left_out, *results)
    copy, events = shutil.copytree(tmp_path / "out", tmp_path / "copy", ignore=ignored), []
    commands["train"](copy, model=model, resume=True, callbacks=[events.append])
    assert [event.step for event in events if event.kind == "step"] == [3]


@needs_links
def test_an_input_is_never_an_output(commands, finished_run, tiny_model, tmp_path):
    out, rows = tmp_path / "out", tmp_path / "rows.csv"
    commands["train"](out)
    (tmp_path / "link.csv").symlink_to(out / "predictions.csv")
    tp.prepare(rows, tmp_path / "p.parquet", model=tiny_model)
    before = listing(tmp_path)
    for command in [
        lambda: tp.train(out / "predictions.csv", out=out, overwrite=True, model=tiny_model),
        lambda: commands["train"](out, test=tmp_path / "link.csv", overwrite=True),
        lambda: commands["search"](out, dev=out / "*.csv", overwrite=True),
        lambda: tp.prepare(tmp_path / "p.parquet", tmp_path / "p.parquet", model=tiny_model),
        lambda: tp.predict(out, tmp_path / "link.csv", out / "predictions.csv"),
        lambda: tp.predict(out, rows, out / "model" / "config.json"),
    ]:
        with pytest.raises(tp.TextprepError, match="is also the input"):
            command()
    assert listing(tmp_path) == before


@needs_links
def test_an_output_keeps_its_mode_and_its_link(finished_run, tmp_path):
    target, link = tmp_path / "private.csv", tmp_path / "link.csv"
    target.touch(0o600)
    link.symlink_to(target)
    tp.predict(finished_run, ["dull"], link)
    assert link.is_symlink() and "dull,bad" in target.read_text(encoding="utf-8")
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["answers.csv", "prepared.parquet", "exported"])
def test_the_drafts_of_killed_writers_go_and_others_stay(
    finished_run, reviews_csv, tmp_path, monkeypatch, name
):
    out, planted = tmp_path / name, plant(tmp_path, [f".{name}.123.partial", ".textprep-notes"])
    kill = "import os, sys; from textprep.base import storage\n"
    kill += "with storage.atomic_path(sys.argv[1]): os._exit(9)"
    assert subprocess.run([sys.executable, "-c", kill, out]).returncode == 9
    [stale] = tmp_path.glob(".textprep-*.partial")
    monkeypatch.setattr("textprep.commands.export.write_onnx", lambda _, path, **__: path.touch())
    with storage.scratch_beside(tmp_path / "other") as live:
        {
            ".csv": lambda: tp.predict(finished_run, reviews_csv, out),
            ".parquet": lambda: tp.prepare(reviews_csv, out, model=finished_run),
            "": lambda: tp.export(finished_run, out),
        }[out.suffix]()
        assert not stale.exists() and live.exists()
        storage.remove_stale_drafts(tmp_path)
        assert live.exists()
    assert {path.name for path in tmp_path.iterdir()} - {f".{name}.textprep-crc32"} == {name, *planted}


def test_a_writer_that_is_just_starting_is_not_taken_for_a_killed_one(tmp_path, monkeypatch):
    def then_another_writer_cleans_up(*arguments, **options):
        mkdir(*arguments, **options)
        storage.remove_stale_drafts(tmp_path)
        assert Path(arguments[0]).is_dir()

    mkdir = os.mkdir
    monkeypatch.setattr(os, "mkdir", then_another_writer_cleans_up)
    tp.Vocab(["a"]).save(tmp_path / "vocab.json")
    assert [path.name for path in tmp_path.iterdir()] == ["vocab.json"]


@needs_resource_limits
def test_standard_output_that_is_cut_short_is_an_error(finished_run, tmp_path):
    rows = tiny.write_csv(tmp_path / "rows.csv", tiny.reviews(400))
    script = 'ulimit -f 8; "$0" -m textprep predict "$1" "$2" > "$3"'
    command = ["bash", "-c", script, sys.executable, finished_run, rows, tmp_path / "out.csv"]
    done = subprocess.run(command, env=os.environ | {"PYTHONUNBUFFERED": "1"}, capture_output=True, text=True)
    assert done.returncode == 2 and "File too large" in done.stderr


def test_a_tilde_works_in_a_runs_paths(commands, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    commands["train"]("~/r", callbacks=[tiny.stop_at(1)])
    assert tp.train(out="~/r", resume=True)["train"]["steps"] == 3
    assert not Path("~").exists()


def test_nested_drafts_leave_room_under_the_limit_of_windows_paths(tmp_path):
    with storage.atomic_path(tmp_path / "model") as folder:
        folder.mkdir()
        with storage.atomic_path(folder / "config.json") as draft:
            draft.touch()
    assert len(str(draft)) - len(str(tmp_path / "model/config.json")) <= 64
