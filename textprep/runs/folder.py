"""A run's folder: what it holds, and when a new run may write to it."""

import copy
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa

from textprep.base.hub import ModelFiles
from textprep.base.ownership import FORMAT_VERSION, OwnedFolder
from textprep.base.storage import StrPath, check_not_an_input
from textprep.config.loading import read_config_file, save_settings
from textprep.config.settings import FileRunSettings, TrainSettings
from textprep.config.topics import RunSettings
from textprep.data.opening import files_among
from textprep.data.splits import history
from textprep.errors import TextprepError
from textprep.frames.locations import local_files
from textprep.inference import model_folder
from textprep.runs import upgrade
from textprep.training.state import CHECKPOINT_FILES

logger = logging.getLogger(__name__)

METRICS_VERSION = 1


class RunFolder(OwnedFolder):
    def __init__(self, path: StrPath, *, is_resumed: bool = False) -> None:
        super().__init__(path)
        self.is_resumed = is_resumed
        self.logits_in_use: set[Path] = set()  # The files of a teacher's logits that this run needs.
        self.model = self.path / "model"
        self.card = self.model / "README.md"
        self.row_keys = self.path / history.FILE_NAME
        self.dev_keys = self.path / "dev-keys.arrow"
        self.metrics = self.path / "metrics.json"  # Written last: it marks the run as finished.
        self.settings = self.path / "settings.json"
        self.report = self.path / "report.html"
        self.predictions = self.path / "predictions.csv"
        self.suspects = self.path / "suspects.csv"
        self.log = self.path / "log.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self.teacher = self.path / "teacher"  # Its logits, or the verdicts of the run's `Judge`.
        self.search = self.path / "search.json"
        self.folds = self.path / "folds"  # Only while the run cross-validates.
        self.is_fold = False

    def for_fold(self, number: int) -> "RunFolder":
        """Return this folder as one fold's training sees it, with a log and checkpoints of its own."""
        view = copy.copy(self)
        view.is_fold = True
        view.log = self.folds / "log.jsonl"
        view.checkpoints = self.folds / f"checkpoints-{number}"
        view.is_resumed = bool(self.own_files(view.checkpoints))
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
        inputs = local_files(file for split in splits for file in files_among(split))
        has_test = isinstance(settings, TrainSettings) and settings.test is not None
        check_not_an_input(self.recorded_files(), inputs)
        # In a folder that is new to us, these would pass for the run's own even if it never wrote to them.
        is_new = not self.record.files
        model = [self.model] if is_new else [self.model / name for name in model_folder.FILES]
        predictions = [self.predictions] if has_test or is_new else []
        suspects = [self.suspects] if dict(settings).get("drop_suspects") else []
        if self.model.is_dir() and not any(self.model.iterdir()):
            model = []
        self.check_free(
            [
                *model,
                *predictions,
                *suspects,
                self.row_keys,
                self.dev_keys,
                self.metrics,
                self.report,
                *others,
            ]
        )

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
        """Return the stored settings, or nothing where the run is not resumed or would start afresh."""
        has_run = self.is_resumed and (self.own_files(self.checkpoints) or self.own_files(self.metrics))
        return read_config_file(self.settings) if has_run and self.own_files(self.settings) else {}

    @property
    def version(self) -> int:
        """The version of the record that the run began in."""
        return self.record.began_in_version if self.is_resumed else FORMAT_VERSION

    def begin_training(self, settings: RunSettings, dev_keys: pa.RecordBatch) -> None:
        """Clear away an earlier run's results, and store what a resume of this run will need."""
        if self.is_fold:
            self.claim(self.log)
            self.folds.mkdir(exist_ok=True)
            return
        self.begin(afresh=not self.is_resumed)
        self.claim(self.settings, self.log)
        save_settings(settings, self.settings)
        self.write_dev_keys(dev_keys)

    def write_dev_keys(self, keys: pa.RecordBatch) -> None:
        """Store which rows are held out, so that a later release resumes with the same ones."""
        if "text_key" in keys.schema.names:  # A user's graph has no texts, and holds nothing out.
            with self.writing(self.dev_keys) as draft:
                history.write_history(draft, [], [keys], {}, [])

    def read_dev_keys(self) -> pa.RecordBatch | None:
        return history.History((self.dev_keys,)).all_keys() if self.own_files(self.dev_keys) else None

    def write_logits(self, path: Path, logits: np.ndarray) -> None:
        """Keep a teacher's, a judge's or a fold's answers. The name must cover all that decides them."""
        with self.writing(path, may_change=True) as draft, draft.open("wb") as file:
            np.savez(file, logits=logits)

    def begin(self, *, afresh: bool) -> None:
        """Delete an earlier run's results. Its model and its row keys stay until new ones replace them."""
        self.remove(self.metrics)
        stale = {self.report, self.predictions, self.suspects}
        if afresh:
            self.record.began_in_version = FORMAT_VERSION
            stale = {self.path / Path(name).parts[0] for name in self.record.files}
            stale -= {self.model, self.row_keys, self.settings, self.teacher}
            stale |= set(self.own_files(self.teacher)) - self.logits_in_use
        for path in sorted(stale):
            self.remove(path)

    def _recognise_files(self, *, has_record: bool) -> None:
        found = upgrade.recognise_files(self, has_record=has_record)
        self.record.files |= dict.fromkeys(map(self._name, found))


def read_logits(path: Path) -> np.ndarray | None:
    """Read what `write_logits` wrote, or return None if the file is missing or damaged."""
    try:
        with path.open("rb") as file:
            return np.lib.npyio.NpzFile(file)["logits"]
    except (FileNotFoundError, BadZipFile, KeyError, ValueError):
        return None
