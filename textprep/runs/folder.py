"""A run's folder: what it holds, and when a new run may write to it."""

import copy
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from textprep.config.loading import read_config_file, save_settings
from textprep.config.settings import FileRunSettings
from textprep.config.topics import RunSettings
from textprep.data.opening import files_among
from textprep.data.versions import CURRENT_RULES, RunRules
from textprep.errors import TextprepError
from textprep.hub import ModelFiles
from textprep.inference import model_folder
from textprep.ownership import FORMAT_VERSION, RECORD_FILE, OwnedFolder
from textprep.splits import history
from textprep.storage import StrPath, check_not_an_input, read_json
from textprep.training.state import CHECKPOINT_FILES

logger = logging.getLogger(__name__)

METRICS_VERSION = 1

# Patterns that tell our files from another tool's of the same name.
_REPORT = '<p class="kind">textprep '
_CHECKPOINT = r'^\{"version": (\d+), "identity": \{"settings"'
_SEARCH = r'^\{\n  "version": 1,\n  "worker": "\w{32}",\n  "shared": (true|false)'
_RUN_FILES = {
    "settings.json": r'(?s)^\{\n  "version": 1,.*"keep_checkpoints"',
    "metrics.json": r'^\{\n  "version": 1,\n  "title"',
    "log.jsonl": r'^(\{"kind": |$)',
    "report.html": _REPORT,
}
_SEARCH_FILES = {
    "search.json": _SEARCH,
    "best.html": _REPORT,
    "best.json": '"metric"',
    "trials.json": '"direction"',
    "model/trial.json": '"trial"',
}


