"""Read a Markdown page's blocks, and run them as a reader would: in order, in a copy of examples/tickets.

`python` blocks run, and so do the `textprep`, `head -n` and `cat` lines of `sh` blocks. A block that needs
more, such as a cluster, a GPU or a data set, is marked `py` or `bash`. The tests of the manual and
`scripts.outputs` both follow pages in this way.
"""

import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import BytesIO, TextIOWrapper
from itertools import pairwise
from pathlib import Path
from types import ModuleType

from textprep.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE_FILES = ROOT / "examples/tickets"
FIRST_TRAINING = ["textprep", "train", "--train", "tickets.csv", "--out", "run"]
BLOCK = re.compile(
    r"(?:<!-- (?P<marker>output\b.*?) *-->\s*?)?"
    r"^(?P<indent> *)```(?P<language>\w*) *\n(?P<code>(?s:.*?))^(?P=indent)```",
    re.MULTILINE,
)
_SHELL_OPERATORS = {"|", "<", ">", ">>", "&&"}
_NAMES_RUN = re.compile(r"""[ "']run["'/\s]""")


class PageError(Exception):
    """A page cannot be followed, or its outputs cannot be filled in."""


@dataclass(frozen=True)
class Block:
    """A fenced block. Its `code` starts with blank lines that keep the page's line numbers."""

    language: str
    code: str
    marker: str | None
    indent: str
    span: tuple[int, int]

    def shell_lines(self) -> list[list[str]]:
        """Split each line that names `textprep`, or shows a file, into words."""
        lines = self.code.replace("\\\n", " ").splitlines()
        return [
            shlex.split(line, comments=True) for line in lines if re.search("textprep|^head |^cat ", line)
        ]

    def commands(self) -> list[list[str]]:
        """Return the shell lines that run."""
        lines = self.shell_lines() if self.language == "sh" else []
        return [words for words in lines if words and words[0] in ("textprep", "head", "cat")]

    @property
    def runs(self) -> bool:
        return self.language == "python" or bool(self.commands())


def read_blocks(path: Path) -> list[Block]:
    text = path.read_text(encoding="utf-8")
    return [
        Block(
            found["language"],
            "\n" * text.count("\n", 0, found.start("code")) + textwrap.dedent(found["code"]),
            found["marker"],
            found["indent"],
            found.span("code"),
        )
        for found in BLOCK.finditer(text)
    ]


def needs_shell(words: list[str]) -> bool:
    return words[0] == "cat" or bool(_SHELL_OPERATORS.intersection(words))


def train_first_run(folder: Path) -> None:
    """Make the `run` that most pages start from, and keep what its training printed."""
    shutil.copytree(EXAMPLE_FILES, folder, dirs_exist_ok=True)
    with chdir(folder), _printed() as output:
        status = main(FIRST_TRAINING[1:])
    if status:
        raise PageError(f"{shlex.join(FIRST_TRAINING)} failed:\n{_text_of(output)}")
    (folder / "printed.txt").write_text(_text_of(output), encoding="utf-8")


def uses_first_run(path: Path) -> bool:
    return any(block.runs and _NAMES_RUN.search(block.code) for block in read_blocks(path))


def follow(path: Path, folder: Path, first_run: Path | None = None) -> dict[Block, str]:
    """Run a page in `folder`, and return what each block printed.

    `first_run` is a folder of `train_first_run`. If the page shows that training, it is replayed there.
    """
    shutil.copytree(EXAMPLE_FILES, folder, dirs_exist_ok=True)
    blocks = [block for block in read_blocks(path) if block.runs]
    trains_run = any(("--out", "run") in pairwise(words) for one in blocks for words in one.commands())
    if first_run and not trains_run:
        shutil.copytree(first_run / "run", folder / "run")
    module = ModuleType(module_name(path))
    sys.modules[module.__name__] = module  # So that the page's functions pickle.
    printed = {}
    with chdir(folder):
        for block in blocks:
            with _printed() as output:
                if block.language == "python":
                    exec(compile(block.code, path, "exec"), vars(module))
                for words in block.commands():
                    if _exit_status(words, first_run):
                        raise PageError(f"{path.name}: {shlex.join(words)} failed:\n{_text_of(output)}")
            printed[block] = _text_of(output)
    return printed


def module_name(path: Path) -> str:
    """Name the module in which all of a page's Python blocks run."""
    return f"page_{path.stem.replace('-', '_')}"


def _exit_status(words: list[str], first_run: Path | None) -> int:
    """Run a line, in this process if possible, which saves importing torch again."""
    if needs_shell(words):
        return _run_in_bash(words)
    if first_run and words == FIRST_TRAINING:
        shutil.copytree(first_run / "run", "run")
        print((first_run / "printed.txt").read_text(encoding="utf-8"), end="")
        return 0
    if words[0] == "head":  # Windows has no such program.
        _, _, count, name = words
        print(*Path(name).read_text(encoding="utf-8").splitlines()[: int(count)], sep="\n")
        return 0
    try:
        return main(words[1:])
    except SystemExit as stop:  # argparse ends in this way.
        return int(stop.code or 0)


def _run_in_bash(words: list[str]) -> int:
    spelled = {word: word for word in _SHELL_OPERATORS}
    spelled["textprep"] = shlex.join([sys.executable, "-m", "textprep"])
    line = " ".join(spelled.get(word) or shlex.quote(word) for word in words)
    command = ["bash", "-o", "pipefail", "-c", line]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    print(done.stdout.decode(), end="")
    return done.returncode


@contextmanager
def _printed() -> Iterator[TextIOWrapper]:
    """Collect standard output and standard error in one stream, in the order of their writing."""
    stream = TextIOWrapper(BytesIO(), encoding="utf-8", newline="\n", write_through=True)
    with redirect_stdout(stream), redirect_stderr(stream):
        yield stream


def _text_of(stream: TextIOWrapper) -> str:
    stream.seek(0)
    return stream.read()
