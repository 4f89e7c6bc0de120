"""Run the manual's examples with the real models, and write their outputs into the pages.

An output is a `text` block after a marker. It shows what the `sh` or `python` block before it printed:

    <!-- output -->                         all of it
    <!-- output: "Test" 4, "Wrote" 1 -->    4 lines from the first that starts with "Test", then 1 more

`...` stands for the lines that a marker leaves out. Lines that tell a time or a speed are never shown.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

from scripts import pages
from scripts.pages import Block, PageError

KEPT = pages.ROOT / "build/outputs"
_PART = r'"([^"]+)" ([1-9]\d*)'
_TIMED = re.compile(r"^This fit will take |\d rows/s| rows a second| times as fast")


def select(printed: str, marker: str) -> str:
    """Return the lines that a marker asks for. Each of its parts is looked for after the part before it."""
    lines = [line.rstrip() for line in printed.rstrip().splitlines() if not _TIMED.search(line)]
    if not lines:
        raise PageError("The block printed nothing.")
    if marker == "output":
        return "\n".join(lines)
    if not re.fullmatch(rf"output: {_PART}(, {_PART})*", marker):
        raise PageError('A marker has the form <!-- output --> or <!-- output: "Test" 4, "Wrote" 1 -->.')
    shown = []
    for start, count in re.findall(_PART, marker):
        first = next((at for at, line in enumerate(lines) if line.lstrip().startswith(start)), None)
        if first is None:
            raise PageError(f'No line starts with "{start}". The block printed:\n{printed}')
        end = first + int(count)
        if end > len(lines):
            raise PageError(f'There are not {count} lines from "{start}" on. The block printed:\n{printed}')
        shown += (["..."] if any(lines[:first]) else lines[:first]) + lines[first:end]
        lines = lines[end:]
    return "\n".join([*shown, "..."] if lines else shown)


def filled(path: Path, printed: dict[Block, str]) -> str:
    """Return the page's text with its outputs. `printed` is what each of its blocks printed."""
    text = path.read_text(encoding="utf-8")
    parts, done, latest = [], 0, ""
    for block in pages.read_blocks(path):
        if not block.marker:
            latest = printed.get(block, "")
            continue
        try:
            output = select(latest, block.marker)
        except PageError as error:
            raise PageError(f"{path.name}, at <!-- {block.marker} -->: {error}") from None
        parts += [text[done : block.span[0]], textwrap.indent(f"{output}\n", block.indent)]
        done = block.span[1]
    return "".join([*parts, text[done:]])


def fill(path: Path) -> None:
    """Follow a page in a temporary folder, and write its outputs into it."""
    needs_run = pages.uses_first_run(path)
    if needs_run and not (KEPT / "printed.txt").exists():
        shutil.rmtree(KEPT / "run", ignore_errors=True)
        pages.train_first_run(KEPT)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        printed = pages.follow(path, folder, KEPT if needs_run else None)
    for place in (folder, KEPT):  # A reader's folder is another, so paths are shown as relative ones.
        printed = {block: text.replace(f"{place}{os.sep}", "") for block, text in printed.items()}
    path.write_text(filled(path, printed), encoding="utf-8", newline="\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m scripts.outputs", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("pages", nargs="*", type=Path, metavar="PAGE", help="default: all that have outputs")
    parser.add_argument("--reuse", action="store_true", help="start from the last call's `run`, in build/")
    given = parser.parse_args()
    if not given.reuse:
        shutil.rmtree(KEPT, ignore_errors=True)
    os.environ["TEXTPREP_CACHE"] = str(KEPT / "cache")  # Outputs must not depend on the user's own runs.
    with_outputs = (path for path in pages.PAGES if any(block.marker for block in pages.read_blocks(path)))
    for path in given.pages or with_outputs:
        print(f"Following {path}")
        try:
            fill(path.resolve())
        except PageError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
