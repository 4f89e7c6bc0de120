"""One run, from its graphs to its finished folder. `train`, `fit`, `distill` and `search` all end here."""

import copy
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.utils.data import IterDataPipe

from textprep.batching.windows import Cursor
from textprep.config.loading import save_settings
from textprep.config.settings import FitSettings
from textprep.hub import ModelFiles
from textprep.inference.model_folder import ModelSpec
from textprep.pipes.batch import batcher_of, seek
from textprep.runs.calibration import calibrate
from textprep.runs.context import RunContext
from textprep.runs.defaults import learning_rates, training_precision
from textprep.runs.evaluation import Evaluator, frames_of
from textprep.runs.folder import RunFolder
from textprep.runs.graphs import GraphStats, batches_of, scan
from textprep.runs.identity import check_same_run, identity_of
from textprep.runs.initial_model import compiled, initial_model
from textprep.runs.results import METRICS_VERSION, Teaching, Tester, Trained, finish, training_metrics
from textprep.runs.sample import Sample
from textprep.runs.scored import Scored
from textprep.storage import as_record, read_json
from textprep.tasks import Task
from textprep.training.batch import Batch
from textprep.training.checkpoints import Checkpoints, Identity
from textprep.training.events import Callback, Event, StopRequest, signals_as_requests
from textprep.training.loop import PAUSES, Loop, TrainingPlan
from textprep.training.losses import RowLosses, row_losses
from textprep.training.monitors import JsonLinesLog, ProgressDisplay, TensorBoardLog
from textprep.training.stepper import Stepper

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingData:
    files: ModelFiles  # Of the model that the run starts from.
    spec: ModelSpec  # Of the model that it makes.
    train: IterDataPipe
    dev: IterDataPipe | None
    test: Tester | None = None
    label_names: Sample | None = None  # Those that `train` holds as rows.
    teacher: Teaching | None = None


@dataclass
class _StoredTraining:
    stopped: str


@dataclass
class _StoredMetrics:
    train: _StoredTraining
    identity: Identity


def run(
    data: TrainingData, settings: FitSettings, context: RunContext, callbacks: Sequence[Callback]
) -> dict[str, Any]:
    """Train, fill the run's folder, and return its metrics."""
    folder, hardware, ranks = context.folder, context.hardware, context.ranks
    settings, data = _resolved(settings, data, context)
    if data.dev is not None and batcher_of(data.dev) is batcher_of(data.train):
        data = replace(data, dev=copy.deepcopy(data.dev))  # A DataPipe serves one iterator at a time.
    with ExitStack() as cleanup:
        callbacks = [*_monitors(settings, folder, cleanup), *callbacks] if ranks.is_main else callbacks
        stats = _scan_graphs(data, settings, context, cleanup)
        identity, train = identity_of(settings, data.spec.task, stats), stats["train"]
        if settings.resume and (finished := ranks.on_main(partial(_finished_run, folder, identity))):
            return finished

        spec = replace(data.spec, task=data.spec.task.standardised(train.totals, train.rows))
        task, sample, request = spec.task, train.sampler.sample(spec.task), StopRequest()
        plan = _plan(data, spec, identity, settings, context, train)
        model, frozen = initial_model(data.files, spec, settings, train, sample, data.label_names, hardware)
        for callback in callbacks:
            callback(Event("model", 0, plan.total_steps, {}, model, request))
        if settings.compile:
            widest = min(train.longest_row, spec.preprocessor.max_length)
            cleanup.enter_context(compiled(model, settings, hardware.device, widest))
        losses = _losses(task, settings, train, hardware.device)
        checkpoints = Checkpoints(folder, folder.checkpoints, keep=settings.keep_checkpoints)
        checkpoint = ranks.on_main(checkpoints.latest) if settings.resume else None
        precision = ranks.on_main(partial(training_precision, settings, data.files, hardware, checkpoint))
        hardware = replace(hardware, precision=precision)
        stepper = Stepper(model, losses, settings, hardware, ranks, spec.preprocessor.windows)
        loop = Loop(stepper, plan, settings, hardware, ranks, checkpoints, callbacks, request)
        if checkpoint:
            check_same_run(checkpoint.state.identity, identity)
            loop.resume(checkpoint)
        elif settings.resume:
            logger.warning("There is no checkpoint to resume from yet, so training starts afresh.")
        ranks.on_main(partial(_begin, folder, settings, data.teacher))
        where = f"{hardware}, with {ranks.count} ranks" if ranks.count > 1 else hardware
        logger.info(
            f"Training {data.files} on {train.rows:,} rows for {plan.total_steps:,} steps, on {where}."
        )

        # Once the model that the run started from is replaced, only a checkpoint can resume it.
        start = data.files.folder
        replaces_start = ranks.on_main(
            lambda: start is not None and start.resolve() == folder.model.resolve()
        )
        stopped = loop.run(save_at_end=data.test is not None or replaces_start)
        trained = Trained(loop, data.spec, sample, frozen, data.teacher)
        if data.dev is not None:
            has_labels = not data.teacher or data.teacher.has_dev_labels
            trained.spec, outcomes = calibrate(loop, data.spec, has_labels=has_labels)
            trained.splits["dev"] = Scored(outcomes, partial(frames_of, data.dev))
        elif frozen:
            trained.spec = replace(data.spec, task=data.spec.task.tuned(frozen)[0])
        metrics = training_metrics(trained, stopped, distinct_rows=train.rows - len(data.label_names or ()))
        model.rescale_outputs(task.spread, task.center)
        for callback in callbacks:
            callback(Event("end", loop.progress.step, plan.total_steps, metrics, model.eval(), request))
        if data.test is None:  # Saving takes seconds, and Ctrl-C during them would cost the whole run.
            cleanup.enter_context(signals_as_requests(request))
        return ranks.on_main(partial(finish, trained, metrics, data.test, context))


