"""Follow a Markdown page as a reader would: its blocks in order, in an empty folder.

`python` blocks run, and so do the `textprep` commands of `sh` blocks. A block that needs what a test lacks,
such as a cluster, a GPU or a data set, is marked `py` or `bash`.
"""

import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from itertools import pairwise
from pathlib import Path
from types import ModuleType

import pytest

from tests import tiny
from tests.command_line import run_command
from tests.systems import IS_WINDOWS
from textprep.config.topics import DEFAULT_MODEL, SENTENCE_MODEL

ROOT = Path(__file__).resolve().parents[1]
_BLOCK = re.compile(r"^( *)```(\w*) *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
_SHELL_OPERATORS = {"|", "<", ">", ">>", "&&"}


def blocks(path, *languages):
    """Each block's code, after blank lines that keep the page's line numbers."""
    text = path.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(3)) + textwrap.dedent(block[3])
        for block in _BLOCK.finditer(text)
        if block[2] in languages
    ]


def run_page(path, folder, monkeypatch):
    """Run the Python blocks in one module, and return it."""
    page = ModuleType(f"page_{path.stem.replace('-', '_')}")
    monkeypatch.setitem(sys.modules, page.__name__, page)  # So that the page's functions pickle.
    monkeypatch.chdir(folder)
    for code in blocks(path, "python"):
        exec(compile(code, path, "exec"), vars(page))
    return page


def shell_lines(path, *languages):
    """The words of each line that names `textprep`."""
    lines = "\n".join(blocks(path, *languages)).replace("\\\n", " ").splitlines()
    return [
        words
        for line in lines
        if "textprep" in line and "textprep" in (words := shlex.split(line, comments=True))
    ]


def commands(path):
    """The lines that run: those that start with `textprep`, or pipe a file into it."""
    return [words for words in shell_lines(path, "sh") if words[0] in ("textprep", "cat")]


def run_commands(path, folder, model, monkeypatch):
    monkeypatch.chdir(folder)
    _stand_in(DEFAULT_MODEL, model)
    is_auto = any("train" in words and not {"--method", "--model"} & set(words) for words in commands(path))
    if not is_auto:  # auto tells the language by this model's words.
        _stand_in(SENTENCE_MODEL, model)
    for words in commands(path):
        _supply_inputs(words, model)
        if ("--out", "run") in pairwise(words) and not {"--resume", "--overwrite"}.intersection(words):
            shutil.rmtree(folder / "run", ignore_errors=True)  # Each of a page's examples may use this name.
        if "--trials" in words:  # Each trial starts a process.
            place = words.index("--trials") + 1
            words[place] = str(max(int(words[place]) // 10, 1))
        assert _exit_code(words) == 0, f"{path.name}: {shlex.join(words)}"


def _exit_code(words):
    if not _SHELL_OPERATORS.intersection(words):
        return run_command(*words[1:])
    if IS_WINDOWS:
        pytest.skip("The page goes on with a pipe in sh, which Windows lacks")
    spelled = {word: word for word in _SHELL_OPERATORS} | {
        "textprep": shlex.join([sys.executable, "-m", "textprep"])
    }
    line = " ".join(spelled.get(word) or shlex.quote(word) for word in words)
    return subprocess.run(["bash", "-o", "pipefail", "-c", line], check=False).returncode


def _supply_inputs(words, model):
    """Make what a page takes for granted: labelled files, the hub's models, and a finished run in `run`."""
    for before, word in pairwise(words):
        is_output = before in ("--out", ">", ">>") and "--resume" not in words
        if is_output or Path(word).exists():
            continue
        if re.fullmatch(r"[\w-]+\.(csv|jsonl)", word):
            _write_reviews(Path(word))
        elif Path(word).parts[:1] == ("run",):
            _write_reviews(Path("tickets.csv"))
            dev = tiny.write_csv(Path("first-dev.csv"), tiny.reviews(150, seed=1))  # Enough for --abstain.
            assert run_command("train", "--train", "tickets.csv", "--dev", dev, "--out", "run") == 0
        elif before == "--model" and word.count("/") == 1:
            _stand_in(word, model)


def _write_reviews(path):
    is_new_to_the_model = path.stem.endswith(("fresh", "march", "labelled", "dev", "-test"))
    rows = tiny.reviews(120 if path.stem == "test" else 40, seed=path.stem if is_new_to_the_model else 0)
    if path.stem in ("march", "unlabelled"):
        tiny.write_csv(path, [row[:1] for row in rows], "text")
    elif path.stem == "customers":
        rows = [
            (*row, f"customer {number // 4}", f"2024-01-{number % 28 + 1:02}")
            for number, row in enumerate(rows)
        ]
        tiny.write_csv(path, rows, "text,label,customer,date")
    elif path.suffix == ".csv":
        tiny.write_csv(path, rows)
    else:
        path.write_text("".join(f'{{"text": "{text}", "label": "{label}"}}\n' for text, label in rows))


def _stand_in(hub_name, model):
    """A folder is looked for before a hub model of the same name."""
    shutil.copytree(model, hub_name)


def broken_links(path):
    """The links to files and headings of the repository that lead nowhere."""
    broken = []
    for link in re.findall(r"\]\(([^):\s]+)\)", re.sub(r"`[^`\n]*`", "", _prose(path))):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in _anchors(target)):
            broken.append(link)
    return broken


def _anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", _prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _prose(path):
    return _BLOCK.sub("", path.read_text(encoding="utf-8"))
