"""One run, from its graphs to its finished folder. `train`, `fit` and `search` all end here."""

import copy
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from safetensors import SafetensorError
from torch.utils.data import IterDataPipe

from textprep.batching.windows import Cursor
from textprep.config.loading import save_settings
from textprep.config.settings import FitSettings
from textprep.errors import TextprepError
from textprep.hub import ModelFiles
from textprep.inference.model_folder import WEIGHTS_FILE, ModelSpec
from textprep.inference.predictor import Predictor
from textprep.inference.torch_backend import TorchBackend
from textprep.model.classifier import Classifier
from textprep.pipes.batch import batcher_of, seek
from textprep.runs.context import RunContext
from textprep.runs.evaluation import Evaluator
from textprep.runs.folder import RunFolder
from textprep.runs.graphs import GraphStats, batches_of, scan
from textprep.runs.identity import check_same_run, identity_of
from textprep.runs.initial_model import compiled, initial_model
from textprep.runs.report import write_report
from textprep.storage import as_record, read_json
from textprep.tasks import Task
from textprep.training.batch import Batch
from textprep.training.checkpoints import Checkpoints, Identity
from textprep.training.events import Callback, Event, StopRequest, signals_as_requests
from textprep.training.loop import PAUSES, Loop, TrainingPlan
from textprep.training.losses import RowLosses, row_losses
from textprep.training.monitors import JsonLinesLog, ProgressDisplay, TensorBoardLog, brief
from textprep.training.stepper import Stepper

logger = logging.getLogger(__name__)

METRICS_VERSION = 1
Tester = Callable[[Predictor], dict[str, Any]]


@dataclass(frozen=True)
class TrainingData:
    files: ModelFiles  # Of the model that the run starts from.
    spec: ModelSpec  # Of the model that it makes.
    train: IterDataPipe
    dev: IterDataPipe | None
    test: Tester | None = None


