"""scripts/setup, in a copy of the repository's root, with stand-ins for Python and pip."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs bash")

PYTHON = """#!/bin/sh
if [ "$1" = -c ]; then
  exec "{real}" -S -c "import sys; sys.version_info, sys.version = (3, {minor}), '3.{minor}'; $2"
fi
mkdir -p "$3/bin" && cp "$0" "$3/bin/python"
printf '#!/bin/sh\\necho 3.{minor} >> installs; exit {pip_status}\\n' > "$3/bin/pip" && chmod +x "$3/bin/pip"
"""


@pytest.fixture
def setup(tmp_path):
    (tmp_path / "scripts").mkdir()
    for name in ["scripts/setup", "pyproject.toml", "constraints.txt"]:
        shutil.copy(Path(__file__).parents[1] / name, tmp_path / name)

    def run(minor, *, pip_status=0):
        python = tmp_path / f"python3.{minor}"
        python.write_text(PYTHON.format(real=sys.executable, minor=minor, pip_status=pip_status))
        python.chmod(0o755)
        environment = os.environ | {"PYTHON": str(python)}
        return subprocess.run([tmp_path / "scripts/setup"], env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("minor", [10, 15])
def test_other_pythons_are_refused_before_anything_is_made(setup, tmp_path, minor):
    result = setup(minor)
    assert result.returncode == 2
    assert "3.11 to 3.14" in result.stderr
    assert not (tmp_path / ".venv").exists()


def test_a_corrected_python_gets_a_new_environment_once(setup, tmp_path):
    assert "3.11 to 3.14" in setup(14, pip_status=1).stderr
    assert [setup(12).returncode, setup(12).returncode, setup(11).returncode] == [0, 0, 0]
    assert (tmp_path / "installs").read_text().split() == ["3.14", "3.12", "3.11"]


def test_the_users_own_environment_is_not_deleted(setup, tmp_path):
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/mine").touch()
    assert "Move it away" in setup(12).stderr
    assert (tmp_path / ".venv/mine").exists()
