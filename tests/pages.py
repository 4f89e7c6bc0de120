"""Run the Python blocks of a Markdown page as a reader would: in order, in one module, in an empty folder."""

import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parents[1]
_BLOCK = re.compile(r"^( *)```python *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def run_page(path, folder, monkeypatch):
    page = ModuleType(f"page_{path.stem.replace('-', '_')}")
    monkeypatch.setitem(sys.modules, page.__name__, page)  # So that the page's functions pickle.
    monkeypatch.chdir(folder)
    text = path.read_text(encoding="utf-8")
    for block in _BLOCK.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(2))  # A traceback then shows the page's line.
        exec(compile(lines_before + textwrap.dedent(block[2]), path, "exec"), vars(page))
    return page
