"""Keep this machine's paths out of the files that people pass on."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# Where a path starts: at the root, at a drive, at a network share or in the home folder.
_ROOT = re.compile(r"""(?<![^\s'"(\[=,:])(~?/(?![\s/])|[A-Za-z]:[\\/](?!/)|~\\|\\\\(?=\w))""")
# A run's `model` folder keeps the name of its run, without which all such folders would look alike.
_SEPARATOR = re.compile(r"[\\/](?=\S)(?!model(?![\w\\/-]|\.\w))")
_BREAK = re.compile(r"""[\s'",]""")


def without_paths(value: Any) -> Any:
    """Cut each absolute path down to its last name, in a text or in the texts of a list or a mapping."""
    if isinstance(value, Mapping):
        return {name: without_paths(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(without_paths, value))
    if not isinstance(value, str):
        return value
    parts = []
    position = 0
    while root := _ROOT.search(value, position):
        parts.append(value[position : root.start()])
        position = _start_of_name(value, root)
    return "".join([*parts, value[position:]])


def _start_of_name(text: str, root: re.Match[str]) -> int:
    """Find where a path's last name starts. A path goes on past a space only if such a folder exists."""
    start = root.end()
    for separator in _SEPARATOR.finditer(text, start):
        has_break = _BREAK.search(text, start, separator.start())
        if not has_break or _is_folder(text[root.start() : separator.start()]):
            start = separator.end()
    return start


def _is_folder(text: str) -> bool:
    try:
        return Path(text).expanduser().is_dir()
    except (OSError, RuntimeError):  # The text may be too long for a path, or there may be no home folder.
        return False