class SaveError(TextprepError):
    """The training went well, but its model could not be written."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause} {advice}".strip())
        self.cause = cause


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
    resolved = {"max_length": data.spec.preprocessor.max_length, "keep": data.spec.preprocessor.keep}
    settings = settings.model_copy(
        update=resolved | {"metric": data.spec.task.choose_metric(settings.metric)}
    )
    if data.dev is not None and batcher_of(data.dev) is batcher_of(data.train):
        data = replace(data, dev=copy.deepcopy(data.dev))  # A DataPipe serves one iterator at a time.
    with ExitStack() as cleanup:
        callbacks = [*_monitors(settings, folder, cleanup), *callbacks] if ranks.is_main else callbacks
        stats = _scan_graphs(data, settings, context, cleanup)
        identity, train = identity_of(settings, data.spec.task, stats), stats["train"]
        if settings.resume and (finished := ranks.on_main(partial(_finished_run, folder, identity))):
            return finished

        task = data.spec.task.standardised(train.totals, train.rows)
        plan, request = _plan(data, task, identity, settings, context, train), StopRequest()
        model = initial_model(data.files, replace(data.spec, task=task), settings)
        for callback in callbacks:
            callback(Event("model", 0, plan.total_steps, {}, model, request))
        if settings.compile:
            cleanup.enter_context(compiled(model, settings, hardware.device, train.longest_row))
        stepper = Stepper(model, _losses(task, settings, train, hardware.device), settings, hardware, ranks)
        checkpoints = Checkpoints(folder, folder.checkpoints, keep=settings.keep_checkpoints)
        loop = Loop(stepper, plan, settings, hardware, ranks, checkpoints, callbacks, request)
        if settings.resume and (checkpoint := ranks.on_main(checkpoints.latest)):
            check_same_run(checkpoint.state.identity, identity)
            loop.resume(checkpoint)
        elif settings.resume:
            logger.warning("There is no checkpoint to resume from yet, so training starts afresh.")
        ranks.on_main(partial(_begin, folder, settings))
        where = f"{hardware}, with {ranks.count} ranks" if ranks.count > 1 else hardware
        logger.info(
            f"Training {data.files} on {train.rows:,} rows for {plan.total_steps:,} steps, on {where}."
        )

        # Once the model that the run started from is replaced, only a checkpoint can resume it.
        start = data.files.folder
        replaces_start = ranks.on_main(
            lambda: start is not None and start.resolve() == folder.model.resolve()
        )
        metrics = _metrics(loop, loop.run(save_at_end=data.test is not None or replaces_start))
        model.rescale_outputs(task.spread, task.center)
        for callback in callbacks:
            callback(Event("end", loop.progress.step, plan.total_steps, metrics, model.eval(), request))
        if data.test is None:  # Saving takes seconds, and Ctrl-C during them would cost the whole run.
            cleanup.enter_context(signals_as_requests(request))
        return ranks.on_main(partial(_finish, data, loop, context, metrics))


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
    task: Task,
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

    evaluate = None if data.dev is None else Evaluator(task, data.dev, context)
    return TrainingPlan(
        task, identity, batches, epoch_steps, int(min(sum(epoch_steps), most_steps)), evaluate
    )


def _losses(task: Task, settings: FitSettings, train: GraphStats, device: torch.device) -> RowLosses:
    if settings.class_weights is None:
        return row_losses(task)
    weights = task.class_weights(settings.class_weights, train.totals, train.rows)
    return row_losses(task, torch.tensor(weights, dtype=torch.float32, device=device))


def _begin(folder: RunFolder, settings: FitSettings) -> None:
    folder.begin(afresh=not settings.resume)
    folder.claim(folder.settings, folder.log)
    save_settings(settings, folder.settings)


def _metrics(loop: Loop, stopped: str) -> dict[str, Any]:
    progress, task, dev = loop.progress, loop.plan.task, loop.best_outcomes
    train = {"rows": progress.rows, "steps": progress.step, "seconds": progress.seconds, "stopped": stopped}
    metrics: dict[str, Any] = {"version": METRICS_VERSION, "title": loop.settings.title, "train": train}
    if stopped != "completed":
        logger.info("Stopped at step %d by %s.", progress.step, stopped.replace("_", " "))
    if dev is not None:
        metrics |= {
            "best": {"metric": loop.settings.metric, "step": progress.best_step},
            "dev": task.score(dev),
        }
        if (dev.predicted == dev.predicted[0]).all() and (dev.targets != dev.targets[0]).any():
            logger.warning(
                f"The model predicts {task.describe_constant(dev.predicted[0])} for every dev row. Train for "
                "longer, change --learning-rate, or for rare labels use --class-weights balanced."
            )
    return metrics | {"identity": asdict(loop.plan.identity)}


def _finish(data: TrainingData, loop: Loop, context: RunContext, metrics: dict[str, Any]) -> dict[str, Any]:
    folder, model = context.folder, loop.stepper.model
    _save_model(model, data.spec, folder)
    if data.test is not None:
        backend = TorchBackend(model, context.hardware)
        metrics["test"] = data.test(Predictor(data.spec, backend, loop.settings.eval_batch_size))
    write_report(folder, data.spec, data.dev, loop, metrics)
    folder.write_json(folder.metrics, metrics)
    for split in ("dev", "test"):
        if scores := brief(metrics.get(split, {})):
            logger.info("Final model on %s %s rows: %s", f"{metrics[split]['rows']:,}", split, scores)
    logger.info("The model is in %s, and the report is %s.", folder.model, folder.report)
    return metrics


def _save_model(model: Classifier, spec: ModelSpec, folder: RunFolder) -> None:
    try:
        with folder.writing(folder.model) as draft:
            draft.mkdir()
            model.save(draft, spec.task.config_entries())
            spec.save(draft)
            # safetensors makes its file private, unlike the rest of the folder.
            (draft / WEIGHTS_FILE).chmod((draft / "config.json").stat().st_mode)
    except (OSError, SafetensorError) as error:
        cause = f"Cannot write the model to {folder.model}: {error}."
        raise SaveError(cause, "Make room, then --resume.") from error
