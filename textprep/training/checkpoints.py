"""Checkpoints on disk: safetensors and JSON, so that loading one runs no code."""

import json
import logging
import re
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from textprep.base.ownership import OwnedFolder, link
from textprep.base.storage import as_record, check_version, checksum
from textprep.errors import TextprepError
from textprep.model.loading import unmapped
from textprep.training.state import STATE_FILE, State
from textprep.version import WRITTEN_BY

logger = logging.getLogger(__name__)

FORMAT_VERSION = 4
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    state: State
    files: list[str]

    def tensors(self, group: str) -> Tensors:
        name = f"{group}.safetensors"
        stored = load_file(self.folder / name) if name in self.files else {}
        return {key: unmapped(tensor) for key, tensor in stored.items()}


class Checkpoints:
    """A folder of `step-N` folders, each of which is enough to resume from."""

    def __init__(self, owner: OwnedFolder, folder: Path, *, keep: int) -> None:
        self._owner, self._folder, self._keep = owner, folder, keep

    def save(self, state: State, groups: Mapping[str, Tensors]) -> Path:
        target = self._path(state.progress.step)
        if state.progress.step in self._steps():  # Nothing has changed since.
            return target
        try:
            with self._owner.writing(target, may_change=True) as draft:
                draft.mkdir()
                for group, tensors in groups.items():
                    if tensors:
                        save_file(host_copy(tensors), draft / f"{group}.safetensors")
                checksums = {path.name: checksum(path) for path in draft.iterdir()}
                content = {"version": FORMAT_VERSION, **asdict(state), **WRITTEN_BY, "checksums": checksums}
                (draft / STATE_FILE).write_text(
                    json.dumps(content | {"checksum": _checksum(content)}), "utf-8"
                )
        except (OSError, SafetensorError) as error:
            raise TextprepError(
                f"Cannot write the checkpoint {target}: {error}. Earlier checkpoints are intact. "
                "Make room on the disk, then run again with --resume."
            ) from error
        for old in self._steps()[: -self._keep]:
            if old != state.progress.best_step:
                self._owner.remove(self._path(old))
        return target

    def latest(self) -> Checkpoint | None:
        """Return the newest whole checkpoint, or None. Damaged ones after it are set aside."""
        for step in reversed(self._steps()):
            folder = self._path(step)
            if checkpoint := _read(folder):
                return checkpoint
            aside = folder.with_suffix(".damaged")
            with self._owner.writing(aside, may_change=True) as draft:
                draft.mkdir()
                for file in self._owner.own_files(folder):
                    link(file, draft / file.name)
            self._owner.remove(folder)
            logger.warning(
                "The checkpoint of step %d is damaged or incomplete, so it was renamed to %s.", step, aside
            )
        return None

    def _steps(self) -> list[int]:
        folders = {file.parent for file in self._owner.recorded_files() if file.parent.parent == self._folder}
        return sorted(int(path.name[5:]) for path in folders if re.fullmatch(r"step-\d{8,}", path.name))

    def _path(self, step: int) -> Path:
        return self._folder / f"step-{step:08d}"


def host_copy(tensors: Mapping[str, Tensor]) -> Tensors:
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def _read(folder: Path) -> Checkpoint | None:
    try:
        content = json.loads((folder / STATE_FILE).read_bytes())
        version = max(content["version"], 1)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    check_version(version, newest=FORMAT_VERSION, what=f"The checkpoint {folder}")
    try:
        if (version > 1 or "checksum" in content) and content.pop("checksum") != _checksum(content):
            return None
        if any(checksum(folder / name) != value for name, value in content["checksums"].items()):
            return None
        return Checkpoint(folder, as_record(State, content, what=folder), list(content["checksums"]))
    except (FileNotFoundError, ValueError, KeyError, AttributeError):
        return None


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content).encode())