class RunFolder(OwnedFolder):
    def __init__(self, path: StrPath, *, is_resumed: bool = False) -> None:
        super().__init__(path)
        self.is_resumed = is_resumed
        self.logits_in_use: set[Path] = set()  # The files of a teacher's logits that this run needs.
        self.model = self.path / "model"
        self.card = self.model / "README.md"
        self.row_keys = self.path / history.FILE_NAME
        self.metrics = self.path / "metrics.json"  # Written last: it marks the run as finished.
        self.settings = self.path / "settings.json"
        self.report = self.path / "report.html"
        self.predictions = self.path / "predictions.csv"
        self.log = self.path / "log.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self.teacher = self.path / "teacher"  # Its logits.
        self.search = self.path / "search.json"
        self.folds = self.path / "folds"  # Only while the run cross-validates.
        self.is_fold = False

    def for_fold(self, number: int) -> "RunFolder":
        """Return this folder as one fold's training sees it, with a log and checkpoints of its own."""
        view = copy.copy(self)
        view.is_fold = True
        view.log = self.folds / "log.jsonl"
        view.checkpoints = self.folds / f"checkpoints-{number}"
        return view

    def check_can_train(self, settings: RunSettings) -> None:
        steps = self.checkpoints.glob("step-????????")
        in_checkpoints = [step / name for step in steps for name in CHECKPOINT_FILES]
        self.check_outputs(settings, [self.settings, self.log, self.checkpoints / "step-", *in_checkpoints])
        is_search = self.own_files(self.search)
        if settings.overwrite or (settings.resume and not is_search):
            return
        if is_search or self.own_files(self.metrics):
            held = "search" if is_search else "finished run"
            raise TextprepError(f"{self.path} holds a {held}. Choose another --out, or add --overwrite.")
        # A run that died before its first checkpoint has left nothing of value.
        if self.own_files(self.checkpoints) or self.own_files(self.model):
            raise TextprepError(
                f"{self.path} holds an unfinished run. Continue it with --resume, or add --overwrite."
            )

    def check_outputs(self, settings: RunSettings, others: Iterable[Path]) -> None:
        """Refuse, before any work, if the run would have to replace an input or someone else's file."""
        if (self.path / "model.safetensors").exists():
            raise TextprepError(f"{self.path} is a model's folder. Choose another --out.")
        splits = settings.inputs() if isinstance(settings, FileRunSettings) else []
        inputs = [file for split in splits for file in files_among(split)]
        has_test = getattr(settings, "test", None) is not None
        check_not_an_input(self.recorded_files(), inputs)
        # In a folder that is new to us, these would pass for the run's own even if it never wrote to them.
        is_new = not self.record.files
        model = [self.model] if is_new else [self.model / name for name in model_folder.FILES]
        predictions = [self.predictions] if has_test or is_new else []
        if self.model.is_dir() and not any(self.model.iterdir()):
            model = []
        self.check_free([*model, *predictions, self.row_keys, self.metrics, self.report, *others])

    def may_write_card(self) -> bool:
        if is_taken := os.path.lexists(self.card) and self.own_files(self.card) != [self.card]:
            logger.warning(
                "%s was written or edited outside textprep, so the file is kept and no model card is "
                "written.",
                self.card,
            )
        return not is_taken

    def holds_model(self, model: ModelFiles) -> bool:
        return model.folder is not None and model.folder.resolve() == self.model.resolve()

    def settings_to_resume(self) -> dict[str, Any]:
        """Return nothing where the run is not resumed, or would start afresh."""
        has_run = self.is_resumed and (self.own_files(self.checkpoints) or self.own_files(self.metrics))
        return read_config_file(self.settings) if has_run and self.own_files(self.settings) else {}

    def rules(self) -> RunRules:
        return RunRules(self.record.began_in_version) if self.is_resumed else CURRENT_RULES

    def begin_training(self, settings: RunSettings) -> None:
        if self.is_fold:
            self.claim(self.log)
            self.folds.mkdir(exist_ok=True)
            return
        self.begin(afresh=not self.is_resumed)
        self.claim(self.settings, self.log)
        save_settings(settings, self.settings)

    def begin(self, *, afresh: bool) -> None:
        """Delete an earlier run's results. Its model and its row keys stay until new ones replace them."""
        self.remove(self.metrics)
        stale = {self.report, self.predictions}
        if afresh:
            self.record.began_in_version = FORMAT_VERSION
            stale = {self.path / Path(name).parts[0] for name in self.record.files}
            stale -= {self.model, self.row_keys, self.settings, self.teacher}
            stale |= set(self.own_files(self.teacher)) - self.logits_in_use
        for path in sorted(stale):
            self.remove(path)

    def _recognise_files(self, *, has_record: bool) -> None:
        """A checkpoint may have been copied here by itself, as from a backup."""
        states = set(self.checkpoints.glob("step-????????/state.json")) - set(self.recorded_files())
        versions = {state.parent: int(match[1]) for state in states if (match := _find(_CHECKPOINT, state))}
        found = [step / name for step in versions for name in CHECKPOINT_FILES]
        if not has_record:
            found += self._files_without_record()
            if _find(re.escape(history.RECORD), self.row_keys):
                found.append(self.row_keys)
            if found and (versions or self.row_keys not in found):
                self.record.began_in_version = min(max(versions.values(), default=1), FORMAT_VERSION)
        self.record.files |= dict.fromkeys(map(self._name, found))

    def _files_without_record(self) -> Iterator[Path]:
        """Version 1 kept no record, and a copy of a folder may have lost its hidden files."""
        search = _find(_SEARCH, self.search)
        patterns = _RUN_FILES | (_SEARCH_FILES if search else {})
        found = {name for name, pattern in patterns.items() if _find(pattern, self.path / name)}
        if not (search or (self.path / RECORD_FILE).exists() or {"settings.json", "log.jsonl"} <= found):
            return
        yield from (self.path / name for name in found)
        if search and search[1] == "false":
            yield from (self.path / "study.db", self.path / "study.db-journal")
        if _find('"label_columns"', self.model / "textprep.json"):
            yield from (self.model / name for name in model_folder.FILES)
        for step in self.checkpoints.glob("step-????????.damaged"):
            yield from (step / name for name in CHECKPOINT_FILES)
        with suppress(TextprepError, KeyError, TypeError):
            settings = read_json(self.search)["settings"] if search else read_json(self.settings)
            if settings.get("test") and _find("prediction", self.predictions):
                yield self.predictions
            if settings.get("tensorboard"):
                yield from self.tensorboard.glob(f"{'trial-*/' if search else ''}events.out.tfevents.*")


def _find(pattern: str, path: Path) -> re.Match[str] | None:
    """Search the start of a file, if there is one."""
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return re.search(pattern, file.read(2**16))
    return None
