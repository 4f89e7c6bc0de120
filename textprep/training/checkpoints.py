"""Checkpoints on disk: safetensors and JSON, so that loading one runs no code."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from textprep.errors import TextprepError
from textprep.ownership import OwnedFolder, link
from textprep.storage import check_version, checksum

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_STATE = "state.json"
_GROUPS = ("weights", "optimizer", "best_weights", "best_outputs")
FILES = [_STATE, *(f"{group}.safetensors" for group in _GROUPS)]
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

    def __init__(self, owner: OwnedFolder, folder: Path, identity: Mapping[str, Any], *, keep: int) -> None:
        self._owner, self._folder, self._identity, self._keep = owner, folder, identity, keep

    def save(
        self, step: int, state: dict[str, Any], groups: Mapping[str, Tensors], *, best_step: int
    ) -> Path:
        target = self._path(step)
        if step in self._steps():  # Nothing has changed since, and replacing it would put it at risk.
            return target
        try:
            with self._owner.writing(target, may_change=True) as draft:
                draft.mkdir()
                for group, tensors in groups.items():
                    if tensors:
                        save_file(host_copy(tensors), draft / f"{group}.safetensors")
                checksums = {path.name: checksum(path) for path in draft.iterdir()}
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
        for old in self._steps()[: -self._keep]:
            if old != best_step:
                self._owner.remove(self._path(old))
        return target

    def latest(self) -> Checkpoint | None:
        """The newest whole checkpoint. Damaged ones after it are set aside."""
        for step in reversed(self._steps()):
            folder = self._path(step)
            if checkpoint := _read(folder):
                check_same_run(checkpoint.state["identity"], self._identity)
                return checkpoint
            aside = folder.with_suffix(".damaged")
            with self._owner.writing(aside, may_change=True) as draft:
                draft.mkdir()
                for file in self._owner.own_files(folder):
                    link(file, draft / file.name)
            self._owner.remove(folder)
            logger.warning("The checkpoint of step %d is damaged or incomplete; it is now %s.", step, aside)
        return None

    def _steps(self) -> list[int]:
        folders = {file.parent for file in self._owner.recorded_files() if file.parents[1] == self._folder}
        return sorted(int(path.name[5:]) for path in folders if re.fullmatch(r"step-\d{8,}", path.name))

    def _path(self, step: int) -> Path:
        return self._folder / f"step-{step:08d}"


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
        whole = all(checksum(folder / name) == value for name, value in state["checksums"].items())
    except TextprepError:
        raise
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    return Checkpoint(folder, state) if whole else None
