"""One worker's part in a search, from claiming its folder to writing its results."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from textprep.config import loading
from textprep.config.settings import SearchSettings
from textprep.errors import TextprepError
from textprep.hub import ModelFiles
from textprep.inference.loaded_model import LoadedModel
from textprep.model.devices import Hardware, usable_gpus
from textprep.runs.context import RunContext
from textprep.runs.defaults import with_absolute_paths
from textprep.runs.from_dataset import tester
from textprep.runs.run import METRICS_VERSION, SaveError
from textprep.storage import scratch_beside
from textprep.training.ranks import Ranks
from textprep.tuning.candidate import Hook
from textprep.tuning.display import displayed
from textprep.tuning.folder import FORMAT_VERSION, SearchFolder
from textprep.tuning.plan import SearchPlan
from textprep.tuning.processes import assign_devices, pack_hooks
from textprep.tuning.report import write_report
from textprep.tuning.scheduler import Scheduler
from textprep.tuning.space import Space
from textprep.tuning.study import Study, open_study
from textprep.tuning.trial import Listener, Trial, described

logger = logging.getLogger(__name__)

_REASONS_SHOWN = 3


def run_search(
    settings: SearchSettings,
    space: Space,
    *,
    listeners: Sequence[Listener],
    before: Hook | None,
    after: Hook | None,
) -> dict[str, Any]:
    folder, hooks = SearchFolder(settings.out), pack_hooks(before, after)
    hardware = Hardware.choose(settings)
    devices = assign_devices(settings.device, jobs=settings.jobs, gpus=usable_gpus())
    with folder.locked(), scratch_beside(folder.path / "rows") as scratch:
        folder.check_nothing_is_lost(settings)
        context = RunContext(folder, hardware, Ranks(), scratch, folder.resumes_version_1(settings))
        plan = SearchPlan(settings, space, has_hooks=bool(before or after), context=context)
        test = _tester(plan, context)
        with _joined(folder, plan) as study:
            if earlier := study.trials():
                logger.warning("Continuing a search that has these trials: %s.", _tally(earlier))
            logger.info(
                "Searching over %s, to %s %s.", ", ".join(space), plan.goal.direction, plan.goal.score
            )
            try:
                with displayed(plan, study.trials) as display:
                    Scheduler(plan, study, folder, devices, hooks, [*display, *listeners]).run()
            except KeyboardInterrupt:
                _write_results(folder, plan, study.trials())
                raise KeyboardInterrupt("The search was stopped. Continue it with --resume.") from None
            trials = study.trials()
        return _finish(folder, plan, trials, test)


@contextmanager
def _joined(folder: SearchFolder, plan: SearchPlan) -> Iterator[Study]:
    """The study, with the folder ready for it. A storage that refuses us costs the folder nothing."""
    settings, worker = plan.settings, folder.worker(resume=plan.settings.resume)
    folder.check_holds_no_starting_point(plan)
    if settings.overwrite and not settings.storage:
        folder.empty()
    if not settings.storage:
        folder.claim_store()
    with open_study(plan, embedded=folder.store, worker=worker) as study:
        if settings.overwrite and settings.storage:
            folder.empty()
        folder.recover(study.trials(), plan.goal)
        folder.write_record(plan, worker)
        yield study


def _tester(plan: SearchPlan, context: RunContext) -> Callable[[Trial], dict[str, Any]] | None:
    # It reads the file now, so that a fault shows before the search.
    first = tester(plan.first_dataset, plan.candidate(plan.first_params), context)

    def test(trial: Trial) -> dict[str, Any]:
        settings, columns_vary = (
            plan.candidate(trial.params),
            {"text_column", "pair_column"} & plan.space.keys(),
        )
        own = tester(plan.dataset(trial.params), settings, context) if columns_vary else first
        assert own is not None
        files = ModelFiles.resolve(context.folder.model)
        return own(LoadedModel.load(files, settings, text_steps=settings.text_steps))

    return test if first else None


def _finish(
    folder: SearchFolder,
    plan: SearchPlan,
    trials: list[Trial],
    test: Callable[[Trial], dict[str, Any]] | None,
) -> dict[str, Any]:
    _write_results(folder, plan, trials)
    ranked, kept, goal = plan.goal.ranked(trials), folder.kept(), plan.goal
    _check_has_result(folder, trials, ranked)
    summary: dict[str, Any] = {"score": goal.score, "direction": goal.direction}
    summary |= {"trials": dict(Counter(trial.status for trial in trials)), "best": None, "saved": None}
    metrics: dict[str, Any] = {"version": METRICS_VERSION}
    if ranked:
        summary["best"] = _outline(ranked[0])
        _announce(ranked[0], folder, plan, is_saved=kept is not None and kept[0].number == ranked[0].number)
    if kept is None:
        folder.remove(folder.model)  # That of the run which --overwrite discarded.
    else:
        trial, metrics = kept
        summary["saved"] = _outline(trial)
        if test is not None:
            metrics["test"] = test(trial)
            write_report(folder, plan, trials, metrics)
        logger.info("The model is in %s, and the report is %s.", folder.model, folder.report)
    metrics |= {"title": plan.settings.title, "search": summary}
    folder.write_json(folder.metrics, metrics)
    return metrics


def _announce(best: Trial, folder: SearchFolder, plan: SearchPlan, *, is_saved: bool) -> None:
    result = f"{plan.goal.score} {best.score:.4f}, with {described(best.params)}"
    logger.info("Trial %d is the best: %s.", best.number, result)
    if not is_saved:
        why = best.reason or f"It ran in {best.place}."
        logger.warning(
            f"The model of trial {best.number}, the best, is not in {folder.path}. {why} {_remedy(folder)}"
        )


def _remedy(folder: SearchFolder) -> str:
    return f"To train it again: textprep train --config {folder.best_settings} --out FOLDER"


def _write_results(folder: SearchFolder, plan: SearchPlan, trials: list[Trial]) -> None:
    goal = plan.goal
    record = {
        "version": FORMAT_VERSION,
        "score": goal.score,
        "direction": goal.direction,
        "metric": goal.metric,
    }
    folder.write_json(folder.trials, record | {"trials": [asdict(trial) for trial in trials]})
    if ranked := goal.ranked(trials):
        best = plan.candidate(ranked[0].params)
        values = best.model_dump(
            mode="json", exclude_unset=True, exclude={"out", "resume", "overwrite", "quiet"}
        )
        folder.write_json(
            folder.best_settings, {"version": loading.FORMAT_VERSION, **with_absolute_paths(values)}
        )
    write_report(folder, plan, trials, {})
    if folder.work.is_dir() and not any(folder.work.iterdir()):
        folder.work.rmdir()


def _check_has_result(folder: SearchFolder, trials: list[Trial], ranked: list[Trial]) -> None:
    if trials and all(trial.status == "failed" for trial in trials):
        reasons = Counter(trial.reason for trial in trials).most_common(_REASONS_SHOWN)
        listed = "".join(f"\n  {count} of {len(trials)}: {reason}" for reason, count in reasons)
        raise TextprepError(f"Every trial failed. The tracebacks are in {folder.report}.{listed}")
    if ranked and ranked[0].reason and folder.kept() is None:
        raise SaveError(
            f"Trial {ranked[0].number} is the best. {ranked[0].reason} "
            f"The scores are in {folder.trials}. {_remedy(folder)}"
        )


def _outline(trial: Trial) -> dict[str, Any]:
    return {"trial": trial.number, "score": trial.score, "params": trial.params, "scores": trial.scores}


def _tally(trials: list[Trial]) -> str:
    counts = Counter(trial.status for trial in trials)
    return ", ".join(f"{count} {status}" for status, count in counts.items())
