"""Put the repository's source into this distribution."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SourceHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        root = here if (here / "textprep").is_dir() else here.parents[1]  # An sdist has its own copy.
        files = [path for path in (root / "textprep").rglob("*") if "__pycache__" not in path.parts]
        for path in filter(Path.is_file, files):
            build_data["force_include"][str(path)] = path.relative_to(root).as_posix()
        licence = "LICENSE" if self.target_name == "sdist" else "textprep/LICENSE"
        build_data["force_include"][str(root / "LICENSE")] = licence
