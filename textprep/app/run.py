"""One run, from its graphs to its finished folder. `train` and `fit` both end here."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import IterDataPipe

from textprep.app.encoder import Encoder
from textprep.app.identity import identity_of
from textprep.app.run_folder import RunFolder
from textprep.app.run_report import report_run
from textprep.app.saved_model import SavedModel
from textprep.app.starting import compiled, initial_model
from textprep.app.survey import Survey, planned_order, survey
from textprep.batching.windows import Cursor
from textprep.config.loading import save_settings
from textprep.config.settings import FitSettings
from textprep.frames.columns import Columns
from textprep.frames.labels import Task
from textprep.hub import model_folder, read_config
from textprep.model.classifier import Classifier
from textprep.pipes.batch import BatchFrames, batcher_of, seek
from textprep.storage import read_json, scratch_beside
from textprep.training import objective
from textprep.training.checkpoints import Checkpoints, check_same_run
from textprep.training.devices import Hardware
from textprep.training.events import Callback, Event, StopRequest, signals_as_requests
from textprep.training.inference import Outputs, labelled_outputs
from textprep.training.loop import PAUSES, Course, Loop
from textprep.training.monitors import JsonLinesLog, ProgressBar, TensorBoardLog, brief
from textprep.training.ranks import Ranks, joined, local_rank
from textprep.training.stepper import Stepper

logger = logging.getLogger(__name__)

METRICS_VERSION = 1
_MEMORY_ADVICE = (
    "Halve --batch-size (or --max-tokens) and double --accumulation-steps, which trains the same and can "
    "--resume from the last checkpoint, since that is kept. Lowering --max-length or --eval-batch-size, "
    "--freeze-layers and --precision bf16 also save memory."
)


@dataclass(frozen=True)
class Site:
    """Where a run takes place."""

    folder: RunFolder
    hardware: Hardware
    ranks: Ranks
    scratch: Path | None = None  # For rows that do not fit in memory.


@dataclass(frozen=True)
class Job:
    """What a run learns from."""

    task: Task
    columns: Columns
    encoder: Encoder
    train: IterDataPipe
    dev: IterDataPipe | None
    test: Callable[[SavedModel], dict[str, Any]] | None = None


@contextmanager
def open_site(settings: FitSettings) -> Iterator[Site]:
    folder, hardware = RunFolder(settings.out), Hardware.choose(settings, local_rank=local_rank())
    with hardware.in_use(advice=_MEMORY_ADVICE), joined(hardware.device) as ranks, ExitStack() as held:

        def claim() -> Path:
            held.enter_context(folder.locked())
            folder.check_can_train(settings)
            return held.enter_context(scratch_beside(folder.path / "rows"))

        scratch = ranks.on_main(claim)
        yield Site(folder, hardware, ranks, scratch if ranks.is_main else None)


def run(job: Job, settings: FitSettings, site: Site, callbacks: Sequence[Callback]) -> dict[str, Any]:
    """Train, fill the run's folder, and return its metrics."""
    folder, hardware, ranks = site.folder, site.hardware, site.ranks
    metric = objective.choose_metric(job.task, settings.metric)
    resolved = {"max_length": job.encoder.max_length, "keep": job.encoder.keep, "metric": metric}
    settings = settings.model_copy(update=resolved)
    with ExitStack() as cleanup:
        callbacks = [*_monitors(settings, folder, cleanup), *callbacks] if ranks.is_main else callbacks
        # A step's batch is planned whole, and split for accumulation only on its way to the model.
        batcher = cleanup.enter_context(
            batcher_of(job.train).adjusted(
                rank=ranks.rank, replicas=ranks.count, times=settings.accumulation_steps
            )
        )
        vocab_size = read_config(settings.model)["vocab_size"]
        look_over = partial(survey, task=job.task, max_length=job.encoder.max_length, vocab_size=vocab_size)
        surveys = {"train": look_over(batcher, name="train")}
        if job.dev is not None:
            dev_batcher = cleanup.enter_context(batcher_of(job.dev).adjusted(rank=0, replicas=1))
            surveys["dev"] = look_over(dev_batcher, name="dev")
        identity = identity_of(settings, job.task, surveys)
        if settings.resume and (finished := ranks.on_main(partial(_finished_run, folder, identity))):
            return finished

        if job.task.kind == "regression":
            center = float(surveys["train"].target_sums[0] / surveys["train"].rows)
            job = replace(job, task=replace(job.task, center=center, spread=surveys["train"].spread))
        course = _course(job, settings, site, batcher, surveys["train"])
        request = StopRequest()
        checkpoints = Checkpoints(folder, folder.checkpoints, identity, keep=settings.keep_checkpoints)
        losses = _losses(job.task, settings, surveys["train"], hardware)
        model = initial_model(job.task, job.encoder, settings)
        for callback in callbacks:
            callback(Event("model", 0, course.total_steps, {}, model, request))
        if settings.compile:
            cleanup.enter_context(compiled(model, settings, hardware.device, surveys["train"].longest_row))
        stepper = Stepper(model, losses, settings, hardware, ranks)
        loop = Loop(stepper, course, settings, hardware, ranks, checkpoints, callbacks, request)
        if settings.resume:
            loop.resume()
        ranks.on_main(partial(_begin, folder, settings))
        logger.info(
            "Training %s on %s rows for %s steps, on %s%s.",
            settings.model,
            f"{surveys['train'].rows:,}",
            f"{course.total_steps:,}",
            hardware,
            f", with {ranks.count} ranks" if ranks.count > 1 else "",
        )
        # Once the model that the run started from is replaced, only a checkpoint can resume it.
        start = model_folder(settings.model)
        replaces_start = start is not None and start.resolve() == folder.model.resolve()
        save_at_end = ranks.on_main(lambda: job.test is not None or replaces_start)
        metrics = _metrics(job.task, loop, loop.run(save_at_end=save_at_end), identity)
        if job.task.kind == "regression":
            objective.unstandardise_output(model.output_layer, job.task)
        for callback in callbacks:
            callback(Event("end", loop.progress.step, course.total_steps, metrics, model.eval(), request))
        if job.test is None:  # Saving takes seconds, and Ctrl-C during them would cost the whole run.
            cleanup.enter_context(signals_as_requests(request))
        return ranks.on_main(partial(_finish, job, loop, site, metrics))


