"""Take parts out of the manual's pages, and check their links. `scripts.pages` reads and follows them."""

import re
import sys

from scripts import pages
from scripts.pages import ROOT as ROOT


def blocks(path, language):
    return [block.code for block in pages.read_blocks(path) if block.language == language]


def run_page(path, folder, monkeypatch):
    """Follow a page, stay in its folder, and return the module of its Python blocks."""
    monkeypatch.chdir(folder)
    pages.follow(path, folder)
    return sys.modules[pages.module_name(path)]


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
    return pages.BLOCK.sub("", path.read_text(encoding="utf-8"))
