"""Checkpoints on disk: safetensors and JSON, so that loading one runs no code."""

import json
import logging
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from textprep.errors import TextprepError
from textprep.storage import atomic_path, check_version, remove, remove_drafts

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_STATE = "state.json"
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    state: dict[str, Any]

    def tensors(self, group: str) -> Tensors:
        name = f"{group}.safetensors"
        return load_file(self.folder / name) if name in self.state["checksums"] else {}


class Checkpoints:
    """A folder of `step-N` folders, each whole in itself. `identity` says which run they belong to."""

    def __init__(self, folder: Path, identity: Mapping[str, Any], *, keep: int) -> None:
        self._folder, self._identity, self._keep = folder, identity, keep

    def save(
        self, step: int, state: dict[str, Any], groups: Mapping[str, Tensors], *, best_step: int
    ) -> Path:
        target = self._path(step)
        if target.exists():  # Nothing has changed since, and replacing it would put it at risk.
            return target
        try:
            with atomic_path(target) as draft:
                draft.mkdir()
                for group, tensors in groups.items():
                    if tensors:
                        save_file(host_copy(tensors), draft / f"{group}.safetensors")
                checksums = {path.name: _checksum(path) for path in draft.iterdir()}
                whole = {
                    "version": FORMAT_VERSION,
                    "identity": self._identity,
                    "checksums": checksums,
                    **state,
                }
                (draft / _STATE).write_text(json.dumps(whole), encoding="utf-8")
        except (OSError, SafetensorError) as error:
            raise TextprepError(
                f"Cannot write the checkpoint {target}: {error}. Earlier checkpoints are whole. "
                "Make room on the disk, then run again with --resume."
            ) from error
        for old in steps_in(self._folder)[: -self._keep]:
            if old != best_step:
                # Renamed first, so that a kill leaves no half-deleted checkpoint.
                remove(self._path(old).rename(self._folder / f".old-{old}.partial"))
        return target

    def latest(self) -> Checkpoint | None:
        """The newest whole checkpoint. Damaged ones after it are set aside."""
        remove_drafts(self._folder)
        for step in reversed(steps_in(self._folder)):
            folder = self._path(step)
            if checkpoint := _read(folder):
                check_same_run(checkpoint.state["identity"], self._identity)
                return checkpoint
            aside = folder.with_suffix(".damaged")
            remove(aside)
            folder.rename(aside)
            logger.warning("The checkpoint of step %d is damaged or incomplete; it is now %s.", step, aside)
        return None

    def _path(self, step: int) -> Path:
        return self._folder / f"step-{step:08d}"


def steps_in(folder: Path) -> list[int]:
    return sorted(
        int(path.name[5:]) for path in folder.glob("step-*") if re.fullmatch(r"step-\d{8,}", path.name)
    )


def check_same_run(stored: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Refuse to continue with other settings or data. Settings added by later releases are not compared."""
    changes = [
        f"{name} was {value!r} and is now {current['settings'].get(name)!r}"
        for name, value in stored["settings"].items()
        if current["settings"].get(name) != value
    ]
    # Many settings change the batches too, so the data is blamed only when they are the same.
    changes = changes or [
        f"the {name} data has changed"
        for name, digest in stored["data"].items()
        if current["data"][name] != digest
    ]
    if changes:
        raise TextprepError(
            f"Cannot resume: {'; '.join(changes)}. Undo the change, or begin a new run in another folder "
            "or with --overwrite."
        )


def host_copy(tensors: Mapping[str, Tensor]) -> Tensors:
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def _read(folder: Path) -> Checkpoint | None:
    try:
        state = json.loads((folder / _STATE).read_bytes())
        check_version(state["version"], newest=FORMAT_VERSION, what=f"The checkpoint {folder}")
        whole = all(_checksum(folder / name) == checksum for name, checksum in state["checksums"].items())
    except TextprepError:
        raise
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    return Checkpoint(folder, state) if whole else None


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(2**22):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
