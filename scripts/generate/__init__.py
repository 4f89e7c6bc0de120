"""The files that are made from the settings and the docstrings. A test fails if one is out of date."""

from pathlib import Path

from scripts.generate import functions, keywords, reference

ROOT = Path(__file__).resolve().parents[2]
MAKERS = {
    "textprep/config/keywords.py": keywords.module,
    "docs/reference/commands.md": reference.commands_page,
    "docs/reference/settings.md": reference.settings_page,
    "docs/reference/functions.md": functions.page,
}
