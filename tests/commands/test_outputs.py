"""A command replaces only its own unedited output."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.csv
import pytest

import textprep as tp
from tests import noisy, tiny
from tests.command_line import run_command
from tests.systems import needs_links, needs_resource_limits
from textprep.base import ownership
from textprep.base.storage import checksum
from textprep.inference.predictor import Predictor

OUTPUTS = {
    "predict": "out.csv",
    "select": "out.csv",
    "audit": "out.csv",
    "prepare": "out.parquet",
    "evaluate": "out.html",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = tmp_path_factory.mktemp("outputs") / "run"
    tp.train(noisy.rows(300, seed=0), out=run, method="ngrams")
    return run


@pytest.fixture
def write(run, tiny_model, tmp_path, monkeypatch):
    """Return a function that runs a command into its file in the working folder, and gives its exit code."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    pyarrow.csv.write_csv(noisy.rows(60, seed=1), "labelled.csv")
    pyarrow.csv.write_csv(noisy.rows(60, seed=2).select(["text"]), "new.csv")
    arguments = {
        "predict": [run, "new.csv", "--out"],
        "select": [run, "new.csv", "--count", 5, "--out"],
        "audit": ["labelled.csv", "--model", tiny_model, "--out"],
        "prepare": ["labelled.csv", "--model", tiny_model, "--out"],
        "evaluate": [run, "labelled.csv", "--report"],
    }
    return lambda command, *flags: run_command(command, *arguments[command], OUTPUTS[command], *flags)


@pytest.mark.parametrize("command", OUTPUTS)
def test_only_its_own_unedited_file_is_replaced_unless_told(command, write, tmp_path, monkeypatch, capsys):
    out = Path(OUTPUTS[command])
    out.write_bytes(b"mine")
    assert write(command) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert out.read_bytes() == b"mine"
    assert write(command, "--overwrite") == 0

    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "copy", copy_function=shutil.copyfile))
    assert write(command) == 0
    out.write_bytes(edited := out.read_bytes() + b"\n")
    assert write(command) == 2
    assert out.read_bytes() == edited


def test_another_commands_file_is_refused_before_the_model_is_loaded(write, monkeypatch):
    assert write("select") == 0
    monkeypatch.delattr(Predictor, "load")
    assert write("predict") == 2


def test_a_loaded_model_follows_the_same_rule(run, tmp_path):
    model = tp.load_model(run)
    out = tmp_path / "out.csv"
    out.write_bytes(b"mine")
    with pytest.raises(tp.TextprepError, match="--overwrite"):
        model.predict(["a tiger"], out)
    assert model.predict(["a tiger"], out, overwrite=True) == 1


def test_overwrite_does_not_replace_the_input(write, run):
    assert run_command("predict", run, "new.csv", "--out", "new.csv", "--overwrite") == 2


@pytest.mark.parametrize("command", ["predict", "select", "evaluate"])
def test_a_file_that_appears_during_the_work_is_kept(command, write, monkeypatch):
    out = Path(OUTPUTS[command])
    logits = Predictor.logits

    def while_the_user_saves(self, ids):
        out.write_bytes(b"mine")
        return logits(self, ids)

    monkeypatch.setattr(Predictor, "logits", while_the_user_saves)
    assert write(command) == 2
    assert out.read_bytes() == b"mine"


def test_a_stop_between_the_record_and_the_file_blocks_nothing(write, monkeypatch):
    write_json = ownership.write_json

    def stopping(*arguments):
        write_json(*arguments)
        raise KeyboardInterrupt

    assert write("predict") == 0
    with monkeypatch.context() as patch:
        patch.setattr(ownership, "write_json", stopping)
        assert write("predict", "--top-k", 1) == 130
    assert write("predict") == 0


def test_records_of_other_versions_and_damaged_ones(write, capsys):
    record = Path(".out.csv.textprep-crc32")
    assert write("select") == 0
    record.write_text(str(checksum(Path("out.csv"))), encoding="utf-8")
    assert write("predict") == 2
    assert write("select") == 0
    record.write_text(json.dumps({"version": 99}), encoding="utf-8")
    assert write("select") == 2
    assert "Upgrade textprep" in capsys.readouterr().err
    record.write_bytes(bytes(20))
    assert write("select") == 2
    assert write("select", "--overwrite") == 0


