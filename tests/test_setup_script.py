"""scripts/tasks.py, in a copy of the repository's root, with stand-ins for Python and pip."""

import os
import shutil
import subprocess
import sys

import pytest

from scripts import tasks


@pytest.fixture
def setup(tmp_path, monkeypatch, capsys):
    for name in ["pyproject.toml", "constraints.txt"]:
        shutil.copy(tasks.ROOT / name, tmp_path / name)
    monkeypatch.setattr(tasks, "ROOT", tmp_path)
    monkeypatch.setenv("PYTHON", "chosen")

    def run(minor, *, pip_status=0):
        def version_of(python):
            if python == sys.executable:
                return (3, minor)
            return (3, int(python.read_text(encoding="utf-8"))) if python.exists() else ()

        def call(command, **_):
            if "venv" in command:
                tasks.program("pip").parent.mkdir()
                tasks.program("pip").touch()
                tasks.program("python").write_text(str(minor))
                return 0
            with (tmp_path / "installs").open("a") as file:
                print(f"3.{tasks.program('python').read_text(encoding='utf-8')}", file=file)
            return pip_status

        monkeypatch.setattr(tasks, "version_of", version_of)
        monkeypatch.setattr(subprocess, "call", call)
        try:
            tasks.setup()
        except SystemExit as stop:
            return stop.code, capsys.readouterr().err
        return 0, capsys.readouterr().err

    return run


@pytest.mark.parametrize("minor", [10, 15])
def test_other_pythons_are_refused_before_anything_is_made(setup, tmp_path, minor):
    status, message = setup(minor)
    assert status == 2
    assert "3.11 to 3.14" in message
    assert not (tmp_path / ".venv").exists()


def test_a_corrected_python_gets_a_new_environment_once(setup, tmp_path):
    assert "3.11 to 3.14" in setup(14, pip_status=1)[1]
    assert [setup(minor)[0] for minor in (12, 12, 11)] == [0, 0, 0]
    assert (tmp_path / "installs").read_text(encoding="utf-8").split() == ["3.14", "3.12", "3.11"]


def test_the_users_own_environment_is_not_deleted(setup, tmp_path):
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/mine").touch()
    assert "Move it away" in setup(12)[1]
    assert (tmp_path / ".venv/mine").exists()


def test_a_pythons_version_is_read_from_it(tmp_path):
    assert tasks.version_of(sys.executable) == sys.version_info[:3]
    assert tasks.version_of(tmp_path / "missing") == ()


@pytest.mark.parametrize("name", ["quickstart", "test"])
def test_each_systems_script_passes_on_its_arguments_and_the_exit_status(name, tmp_path):
    folder = tmp_path / "a clone"
    shutil.copytree(tasks.ROOT / "scripts", folder)
    (folder / "tasks.py").write_text("import sys; print(sys.argv[1:]); sys.exit(7)")
    script = folder / (f"{name}.cmd" if os.name == "nt" else name)
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run([script, "-k", "one"], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (7, str([name, "-k", "one"]))
