"""One worker's part in a search, from claiming its folder to writing its results."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from textprep.base.hub import ModelFiles
from textprep.base.storage import scratch_beside
from textprep.config import loading
from textprep.config.settings import SearchSettings
from textprep.data.labelled import read_test
from textprep.errors import TextprepError
from textprep.inference.predictor import Predictor
from textprep.model.devices import Hardware
from textprep.model.gpus import usable_gpus
from textprep.runs.folder import METRICS_VERSION
from textprep.runs.resolve import with_earlier_reading
from textprep.runs.results.finish import SaveError
from textprep.runs.results.testing import predict_test_rows
from textprep.runs.run import Run
from textprep.runs.scored_rows import CheckedTest, checked_test
from textprep.training.ranks import Ranks
from textprep.tuning.candidate import Hook
from textprep.tuning.display import displayed
from textprep.tuning.folder import FORMAT_VERSION, SearchFolder, given_settings
from textprep.tuning.plan import SearchPlan
from textprep.tuning.processes import assign_devices, pack_hooks
from textprep.tuning.report import write_report
from textprep.tuning.scheduler import Scheduler
from textprep.tuning.space import PREPROCESSING, Space
from textprep.tuning.study import open_study
from textprep.tuning.trial import Listener, Trial, count_statuses, described
from textprep.version import WRITTEN_BY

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
    folder = SearchFolder(settings.out, is_resumed=settings.resume)
    hooks = pack_hooks(before, after)
    hardware = Hardware.choose(settings).for_scoring()
    devices = assign_devices(settings.device, jobs=settings.jobs, gpus=usable_gpus())
    with folder.locked(), scratch_beside(folder.path / "rows") as scratch:
        folder.check_nothing_is_lost(settings)
        run = Run(folder, hardware, Ranks(), scratch, folder.version)
        settings = with_earlier_reading(settings, run)
        plan = SearchPlan(settings, space, has_hooks=bool(before or after), run=run)
        test = _read_test(plan, plan.first_params, run)
        folder.check_holds_no_starting_point(plan)
        worker = folder.worker(resume=settings.resume)
        if not settings.storage:
            folder.claim_store(afresh=settings.overwrite)
        with open_study(plan, embedded=folder.store, worker=worker) as study:
            if settings.storage and settings.overwrite:  # Only now, since the storage might have refused us.
                folder.empty()
            folder.recover(earlier := study.trials(), plan.goal)
            folder.write_record(plan, worker)
            if earlier:
                counts = ", ".join(f"{count} {status}" for status, count in count_statuses(earlier).items())
                logger.info("Continuing a search that has these trials: %s.", counts)
            logger.info(f"Searching over {', '.join(space)}, to {plan.goal.direction} {plan.goal.score}.")
            try:
                with displayed(plan, study.trials) as display:
                    Scheduler(plan, study, folder, devices, hooks, [*display, *listeners]).run()
            except KeyboardInterrupt:
                _write_results(folder, plan, study.trials())
                raise KeyboardInterrupt("The search was stopped. Continue it with --resume.") from None
            trials = study.trials()
        return _finish(folder, plan, trials, test, run)


def _read_test(plan: SearchPlan, params: dict[str, Any], run: Run) -> CheckedTest | None:
    rows, split = plan.data(params)
    test = read_test(plan.candidate(params), rows, run.scratch)
    return checked_test(test, split, plan.recipe(params)) if test else None


def _finish(
    folder: SearchFolder, plan: SearchPlan, trials: list[Trial], test: CheckedTest | None, run: Run
) -> dict[str, Any]:
    _write_results(folder, plan, trials)
    goal, best = plan.goal, plan.goal.best(trials)
    saved, metrics = folder.kept()
    _check_has_result(folder, trials, best, saved)
    if best:
        result = f"{goal.score} {best.score:.4f}, with {described(best.params)}"
        logger.info("Trial %d is the best: %s.", best.number, result)
        if saved is None or saved.number != best.number:
            missing = f"The model of trial {best.number}, the best, is not in {folder.path}."
            logger.warning(
                "%s %s %s", missing, best.reason or f"The trial ran in {best.place}.", _remedy(folder)
            )
    if saved is None:
        folder.remove(folder.model)  # That of the run which --overwrite discarded.
        folder.remove(folder.row_keys)
    else:
        if {"text_column", "pair_column"} & plan.space.keys():
            test = _read_test(plan, saved.params, run)
        elif test and plan.space.keys() & set(PREPROCESSING):  # To the saved model, other rows may be alike.
            test = checked_test(test.rows, plan.data(saved.params).split, plan.recipe(saved.params))
        if test is not None:
            settings = plan.recipe(saved.params).settings
            files = ModelFiles.resolve(folder.model)
            model = Predictor.load(files, settings, run.hardware, text_steps=settings.text_steps)
            metrics["test"], _ = predict_test_rows(model, test, folder)
            write_report(folder, plan, trials, metrics["test"])
        logger.info("The model is in %s, and the report is %s.", folder.model, folder.report)
    summary = {"score": goal.score, "direction": goal.direction, "trials": count_statuses(trials)}
    outlines = {"best": _outline(best), "saved": _outline(saved)}
    metrics = {
        "version": METRICS_VERSION,
        **metrics,
        "title": plan.settings.title,
        "search": summary | outlines,
        **WRITTEN_BY,
    }
    folder.write_json(folder.metrics, metrics)
    return metrics


def _write_results(folder: SearchFolder, plan: SearchPlan, trials: list[Trial]) -> None:
    goal = {name: getattr(plan.goal, name) for name in ("score", "direction", "metric")}
    folder.write_json(folder.trials, {"version": FORMAT_VERSION, **goal, "trials": list(map(asdict, trials))})
    if best := plan.goal.best(trials):
        values = given_settings(plan.candidate(best.params), "quiet")
        folder.write_json(folder.best_settings, {"version": loading.FORMAT_VERSION, **values})
    write_report(folder, plan, trials, {})
    if folder.work.is_dir() and not any(folder.work.iterdir()):
        folder.work.rmdir()


def _check_has_result(
    folder: SearchFolder, trials: list[Trial], best: Trial | None, saved: Trial | None
) -> None:
    if trials and all(trial.status == "failed" for trial in trials):
        reasons = Counter(trial.reason for trial in trials).most_common(_REASONS_SHOWN)
        listed = "".join(f"\n  {count} of {len(trials)}: {reason}" for reason, count in reasons)
        raise TextprepError(f"Every trial failed. The tracebacks are in {folder.report}.{listed}")
    if best and best.reason and saved is None:
        raise SaveError(
            f"Trial {best.number} is the best. {best.reason} "
            f"The scores are in {folder.trials}. {_remedy(folder)}"
        )


def _remedy(folder: SearchFolder) -> str:
    return f"To train that model again: textprep train --config {folder.best_settings} --out FOLDER"


def _outline(trial: Trial | None) -> dict[str, Any] | None:
    if trial is None:
        return None
    return {"trial": trial.number, "score": trial.score, "params": trial.params, "scores": trial.scores}