@needs_links
def test_a_link_and_its_target_are_one_output_whatever_the_length_of_the_name(run, tmp_path):
    target = tmp_path / f"{'a' * 245}.csv"
    (tmp_path / "link.csv").symlink_to(target)
    for out in (tmp_path / "link.csv", target):
        assert tp.predict(run, ["a tiger"], out) == 1


@needs_resource_limits
@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("predict big.csv --out out.csv", ".out.csv.textprep-resume"),
        ("predict labelled.csv --out out.csv", "out.csv"),
        ("predict labelled.csv", "standard output"),
        ("evaluate labelled.csv --report out.html", "out.html"),
        ("calibrate labelled.csv --out copy", "copy"),
    ],
)
def test_a_full_disk_names_the_file(arguments, named, write, run):
    pyarrow.csv.write_csv(noisy.rows(1100, seed=3), "big.csv")
    program = (
        "import sys; from tests.systems import limit_file_size; from textprep.cli.main import main; "
        "limit_file_size(500); sys.exit(main())"
    )
    command, *words = arguments.split()
    rest = [word if word.startswith("-") else Path(word).absolute() for word in words]
    with Path("printed").open("wb") as printed:
        done = subprocess.run(
            [sys.executable, "-B", "-c", program, command, run, *rest],
            cwd=Path(__file__).parents[2],
            stdout=printed,
            stderr=subprocess.PIPE,
            text=True,
            check=False,
        )
    assert done.returncode == 2
    assert named in done.stderr.splitlines()[-1]


@pytest.fixture
def write_folder(finished_run, tmp_path, monkeypatch):
    """Return a function that runs `export` or `calibrate` into a folder, and gives its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("textprep.commands.export.write_onnx", lambda _, path, **__: path.write_bytes(b"1"))
    tiny.write_csv(Path("fresh.csv"), tiny.reviews(60, seed=5))

    def write(command, *flags, model=finished_run, out="out"):
        return run_command(command, model, *["fresh.csv"][: command == "calibrate"], "--out", out, *flags)

    return write


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", ["export", "calibrate"])
def test_only_its_own_unedited_folder_is_replaced_unless_told(command, write_folder, capsys):
    Path("out/old").mkdir(parents=True)
    mine = [Path("out/notes.txt"), Path("out/old/config.json")]
    for path in mine:
        path.write_bytes(b"mine")
    assert write_folder(command) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert write_folder(command, "--overwrite") == 0
    written = contents("out")
    assert write_folder(command) == 0
    assert contents("out") == written

    Path("out/README.md").write_bytes(b"mine")
    assert write_folder(command) == 2
    assert contents("out") == written | {Path("out/README.md"): b"mine"}
    assert write_folder(command, "--overwrite") == 0
    assert contents("out") == written
    assert [path.read_bytes() for path in mine] == [b"mine"] * 2


def test_another_commands_folder_is_replaced_whole_and_only_on_request(write_folder):
    assert write_folder("calibrate") == 0
    assert write_folder("export") == 2
    assert write_folder("export", "--overwrite") == 0
    assert [path.name for path in Path("out").glob("model.*")] == ["model.onnx"]


@pytest.mark.parametrize("command", ["export", "calibrate"])
def test_overwrite_spares_the_input_and_any_run(command, write_folder, finished_run):
    shutil.copytree(finished_run, "run")
    assert write_folder("calibrate", out="copy") == 0
    before = contents(".")
    for out in ("copy", "run", "run/model", "fresh.csv"):
        assert write_folder(command, "--overwrite", model="copy", out=out) == 2
    assert contents(".") == before


def test_an_export_does_not_break_a_model_of_the_users(write_folder, finished_run):
    before = contents(shutil.copytree(finished_run / "model", "out"))
    assert write_folder("export", "--overwrite") == 2
    assert contents("out") == before


def test_a_stop_while_a_folder_is_replaced_leaves_no_mixture_and_blocks_nothing(write_folder, monkeypatch):
    move = shutil.move

    def stopping(file, place):
        if file.name == "textprep.json":
            raise KeyboardInterrupt
        move(file, place)

    assert write_folder("calibrate") == 0
    Path("out/notes.txt").write_bytes(b"mine")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", stopping)
        assert write_folder("calibrate", "--rename-labels", "good=fine") == 130
    with pytest.raises(tp.TextprepError, match="is not a model"):
        tp.load_model("out")
    assert write_folder("calibrate") == 0
