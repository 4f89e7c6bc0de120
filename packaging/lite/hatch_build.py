"""Put the repository's source into this distribution."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


def source_root(here: Path) -> Path:
    return here if (here / "textprep").is_dir() else here.parents[1]  # An sdist has its own copy.


class VersionHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        module = source_root(Path(self.root)) / "textprep/version.py"
        metadata["version"] = runpy.run_path(str(module))["__version__"]


class SourceHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = source_root(Path(self.root))
        files = [path for path in (root / "textprep").rglob("*") if "__pycache__" not in path.parts]
        for path in filter(Path.is_file, files):
            build_data["force_include"][str(path)] = path.relative_to(root).as_posix()
        licence = "LICENSE" if self.target_name == "sdist" else "textprep/LICENSE"
        build_data["force_include"][str(root / "LICENSE")] = licence
