"""A search's folder: what it holds, and how the best model gets there."""

import shutil
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from textprep.base.hub import model_folder
from textprep.base.ownership import link, link_tree
from textprep.base.storage import StrPath, as_record, read_json, write_json
from textprep.config.settings import SearchSettings
from textprep.config.topics import RunSettings
from textprep.errors import TextprepError
from textprep.report.paths import without_paths
from textprep.runs import upgrade
from textprep.runs.choices import with_absolute_paths
from textprep.runs.folder import RunFolder
from textprep.tuning.plan import SearchPlan
from textprep.tuning.trial import Goal, Trial
from textprep.version import WRITTEN_BY

FORMAT_VERSION = 1
_RECORD_VERSION = 2  # That of search.json.
# Inside the model's folder, so that one rename replaces both the weights and the record of their trial.
_ORIGIN = "trial.json"


@dataclass
class SearchRecord:
    version: int
    worker: str
    shared: bool
    settings: dict[str, Any]


@dataclass
class _Origin:
    trial: Trial
    metrics: dict[str, Any]


class SearchFolder(RunFolder):
    def __init__(self, path: StrPath, *, is_resumed: bool = False) -> None:
        super().__init__(path, is_resumed=is_resumed)
        self.store = self.path / "study.db"
        self.trials = self.path / "trials.json"
        self.best_settings = self.path / "best.json"
        self.best_report = self.path / "best.html"
        self.work = self.path / ".textprep-running"
        self._journal = self.path / "study.db-journal"

    def check_nothing_is_lost(self, settings: SearchSettings) -> None:
        results = [self.search, self.trials, self.best_settings, self.best_report, self.model / _ORIGIN]
        self.check_outputs(settings, [*results, *([] if settings.storage else [self.store, self._journal])])
        if settings.resume and self.search.exists():
            if read_search(self.search).shared != bool(settings.storage):
                how = "without --storage" if settings.storage else "with --storage, whose URL is never saved"
                raise TextprepError(f"The search in {self.path} was started {how}. Resume it the same way.")
        elif settings.overwrite:
            return
        elif self.search.exists() and self.metrics.exists():
            raise TextprepError(
                f"{self.path} holds a finished search. Choose another --out, add --overwrite, "
                "or extend it with --resume and more --trials."
            )
        elif self.search.exists():
            raise TextprepError(
                f"{self.path} holds an unfinished search. Continue it with --resume, or add --overwrite."
            )
        elif set(self.recorded_files()) - {self.store, self._journal}:
            raise TextprepError(f"{self.path} holds a run. Choose another --out, or add --overwrite.")

    def check_holds_no_starting_point(self, plan: SearchPlan) -> None:
        for name in plan.space["model"].extremes() if "model" in plan.space else [plan.model]:
            if (start := model_folder(name)) and start.resolve() == self.model.resolve():
                raise TextprepError(
                    f"The trials start from {self.model}, which this search would replace. Choose another "
                    "--out."
                )

    def worker(self, *, resume: bool) -> str:
        """Return the name under which this folder's search claims trials."""
        return read_search(self.search).worker if resume and self.search.exists() else uuid.uuid4().hex

    def empty(self) -> None:
        """Discard the old search. Its model stays until a trial's replaces it, but no longer counts."""
        shutil.rmtree(self.work, ignore_errors=True)
        for path in (self.search, self.model / _ORIGIN, self.settings):
            self.remove(path)
        self.begin(afresh=True)

    def claim_store(self, *, afresh: bool) -> None:
        if afresh:
            self.empty()
        self.claim(self.store, self._journal)

    def write_record(self, plan: SearchPlan, worker: str) -> None:
        """Store enough for `--out FOLDER --resume` alone."""
        space = {name: asdict(dimension) for name, dimension in plan.space.items()}
        settings = given_settings(plan.settings, space=space)
        record = SearchRecord(_RECORD_VERSION, worker, bool(plan.settings.storage), settings)
        self.write_json(self.search, asdict(record) | WRITTEN_BY)

    def trial_folder(self, trial: Trial) -> RunFolder:
        return RunFolder(self.work / str(trial.number))

    def kept(self) -> tuple[Trial | None, dict[str, Any]]:
        """Return the trial whose model the folder holds, and its run's metrics."""
        if not (path := self.model / _ORIGIN).exists():
            return None, {}
        origin = as_record(_Origin, read_json(path), what=path, newest=FORMAT_VERSION)
        return origin.trial, origin.metrics

    def would_keep(self, trial: Trial, goal: Goal) -> bool:
        kept, _ = self.kept()
        return kept is None or goal.rank(trial) < goal.rank(kept)

    def keep_if_best(self, trial: Trial, goal: Goal) -> None:
        """Keep the trial's model if it is the best. If this is cut short, calling it again completes it."""
        run = self.trial_folder(trial)
        if not (run.metrics.exists() and run.model.exists() and self.would_keep(trial, goal)):
            return
        metrics = read_json(run.metrics)
        if "identity" in metrics:
            metrics["identity"] = without_paths(metrics["identity"])
        origin = {"version": FORMAT_VERSION, "trial": asdict(publishable(trial)), "metrics": metrics}
        if run.report.exists():
            with self.writing(self.best_report) as draft:
                link(run.report, draft)
        if run.row_keys.exists():  # A trial that an earlier release ran has none.
            with self.writing(self.row_keys) as draft:
                link(run.row_keys, draft)
        with self.writing(self.model) as draft:
            link_tree(run.model, draft, without=[] if self.may_write_card() else [run.card])
            write_json(draft / _ORIGIN, origin)

    def clean_up(self, trial: Trial) -> None:
        run = self.trial_folder(trial)
        if run.tensorboard.exists():
            with self.writing(self.tensorboard / f"trial-{trial.number}") as draft:
                link_tree(run.tensorboard, draft)
        shutil.rmtree(run.path, ignore_errors=True)

    def recover(self, trials: Sequence[Trial], goal: Goal) -> None:
        """Finish what a killed search was doing, and mark the search as under way."""
        kept, _ = self.kept()
        known = [(trial.number, without_paths(trial.params)) for trial in trials]
        if kept and (kept.number, without_paths(kept.params)) not in known:
            raise TextprepError(
                f"{self.model} comes from a trial that the study does not have. "
                "Check --storage and --study, or start afresh with --overwrite."
            )
        for trial in goal.ranked(trials):
            upgrade.move_trial(self, self.trial_folder(trial).path)
            self.keep_if_best(trial, goal)
        shutil.rmtree(self.work, ignore_errors=True)
        self.remove(self.metrics)
        self.remove(self.predictions)


def publishable(trial: Trial) -> Trial:
    """Return the trial without its local paths."""
    return Trial(**without_paths(asdict(trial)))


def given_settings(settings: RunSettings, *left_out: str, **changes: Any) -> dict[str, Any]:
    """Return the settings that the user gave, in a form that serves from any working folder."""
    values = settings.model_dump(
        mode="json", exclude_unset=True, exclude={"out", "resume", "overwrite", *left_out}
    )
    return with_absolute_paths(values | changes)


def read_search(path: Path) -> SearchRecord:
    record = as_record(SearchRecord, read_json(path), what=path, newest=_RECORD_VERSION)
    return replace(record, settings=upgrade.search_settings(record.settings, record.version))
