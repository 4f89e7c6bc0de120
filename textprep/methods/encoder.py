"""What fine-tune and few-shot share: their defaults, their first model, and the training loop."""

import logging
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch

from textprep.config.settings import DistillSettings
from textprep.config.topics import DEFAULT_LEARNING_RATE
from textprep.data.labelled import LabelledRows
from textprep.data.recipe import Recipe
from textprep.errors import TextprepError
from textprep.frames.blocks import Blocks
from textprep.hub import ModelFiles
from textprep.inference.answers import Answers
from textprep.inference.model_folder import ModelSpec
from textprep.inference.predictor import Predictor
from textprep.inference.torch_backend import TorchBackend
from textprep.methods.base import Fitting, Method
from textprep.methods.choices import Choices
from textprep.methods.evaluation import Evaluator
from textprep.methods.graphs import dev_graph, plan_training, scan, training_graph
from textprep.methods.head_update import relabel_head
from textprep.methods.starting_model import kept_outputs, share_of_new_rows
from textprep.model.classifier import Classifier
from textprep.model.loading import load_classifier
from textprep.model.packed import PackedClassifier
from textprep.model.pruning import prune_feed_forward
from textprep.pipes.batch import batcher_of
from textprep.pipes.source import apart_from
from textprep.runs.identity import check_same_run, identity_of
from textprep.runs.run import Run
from textprep.splits.dev_rows import wanted_dev_rows
from textprep.splits.split import Split
from textprep.tasks import Task, task_of_config
from textprep.training.checkpoints import Checkpoint, Checkpoints
from textprep.training.events import Callback, Event, Kind, StopRequest, signals_as_requests
from textprep.training.loop import Loop
from textprep.training.losses import RowLosses, row_losses
from textprep.training.monitors import JsonLinesLog, ProgressDisplay, TensorBoardLog
from textprep.training.speed import compiled, training_precision
from textprep.training.stepper import Stepper

logger = logging.getLogger(__name__)

_SMALL_WIDTH = 512
_SMALL_ENCODER_RATE = 1e-4
_MODERNBERT_RATE = 8e-5  # Its authors' choice for SST-2. Its weights are about twice as large as RoBERTa's.
_FEW_ROWS = 2000
_LONG_ROW = 128
_MAX_EPOCHS = 20
_MIN_UPDATE_STEPS = 100
_PRUNING_TOKENS = 16_000


