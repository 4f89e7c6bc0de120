"""The trials in an Optuna storage, which other workers may share."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL, make_url
from sqlalchemy.exc import SQLAlchemyError

from textprep.base.storage import as_record
from textprep.errors import TextprepError
from textprep.runs.identity import changed_settings
from textprep.tuning.plan import SearchPlan
from textprep.tuning.sampling import Sampling
from textprep.tuning.trial import Trial

FORMAT_VERSION = 1
HEARTBEAT_SECONDS = 30
# Long, so that neither a slow disk nor clocks that disagree make a live worker look dead.
STALE_SECONDS = 600
_RECORD, _HEARTBEAT = "textprep", "textprep_heartbeat"
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_PRUNER = optuna.pruners.MedianPruner(n_startup_trials=3, n_min_trials=3)
_Lock = FileLock | nullcontext
_MOST_POINTS = 200  # Of a stored curve: MySQL holds 64 KB in one attribute.


@dataclass
class _StoredIdentity:
    settings: dict[str, Any]
    seed: int
    data: str


class Study:
    def __init__(self, storage: RDBStorage, plan: SearchPlan, worker: str, lock: _Lock) -> None:
        settings = plan.settings
        self._storage, self._plan, self._worker, self._lock = storage, plan, worker, lock
        self._sampling = Sampling(plan.space, sampler=settings.sampler, seed=settings.seed)
        self._study = optuna.create_study(
            storage=storage, study_name=settings.study, direction=plan.goal.direction, load_if_exists=True
        )
        self._id = storage.get_study_id_from_name(settings.study)
        self._claimed: set[int] = set()
        self._check_same_search()

    def trials(self) -> list[Trial]:
        trials = []
        for frozen in self._frozen():
            if record := frozen.user_attrs.get(_RECORD):
                waits = frozen.state == TrialState.WAITING
                trial = as_record(Trial, record, what=f"Trial {frozen.number} of the study")
                trials.append(replace(trial, status="interrupted") if waits else trial)
        return trials

    def claim(self) -> Trial | None:
        """Claim an interrupted trial, or else a new one. Return None once the search has its total."""
        with self._lock:
            for frozen in self._frozen(TrialState.RUNNING):
                if frozen.number not in self._claimed and self._is_abandoned(frozen):
                    self.release(frozen.number)
            waiting = [one for one in self._frozen(TrialState.WAITING) if one.number < self._plan.total]
            if not waiting and self._storage.get_n_trials(self._id) >= self._plan.total:
                return None
            asked = self._study.ask()
            if asked.number >= self._plan.total:  # Another worker took the last one just now.
                self.release(asked.number)
                return None
            self._claimed.add(asked.number)
            self.heartbeat()
            return Trial(asked.number, self._sampling.draw(asked))

    def release(self, number: int) -> None:
        """Put a trial back, for this worker or another to start again."""
        self._claimed.discard(number)
        with suppress(UpdateFinishedTrialError):
            self._storage.set_trial_state_values(self._trial_id(number), TrialState.WAITING)

    def heartbeat(self) -> None:
        for number in self._claimed:
            with suppress(UpdateFinishedTrialError):
                beat = {"worker": self._worker, "time": time.time()}
                self._storage.set_trial_user_attr(self._trial_id(number), _HEARTBEAT, beat)

    def record(self, trial: Trial) -> bool:
        """Store the trial, and tell whether that succeeded.

        It fails if another worker, which took this one for dead, has finished the trial already.
        """
        stored = replace(trial, evaluations=_thinned(trial.evaluations), losses=_thinned(trial.losses))
        trial_id, state = self._trial_id(trial.number), _STATES.get(trial.status)
        try:
            self._storage.set_trial_user_attr(trial_id, _RECORD, asdict(stored))
            if state is not None:
                self._claimed.discard(trial.number)
                values = None if trial.score is None or state == TrialState.FAIL else [trial.score]
                self._storage.set_trial_state_values(trial_id, state, values)
        except UpdateFinishedTrialError:
            return False
        return True

    def should_prune(self, trial: Trial) -> bool:
        """Store the trial's best score so far, and tell whether the trial is behind.

        It is behind if that score is worse than the median of complete trials after as many evaluations.
        """
        assert trial.score is not None
        trial_id, evaluations = self._trial_id(trial.number), len(trial.evaluations)
        with suppress(UpdateFinishedTrialError):
            self._storage.set_trial_intermediate_value(trial_id, evaluations, trial.score)
        frozen = self._storage.get_trial(trial_id)
        frozen.intermediate_values = {evaluations: trial.score}  # Without what an interrupted attempt left.
        return _PRUNER.prune(self._study, frozen)

    def _is_abandoned(self, frozen: FrozenTrial) -> bool:
        beat = frozen.user_attrs.get(_HEARTBEAT, {})
        # We hold this worker's folder, so whatever else ran under its name has died.
        if self._plan.settings.storage is None or beat.get("worker") == self._worker:
            return True
        started = frozen.datetime_start.timestamp() if frozen.datetime_start else 0
        return time.time() - max(started, beat.get("time", 0)) > STALE_SECONDS

    def _check_same_search(self) -> None:
        name, identity = self._plan.settings.study, self._plan.identity
        stored = self._study.user_attrs.get(_RECORD)
        if stored is None and self._storage.get_n_trials(self._id):
            raise TextprepError(f"The study {name!r} was made by another tool. Choose another --study.")
        if stored is None:
            self._study.set_user_attr(_RECORD, {"version": FORMAT_VERSION, **identity})
            return
        as_record(_StoredIdentity, stored, what=f"The study {name!r}", newest=FORMAT_VERSION)
        if changes := _changes(stored, identity):
            afresh = "another --study" if self._plan.settings.storage else "--overwrite or another --out"
            raise TextprepError(
                f"This search cannot be continued, since {'; '.join(changes)}. "
                f"Undo the change, or start afresh with {afresh}."
            )

    def _frozen(self, *states: TrialState) -> list[FrozenTrial]:
        return self._storage.get_all_trials(self._id, deepcopy=False, states=states or None)

    def _trial_id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._id, number)


@contextmanager
def open_study(plan: SearchPlan, *, embedded: Path, worker: str) -> Iterator[Study]:
    """Open the search's study in its storage, and close the storage after the block.

    The default is SQLite and not a journal file, since a kill can leave a journal torn for good.
    """
    url = _url(plan.settings.storage, embedded)
    # SQLite locks no rows, so the workers on one file take turns to create it and to claim trials.
    shares_a_file = plan.settings.storage and url.get_backend_name() == "sqlite" and url.database
    lock = FileLock(f"{url.database}.lock") if shares_a_file else nullcontext()
    verbosity, storage = optuna.logging.get_verbosity(), None
    optuna.logging.set_verbosity(max(verbosity, logging.WARNING))
    try:
        with lock:
            storage = _connect(url)
            study = Study(storage, plan, worker, lock)
        yield study
    except (SQLAlchemyError, StorageInternalError) as error:
        raise _unusable(url, error) from None
    finally:
        optuna.logging.set_verbosity(verbosity)
        if storage is not None:
            storage.remove_session()
            storage.engine.dispose()


def _url(given: str | None, embedded: Path) -> URL:
    try:
        return make_url(given) if given else URL.create("sqlite", database=str(embedded.absolute()))
    except (SQLAlchemyError, ValueError):
        raise TextprepError(
            "--storage is not a database URL. Give one such as postgresql://user@host/database."
        ) from None


def _connect(url: URL) -> RDBStorage:
    text = url.render_as_string(hide_password=False)
    is_file = url.get_backend_name() == "sqlite"
    # A server may drop a connection that sat idle through a long trial.
    options: dict[str, Any] = {"connect_args": {"timeout": 60}} if is_file else {"pool_pre_ping": True}
    try:
        for pause in () if is_file else (1, 3):  # Workers that start together race to create the tables.
            try:
                return RDBStorage(text, engine_kwargs=options)
            except (SQLAlchemyError, StorageInternalError, RuntimeError, AssertionError):
                time.sleep(pause)
        return RDBStorage(text, engine_kwargs=options)
    except (ImportError, RuntimeError) as error:
        raise _unusable(url, error) from None


def _unusable(url: URL, error: BaseException) -> TextprepError:
    reason = str(error.__cause__ or error).strip().partition("\n")[0]
    for secret in (url.password, *url.normalized_query.get("password", ())):
        reason = reason.replace(secret, "***") if secret else reason
    where = URL.create(url.drivername, host=url.host, port=url.port, database=url.database)
    advice = (
        "Install the database's driver"
        if isinstance(error, ImportError)
        else "Check the database, then run again with --resume"
    )
    return TextprepError(f"Cannot use the storage {where}: {reason.rstrip('.')}. {advice}.")


def _changes(stored: dict[str, Any], current: dict[str, Any]) -> list[str]:
    changes = changed_settings(stored["settings"], current["settings"])
    space = stored["settings"]["the space"], current["settings"]["the space"]
    if space[0] != space[1]:
        names = sorted(name for name in {*space[0], *space[1]} if space[0].get(name) != space[1].get(name))
        return [f"the space has changed in {', '.join(names)}"]
    if stored["seed"] != current["seed"]:
        changes.append(f"seed was {stored['seed']} and is now {current['seed']}")
    # Settings change the tokens and the split too, so the data is blamed only when they are the same.
    return changes or ([] if stored["data"] == current["data"] else ["the data has changed"])


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    stride = -(-len(points) // _MOST_POINTS) or 1
    return points[::-stride][::-1]
