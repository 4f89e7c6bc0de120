"""A search's folder: what it holds, and how the best model gets there."""

import uuid
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from textprep.app.run_folder import RunFolder
from textprep.app.tuning.plan import Plan, anchored
from textprep.app.tuning.trial import Goal, Trial
from textprep.config.search import SearchSettings
from textprep.errors import TextprepError
from textprep.hub import model_folder
from textprep.storage import StrPath, check_version, read_json, remove, write_json

FORMAT_VERSION = 1
# Inside the model's folder, so that one rename replaces the weights and the word on whose they are.
_ORIGIN = "trial.json"


class SearchFolder(RunFolder):
    def __init__(self, path: StrPath) -> None:
        super().__init__(path)
        self.record = self.path / "search.json"
        self.store = self.path / "study.db"
        self.trials = self.path / "trials.json"
        self.best_settings = self.path / "best.json"
        self.best_report = self.path / "best.html"
        self.work = self.path / "running"

    def check_nothing_is_lost(self, settings: SearchSettings) -> None:
        if settings.resume and self.record.exists():
            if read_versioned(self.record)["shared"] != bool(settings.storage):
                how = "without --storage" if settings.storage else "with --storage, whose URL is never saved"
                raise TextprepError(f"The search in {self.path} was started {how}. Resume it the same way.")
        elif settings.overwrite:
            return
        elif self.record.exists() and self.metrics.exists():
            raise TextprepError(
                f"{self.path} holds a finished search. Choose another --out, add --overwrite, "
                "or extend it with --resume and more --trials."
            )
        elif self.record.exists():
            raise TextprepError(
                f"{self.path} holds an unfinished search. Continue it with --resume, or add --overwrite."
            )
        elif taken := [path for path in self._contents() if path.exists()]:
            raise TextprepError(f"{taken[0]} exists already. Choose another --out, or add --overwrite.")

    def check_holds_no_starting_point(self, plan: Plan) -> None:
        for name in plan.space["model"].extremes() if "model" in plan.space else [plan.settings.model]:
            if (start := model_folder(name)) and start.resolve() == self.model.resolve():
                raise TextprepError(f"The candidates start from {self.model}. Choose another --out.")

    def worker(self, *, resume: bool) -> str:
        """The name under which this folder's search claims trials."""
        return read_versioned(self.record)["worker"] if resume and self.record.exists() else uuid.uuid4().hex

    def empty(self) -> None:
        for path in self._contents():
            remove(path)

    def write_record(self, plan: Plan, worker: str) -> None:
        """Enough for `--out FOLDER --resume` alone."""
        settings = plan.settings
        given = settings.model_dump(mode="json", exclude_unset=True, exclude={"out", "resume", "overwrite"})
        given["space"] = {name: asdict(dimension) for name, dimension in plan.space.items()}
        record = {"worker": worker, "shared": bool(settings.storage), "settings": anchored(given)}
        write_json(self.record, {"version": FORMAT_VERSION, **record})

    def workplace(self, trial: Trial) -> RunFolder:
        return RunFolder(self.work / str(trial.number))

    def kept(self) -> tuple[Trial, dict[str, Any]] | None:
        """The trial whose model the folder holds, and its run's metrics."""
        if not (self.model / _ORIGIN).exists():
            return None
        origin = read_versioned(self.model / _ORIGIN)
        return Trial(**origin["trial"]), origin["metrics"]

    def would_keep(self, trial: Trial, goal: Goal) -> bool:
        kept = self.kept()
        return goal.beats(trial, kept[0] if kept else None)

    def keep_if_best(self, trial: Trial, goal: Goal) -> None:
        """If this is cut short anywhere, calling it again completes it."""
        run = self.workplace(trial)
        if not (run.metrics.exists() and run.model.exists() and self.would_keep(trial, goal)):
            return
        origin = {"version": FORMAT_VERSION, "trial": asdict(trial), "metrics": read_json(run.metrics)}
        write_json(run.model / _ORIGIN, origin)
        if run.report.exists():
            run.report.replace(self.best_report)
        if self.model.exists():
            self.model.rename(run.path / "beaten")
        run.model.rename(self.model)

    def clean_up(self, trial: Trial) -> None:
        run = self.workplace(trial)
        if run.tensorboard.exists():
            self.tensorboard.mkdir(exist_ok=True)
            remove(self.tensorboard / f"trial-{trial.number}")
            run.tensorboard.rename(self.tensorboard / f"trial-{trial.number}")
        remove(run.path)

    def recover(self, trials: Sequence[Trial], goal: Goal) -> None:
        """Finish what a killed search was doing, and mark the search as under way."""
        kept = self.kept()
        if kept and not any((one.number, one.params) == (kept[0].number, kept[0].params) for one in trials):
            raise TextprepError(
                f"{self.model} comes from a trial that the study does not have. "
                "Check --storage and --study, or start afresh with --overwrite."
            )
        for trial in goal.ranked(trials):
            self.keep_if_best(trial, goal)
        for path in (self.work, self.metrics, self.predictions):
            remove(path)

    def _contents(self) -> list[Path]:
        """A training run's files too, since the folder may hold one."""
        journal = self.store.with_name(f"{self.store.name}-journal")
        return [*(path for path in vars(self).values() if path != self.path), journal]


def read_versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    check_version(content.get("version"), newest=FORMAT_VERSION, what=str(path))
    return content