def _resolved(
    settings: FitSettings, data: TrainingData, context: RunContext
) -> tuple[FitSettings, TrainingData]:
    task, preprocessor = data.spec.task, data.spec.preprocessor
    if settings.threshold:
        task = task.with_threshold(settings.threshold)
    elif context.resumes_version_1:
        task = task.as_version_1()
    found: dict[str, Any] = {"max_length": preprocessor.max_length, "keep": preprocessor.keep}
    found |= {"metric": task.choose_metric(settings.metric), **learning_rates(settings, data.files, task)}
    return settings.model_copy(update=found), replace(data, spec=replace(data.spec, task=task))


def _monitors(settings: FitSettings, folder: RunFolder, cleanup: ExitStack) -> Iterator[Callback]:
    yield JsonLinesLog(folder.log)
    if settings.tensorboard:
        yield cleanup.enter_context(closing(TensorBoardLog(folder, folder.tensorboard)))
    if not settings.quiet:
        yield cleanup.enter_context(closing(ProgressDisplay()))


def _scan_graphs(
    data: TrainingData, settings: FitSettings, context: RunContext, cleanup: ExitStack
) -> dict[str, GraphStats]:
    """The graphs then serve this rank until `cleanup` ends."""
    # A step's batch is planned whole, and split for accumulation only on its way to the model.
    ranks, times = context.ranks, settings.accumulation_steps
    batchers = {"train": batcher_of(data.train).adjusted(rank=ranks.rank, replicas=ranks.count, times=times)}
    if data.dev is not None:
        batchers["dev"] = batcher_of(data.dev).adjusted(rank=0, replicas=1)
    vocab_size = data.files.config.get("vocab_size", math.inf)
    return {
        name: scan(cleanup.enter_context(batcher), data.spec, name=name, vocab_size=vocab_size)
        for name, batcher in batchers.items()
    }


def _finished_run(folder: RunFolder, identity: Identity) -> dict[str, Any] | None:
    if not folder.metrics.exists():
        return None
    metrics = read_json(folder.metrics)
    stored = as_record(_StoredMetrics, metrics, what=folder.metrics, newest=METRICS_VERSION)
    if stored.train.stopped in PAUSES:
        return None
    check_same_run(stored.identity, identity)
    logger.warning("The run in %s has finished already, so there is nothing to resume.", folder.path)
    return metrics


def _plan(
    data: TrainingData,
    spec: ModelSpec,
    identity: Identity,
    settings: FitSettings,
    context: RunContext,
    train: GraphStats,
) -> TrainingPlan:
    batcher, most_steps = batcher_of(data.train), settings.max_steps or math.inf
    epoch_steps: list[int] = []
    while len(epoch_steps) != settings.num_epochs and sum(epoch_steps) < most_steps:
        varies = epoch_steps and batcher.batching.options.groups_by_length
        epoch_steps.append(sum(1 for _ in batcher.steps(Cursor(len(epoch_steps)))) if varies else train.steps)

    def batches(start: Cursor) -> Iterator[Batch]:
        seek(data.train, start)
        return batches_of(data.train)

    evaluate = None if data.dev is None else Evaluator(spec, data.dev, context)
    total_steps, rate = int(min(sum(epoch_steps), most_steps)), settings.learning_rate
    assert rate
    return TrainingPlan(spec.task, identity, batches, epoch_steps, total_steps, rate, evaluate)


def _losses(task: Task, settings: FitSettings, train: GraphStats, device: torch.device) -> RowLosses:
    if settings.class_weights is None:
        return row_losses(task)
    weights = task.class_weights(settings.class_weights, train.totals, train.rows)
    return row_losses(task, torch.tensor(weights, dtype=torch.float32, device=device))


def _begin(folder: RunFolder, settings: FitSettings, teacher: Teaching | None) -> None:
    folder.begin(afresh=not settings.resume, keep=teacher.stored if teacher else set())
    folder.claim(folder.settings, folder.log)
    save_settings(settings, folder.settings)