class EncoderMethod(Method):
    new_head_rate: ClassVar[float | None] = None

    @classmethod
    def offer_model_defaults(cls, choices: Choices, start: ModelFiles, task: Task) -> None:
        if not choices.is_open("learning_rate"):
            return
        if start.config.get("hidden_size", math.inf) <= _SMALL_WIDTH:
            choices.offer(learning_rate=_SMALL_ENCODER_RATE)
            if not kept_outputs(start, task, choices.settings, has_sentence_head=cls.has_sentence_head):
                choices.offer(head_learning_rate=cls.new_head_rate)
        elif start.config.get("model_type") == "modernbert":
            choices.offer(learning_rate=_MODERNBERT_RATE)
        else:
            choices.offer(learning_rate=DEFAULT_LEARNING_RATE)

    @classmethod
    def offer_data_defaults(
        cls, choices: Choices, start: ModelFiles, rows: LabelledRows, mean_length: float
    ) -> None:
        held_out = 0 if rows.dev else round(wanted_dev_rows(rows.count, choices.settings.dev_fraction))
        count = max(rows.count - held_out, 1)
        if choices.is_open("batch_size", "max_tokens"):
            choices.offer(batch_size=16 if count < _FEW_ROWS or mean_length > _LONG_ROW else 32)
        if choices.is_open("num_epochs", "max_steps"):
            settings = choices.settings
            step_rows = settings.accumulation_steps * (
                settings.batch_size or settings.max_tokens / mean_length
            )
            usual = 3 if count < 100_000 else 2 if count < 500_000 else 1
            needed = math.ceil(cls._epochs_for_few_rows(count, step_rows, len(rows.task.labels)))
            epochs = min(max(usual, needed), _MAX_EPOCHS)
            if kept_outputs(start, rows.task, settings, has_sentence_head=cls.has_sentence_head):
                # A model that has met most of the rows needs only as much training as the new rows do.
                for_new_rows = max(
                    epochs * share_of_new_rows(start, rows), _MIN_UPDATE_STEPS * step_rows / count
                )
                epochs = min(epochs, math.ceil(for_new_rows))
            choices.offer(num_epochs=epochs)

    def __init__(self, recipe: Recipe, split: Split, run: Run) -> None:
        """Build the graphs, and read them once for the run's identity."""
        super().__init__(recipe, split, run)
        self.settings = recipe.settings
        self._training_spec = ModelSpec(self.task, recipe.preprocessor, recipe.columns)
        self._request = StopRequest()
        self._out_of_fold: Answers | None = None
        rows = self._training_rows(split.train) if isinstance(split.train, Blocks) else split.train
        self._train = training_graph(rows, recipe)
        self._dev = None if split.dev is None else dev_graph(split.dev, recipe, run.hardware)
        if self._dev is not None:
            self._dev = apart_from(self._dev, self._train)

        # A step's batch is planned whole, and split for accumulation only on its way to the model.
        share = {
            "rank": run.ranks.rank,
            "replicas": run.ranks.count,
            "times": self.settings.accumulation_steps,
        }
        batchers = {"train": batcher_of(self._train).adjusted(**share)}
        if self._dev is not None:
            batchers["dev"] = batcher_of(self._dev).adjusted(rank=0, replicas=1)
        self._scans = {
            name: scan(run.cleanup.enter_context(batcher), recipe.task, with_plan=name == "train")
            for name, batcher in batchers.items()
        }
        self.identity = identity_of(self.settings, recipe.task, self._scans)
        if any(data != self.identity.data for data in run.ranks.gather(self.identity.data)):
            raise TextprepError(
                "The ranks have different rows. Give every machine the same data files. If --model is the "
                "model of an earlier run, also give every machine that run's whole folder."
            )

    def fit(self, callbacks: Sequence[Callback]) -> Fitting:
        settings = self.settings
        folder = self.run.folder
        ranks = self.run.ranks
        self._callbacks = [*self._monitors(), *callbacks] if ranks.is_main else callbacks
        checkpoints = Checkpoints(folder, folder.checkpoints, keep=settings.keep_checkpoints)
        checkpoint = ranks.on_main(checkpoints.latest) if settings.resume else None
        if checkpoint:
            check_same_run(checkpoint.state.identity, self.identity, self.recipe.rules)
        elif settings.resume:
            logger.warning("There is no checkpoint to resume from yet, so training starts afresh.")

        self._loop = self._new_loop(checkpoints, checkpoint)
        if checkpoint:
            self._loop.resume(checkpoint)
        ranks.on_main(partial(folder.begin_training, settings))
        where = f"{self._loop.hardware}, with {ranks.count} ranks" if ranks.count > 1 else self._loop.hardware
        logger.info(
            f"Training {self.recipe.start} on {self._scans['train'].rows:,} rows "
            f"for {self._loop.plan.total_steps:,} steps, on {where}."
        )
        # Once the model that the run started from is replaced, only a checkpoint can resume it.
        replaces_start = ranks.on_main(partial(folder.holds_model, self.recipe.start))
        fits_again = self.recipe.has_folds or (self._out_of_fold is not None and self._dev is None)
        has_long_end = self.split.test is not None or fits_again
        stopped = self._loop.run(save_at_end=has_long_end or replaces_start)

        cursor = self._loop.progress.cursor
        epochs = cursor.epoch + cursor.step / self._loop.plan.epoch_steps[cursor.epoch]
        best = self._loop.best
        dev = self._evaluator.answers(best) if self._evaluator and best else None
        return Fitting(self._loop.progress, stopped, epochs, dev, None if dev else self._out_of_fold)

    def scale_logits(self, factor: float) -> None:
        self._model.rescale_outputs(factor, 0)

    def answer_dev_rows(self) -> Answers:
        assert self._evaluator
        return self._evaluator.answers(self._evaluator(self._model))

    def end_training(self, metrics: dict[str, Any]) -> None:
        self._model.rescale_outputs(self.task.spread, self.task.center)
        self._model.eval()
        self._announce("end", self._loop.progress.step, self._loop.plan.total_steps, metrics)
        if self.split.test is None:  # Saving takes seconds, and Ctrl-C during them would cost the whole run.
            self.run.cleanup.enter_context(signals_as_requests(self._request))

    def predictor(self, spec: ModelSpec) -> Predictor:
        return self._predictor_of(self._model, spec)

    def save_weights(self, folder: Path, spec: ModelSpec) -> None:
        self._model.save(folder, spec.task.config_entries())

    @classmethod
    @abstractmethod
    def _epochs_for_few_rows(cls, rows: int, step_rows: float, labels: int) -> float:
        """Return the epochs that so few rows need. Fewer than the usual number are never used."""

    @abstractmethod
    def _start_new_head(self, model: Classifier) -> None: ...

    def _training_rows(self, rows: Blocks) -> Blocks:
        return rows

    def _freeze(self, model: Classifier) -> None:
        model.freeze(self.settings.freeze_layers)

    def _new_loop(self, checkpoints: Checkpoints, checkpoint: Checkpoint | None) -> Loop:
        settings = self.settings
        run = self.run
        self._evaluator = None if self._dev is None else Evaluator(self._training_spec, self._dev, run)
        plan = plan_training(
            self._train, self._scans["train"], self.task, self.identity, settings, self._evaluator
        )
        self._model = self._first_model()
        self._announce("model", 0, plan.total_steps, {})
        if settings.compile:
            widest = min(self._scans["train"].longest_row, self.recipe.preprocessor.max_length)
            run.cleanup.enter_context(compiled(self._model, settings, run.hardware.device, widest))
        choose = partial(training_precision, settings, self.recipe.start, run.hardware, checkpoint)
        hardware = replace(run.hardware, precision=run.ranks.on_main(choose))
        windows = self.recipe.preprocessor.windows
        stepper = Stepper(self._model, self._losses(), settings, hardware, run.ranks, windows)
        return Loop(stepper, plan, settings, hardware, run.ranks, checkpoints, self._callbacks, self._request)

    def _first_model(self) -> Classifier:
        start = self.recipe.start
        outputs = kept_outputs(start, self.task, self.settings, has_sentence_head=self.has_sentence_head)
        if not outputs and task_of_config(start.config):
            logger.info(
                "The labels or the method differ from those that the model was trained with, so the model "
                "gets a new head."
            )
        torch.default_generator.manual_seed(self.settings.seed)
        model = load_classifier(
            start,
            len(outputs or self.task.labels),
            keep_head=bool(outputs),
            dropout=self.settings.dropout,
            separator_id=self.recipe.preprocessor.separator_id,
            sentence_pooling=self.recipe.sentence_pooling,
        )
        if isinstance(self.settings, DistillSettings) and self.settings.ffn_width:
            assert isinstance(model, PackedClassifier)
            ids = self.split.sample.first(tokens=_PRUNING_TOKENS, rows_a_label=1).ids
            run_on_texts = partial(self._predictor_of(model, self._training_spec).logits, ids)
            prune_feed_forward(model.encoder, self.settings.ffn_width, run_on_texts)
        if outputs:
            sample = replace(self.split.sample, task=self.task)
            relabel_head(model, outputs, sample, partial(self._predictor_of, spec=self._training_spec))
            model.rescale_outputs(1 / self.task.spread, -self.task.center / self.task.spread)
        else:
            self._start_new_head(model)
        self._freeze(model)
        return model

    def _predictor_of(self, model: Classifier, spec: ModelSpec) -> Predictor:
        hardware = self.run.hardware
        return Predictor(
            spec, TorchBackend(model.to(hardware.device), hardware), self.settings.eval_batch_size
        )

    def _losses(self) -> RowLosses:
        if self.settings.class_weights is None:
            return row_losses(self.task)
        scanned = self._scans["train"]
        weights = self.task.class_weights(self.settings.class_weights, scanned.totals, scanned.rows)
        return row_losses(
            self.task, torch.tensor(weights, dtype=torch.float32, device=self.run.hardware.device)
        )

    def _monitors(self) -> Iterator[Callback]:
        folder = self.run.folder
        yield JsonLinesLog(folder.log)
        if self.settings.tensorboard:
            yield self.run.cleanup.enter_context(closing(TensorBoardLog(folder, folder.tensorboard)))
        if not self.settings.quiet:
            yield self.run.cleanup.enter_context(closing(ProgressDisplay()))

    def _announce(self, kind: Kind, step: int, total_steps: int, values: dict[str, Any]) -> None:
        for callback in self._callbacks:
            callback(Event(kind, step, total_steps, values, self._model, self._request))
