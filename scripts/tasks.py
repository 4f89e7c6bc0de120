"""Set up .venv, then run the quick example or the tests. The scripts beside this file call it.

Usage: tasks.py setup [EXTRA] | quickstart [FLAGS] | test [PYTEST ARGUMENTS]

It needs only the standard library, and must start on a Python that is too old, in order to say so.
"""

from __future__ import annotations

import ast
import os
import shutil
import signal
import subprocess
import sys
import zlib
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[1]
OLDEST = (3, 11)
NEWEST = (3, 14)
ADVICE = (
    "The tested versions have wheels for Python 3.11 to 3.14. "
    "Set the variable PYTHON to one of them, such as python3.12, and run the command again."
)


def fail(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


def program(name: str) -> Path:
    """A program of the virtual environment."""
    return ROOT / ".venv" / (f"Scripts/{name}.exe" if os.name == "nt" else f"bin/{name}")


def version_of(python: Path | str) -> tuple[int, ...]:
    """It is empty if that Python does not run."""
    command = [python, "-c", "import sys; print(sys.version_info[:3])"]
    try:
        return ast.literal_eval(subprocess.check_output(command, text=True))
    except (OSError, subprocess.CalledProcessError):
        return ()


def is_supported(version: tuple[int, ...]) -> bool:
    return OLDEST <= version[:2] <= NEWEST


def make_environment() -> None:
    """Keep a usable .venv, unless PYTHON asks for another version."""
    folder = ROOT / ".venv"
    present = version_of(program("python"))
    wanted = version_of(sys.executable)
    if program("pip").exists() and is_supported(present) and (present == wanted or not os.getenv("PYTHON")):
        return
    if not is_supported(wanted):
        fail(f"textprep cannot be set up with {sys.executable}. {ADVICE}")
    if folder.exists() and not any(folder.glob("installed-*")):
        fail("This script did not make .venv, which has another Python or no pip. Move it away first.")
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
    (folder / "installed-nothing").touch()  # It marks the folder as ours, even if the next steps fail.
    if subprocess.call([sys.executable, "-m", "venv", folder]):
        fail(f"{sys.executable} could not make .venv. On Debian and Ubuntu, install python3-venv.")


def setup(extra: str = "") -> None:
    """Install textprep at the tested versions, unless that has been done."""
    make_environment()
    stamp = ROOT / ".venv" / f"installed-{extra or 'core'}"
    requirements = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    checksum = str(zlib.crc32(requirements))
    if stamp.exists() and stamp.read_text() == checksum:
        return
    print("Installing into .venv, which takes a few minutes the first time.", file=sys.stderr)
    package = f".[{extra}]" if extra else "."
    options = ["--quiet", "--constraint", "constraints.txt", "--editable", package]
    if subprocess.call([program("pip"), "install", *options], cwd=ROOT):
        fail(f"pip failed, and its message is above. {ADVICE}")
    stamp.write_text(checksum)


def run_python(*arguments: Path | str) -> NoReturn:
    """Hand this process over to the environment's Python, which then gets Ctrl-C itself."""
    command = [str(program("python")), *map(str, arguments)]
    if os.name != "nt":
        os.execv(command[0], command)
    process = subprocess.Popen(command)  # On Windows, exec would return to the prompt at once.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.exit(process.wait())


def quickstart(*flags: str) -> NoReturn:
    setup()
    run_python(ROOT / "examples/sst2.py", "--quick", "--allow-sample", *flags)


def test(*arguments: str) -> NoReturn:
    setup("dev")
    os.chdir(ROOT)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Many tests start a Python of their own.
    folders = [str(ROOT / "tests/startup"), os.getenv("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    # xdist would run the files with the fewest tests last, and the emulator's would then leave a core idle.
    workers = ["--numprocesses", "2", "--dist", "loadfile", "--no-loadscope-reorder"]
    options = ["--quiet", *workers, "-m", "not slow"]
    run_python("-m", "pytest", *options, *arguments)  # A later -m replaces the first.


if __name__ == "__main__":
    {"setup": setup, "quickstart": quickstart, "test": test}[sys.argv[1]](*sys.argv[2:])