def _monitors(settings: FitSettings, folder: RunFolder, cleanup: ExitStack) -> Iterator[Callback]:
    yield JsonLinesLog(folder.log)
    if settings.tensorboard:
        yield cleanup.enter_context(closing(TensorBoardLog(folder, folder.tensorboard)))
    if not settings.quiet:
        yield cleanup.enter_context(closing(ProgressBar()))


def _finished_run(folder: RunFolder, identity: dict[str, Any]) -> dict[str, Any] | None:
    metrics = read_json(folder.metrics) if folder.metrics.exists() else None
    if metrics is None or metrics["train"]["stopped"] in PAUSES:
        return None
    check_same_run(metrics["identity"], identity)
    logger.warning("The run in %s has finished already, so there is nothing to resume.", folder.path)
    return metrics


def _course(job: Job, settings: FitSettings, site: Site, batcher: BatchFrames, train: Survey) -> Course:
    def steps_in_epoch(epoch: int) -> int:
        varies = epoch and batcher.batching.options.groups_by_length
        return sum(1 for _ in batcher.steps(Cursor(epoch))) if varies else train.steps

    epoch_steps: list[int] = []
    total = 0
    while len(epoch_steps) != settings.num_epochs and total != settings.max_steps:
        epoch_steps.append(steps_in_epoch(len(epoch_steps)))
        total = min(total + epoch_steps[-1], settings.max_steps or total + epoch_steps[-1])

    def batches(start: Cursor) -> IterDataPipe:
        seek(job.train, start)
        return job.train

    evaluate = None if job.dev is None else _evaluation(job.task, job.dev, site)
    return Course(batches, epoch_steps, total, evaluate, str(settings.metric))


def _evaluation(
    task: Task, dev: IterDataPipe, site: Site
) -> Callable[[Classifier], tuple[dict[str, Any], Outputs]]:
    # In input order, so that stored outputs still fit after a resume with another --eval-batch-size.
    places = planned_order(batcher_of(dev)).argsort()

    def evaluate(model: Classifier) -> tuple[dict[str, Any], Outputs]:
        outputs = Outputs(*(part[places] for part in labelled_outputs(model, dev, site.hardware, site.ranks)))
        return objective.score(task, *outputs), outputs

    return evaluate


def _losses(
    task: Task, settings: FitSettings, train: Survey, hardware: Hardware
) -> Callable[..., torch.Tensor]:
    weights = objective.weigh_classes(task, settings.class_weights, train.target_sums, train.rows)
    return partial(
        objective.row_losses, task, class_weights=None if weights is None else weights.to(hardware.device)
    )


def _begin(folder: RunFolder, settings: FitSettings) -> None:
    folder.begin(afresh=not settings.resume)
    folder.claim(folder.settings, folder.log)
    save_settings(settings, folder.settings)


def _metrics(task: Task, loop: Loop, stopped: str, identity: dict[str, Any]) -> dict[str, Any]:
    progress = loop.progress
    metrics: dict[str, Any] = {
        "version": METRICS_VERSION,
        "title": loop.settings.title,
        "train": {
            "rows": progress.rows,
            "steps": progress.step,
            "seconds": progress.seconds,
            "stopped": stopped,
        },
    }
    if stopped != "completed":
        logger.info("Stopped at step %d by %s.", progress.step, stopped.replace("_", " "))
    if loop.best_outputs is not None:
        metrics["best"] = {"metric": loop.course.metric, "step": progress.best_step}
        metrics["dev"] = objective.score(task, *loop.best_outputs)
        if warning := objective.collapse_warning(task, *loop.best_outputs):
            logger.warning(warning)
    return metrics | {"identity": identity}


def _finish(job: Job, loop: Loop, site: Site, metrics: dict[str, Any]) -> dict[str, Any]:
    saved = SavedModel(
        loop.stepper.model, job.encoder, replace(job.task, center=0.0, spread=1.0), job.columns
    )
    saved.save(site.folder)
    if job.test is not None:
        metrics["test"] = job.test(saved)
    with site.folder.writing(site.folder.report) as draft:
        report_run(draft, job.task, job.encoder.tokenizer, job.dev, loop, metrics)
    site.folder.write_json(site.folder.metrics, metrics)
    for split in ("dev", "test"):
        if scores := brief(metrics.get(split, {})):
            logger.info("Final model on %s %s rows: %s", f"{metrics[split]['rows']:,}", split, scores)
    logger.info("The model is in %s, and the report is %s.", site.folder.model, site.folder.report)
    return metrics
