"""What fine-tune and few-shot share: their graphs, their first model, and the training loop."""

import logging
import math
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from textprep.errors import TextprepError
from textprep.frames.blocks import Blocks
from textprep.inference.answers import Answers
from textprep.inference.model_folder import ModelSpec
from textprep.inference.predictor import Predictor
from textprep.inference.torch_backend import TorchBackend
from textprep.model.loading import load_classifier
from textprep.model.packed import PackedClassifier
from textprep.model.pruning import prune_feed_forward
from textprep.pipes.position import batcher_of
from textprep.pipes.source import apart_from
from textprep.runs import upgrade
from textprep.runs.identity import check_same_run, identity_of
from textprep.runs.methods.base import Fitting, Learner
from textprep.runs.methods.evaluation import Evaluator
from textprep.runs.methods.graphs import batches_of, count_steps, dev_graph, scan, training_graph
from textprep.runs.methods.head_update import relabel_head
from textprep.runs.recipe import Recipe
from textprep.runs.run import Run
from textprep.runs.split import Split
from textprep.training.checkpoints import Checkpoint, Checkpoints
from textprep.training.events import signals_as_requests
from textprep.training.loop import Loop, TrainingPlan
from textprep.training.losses import row_losses
from textprep.training.speed import compiled, training_precision
from textprep.training.state import TENSOR_GROUPS
from textprep.training.stepper import Stepper

logger = logging.getLogger(__name__)

_PRUNING_TOKENS = 16_000


class EncoderLearner(Learner):
    def __init__(self, recipe: Recipe, split: Split, run: Run) -> None:
        """Build the graphs, and read them once for the run's identity."""
        super().__init__(recipe, split, run)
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

    def rescale(self, scale: float, shift: float = 0.0) -> None:
        self._model.rescale_outputs(scale, shift)

    def answer_dev_rows(self) -> Answers:
        assert self._evaluator
        return self._evaluator.answers(self._evaluator(self._model))

    def end_training(self, metrics: dict[str, Any]) -> None:
        self._model.eval()
        super().end_training(metrics)
        if self.split.test is None:  # Saving takes seconds, and Ctrl-C during them would cost the whole run.
            self.run.cleanup.enter_context(signals_as_requests(self._recorder.request))

    def predictor(self, spec: ModelSpec) -> Predictor:
        backend = TorchBackend(self._model.to(self.run.hardware.device), self.run.hardware)
        return Predictor(spec, backend, self.recipe.start, self.settings.eval_batch_size)

    def save_weights(self, folder: Path, spec: ModelSpec) -> None:
        self._model.save(folder, spec.task.config_entries())

    @abstractmethod
    def _start_new_head(self) -> None: ...

    def _keep_head(self) -> None:
        """Do what the method does before it trains a head that the starting model had."""

    def _training_rows(self, rows: Blocks) -> Blocks:
        return rows

    def _freeze(self) -> None:
        self._model.freeze(self.settings.freeze_layers)

    def _fit(self) -> Fitting:
        folder = self.run.folder
        ranks = self.run.ranks
        checkpoints = Checkpoints(folder, folder.checkpoints, keep=self.settings.keep_checkpoints)
        checkpoint = ranks.on_main(lambda: checkpoints.latest() if folder.is_resumed else None)
        if checkpoint:
            check_same_run(checkpoint.state.identity, self.identity, self.run.version)
        elif folder.is_resumed:
            logger.info("There is no checkpoint to resume from yet, so training starts afresh.")

        loop = self._new_loop(checkpoints, checkpoint)
        if checkpoint:
            self._resume(loop, checkpoint)
        self._begin_training()
        where = f"{loop.hardware}, with {ranks.count} ranks" if ranks.count > 1 else loop.hardware
        logger.info(
            f"Training {self.recipe.start} on {self._scans['train'].rows:,} rows "
            f"for {loop.plan.total_steps:,} steps, on {where}."
        )
        # Once the model that the run started from is replaced, only a checkpoint can resume it.
        replaces_start = ranks.on_main(partial(folder.holds_model, self.recipe.start))
        calibrates_apart = self._out_of_fold is not None and self._dev is None
        fits_again = bool(self.recipe.folds or self.split.whole or calibrates_apart)
        stopped = loop.run(save_at_end=self.split.test is not None or fits_again or replaces_start)
        dev = self._evaluator.answers(loop.best) if self._evaluator and loop.best else None
        probed = self._out_of_fold
        return Fitting(loop.progress, stopped, loop.epochs, dev, None if dev else probed, probed)

    def _new_loop(self, checkpoints: Checkpoints, checkpoint: Checkpoint | None) -> Loop:
        settings = self.settings
        run = self.run
        plan = self._plan()
        self._load_first_model()
        self._recorder.total_steps = plan.total_steps
        self._recorder.model = self._model
        self._recorder.emit("model", {})
        if settings.compile:
            longest = self._scans["train"].longest_row
            run.cleanup.enter_context(compiled(self._model, settings, run.hardware.device, longest))
        choose = partial(training_precision, settings, self.recipe.start, run.hardware, checkpoint)
        hardware = replace(run.hardware, precision=run.ranks.on_main(choose))
        weights = self._class_weights()
        on_device = None if weights is None else torch.tensor(weights).to(hardware.device, torch.float32)
        losses = row_losses(self.task, on_device)
        stepper = Stepper(
            self._model, losses, settings, hardware, run.ranks, self.recipe.preprocessor.windows
        )
        return Loop(stepper, plan, settings, hardware, run.ranks, checkpoints, self._recorder)

    def _plan(self) -> TrainingPlan:
        settings = self.settings
        assert settings.learning_rate
        self._evaluator = None if self._dev is None else Evaluator(self.training_spec, self._dev, self.run)
        epoch_steps = count_steps(self._train, self._scans["train"], settings)
        return TrainingPlan(
            task=self.task,
            identity=self.identity,
            batches=partial(batches_of, self._train),
            epoch_steps=epoch_steps,
            total_steps=min(sum(epoch_steps), settings.max_steps or sum(epoch_steps)),
            learning_rate=settings.learning_rate,
            time_limit=math.inf if self.run.folder.is_fold else settings.time_limit or math.inf,
            evaluate=self._evaluator,
            prefers_last=self.split.dev_rows < self.recipe.fewest_rows_to_choose,
        )

    def _resume(self, loop: Loop, checkpoint: Checkpoint) -> None:
        ranks = self.run.ranks
        groups = {
            name: ranks.share(checkpoint.tensors(name) if ranks.is_main else {}) for name in TENSOR_GROUPS
        }
        loop.resume(checkpoint.state, upgrade.checkpoint_tensors(groups, self._model, self.task))

    def _load_first_model(self) -> None:
        recipe = self.recipe
        outputs = recipe.kept_outputs
        if recipe.old_labels and not outputs:
            logger.info(
                "The labels or the method differ from those that the model was trained with, so the model "
                "gets a new head."
            )
        torch.default_generator.manual_seed(self.settings.seed)
        self._model = load_classifier(
            recipe.start,
            len(outputs.places if outputs else self.task.labels),
            keep_head=outputs is not None,
            dropout=self.settings.dropout,
            separator_id=recipe.preprocessor.separator_id,
            sentence_pooling=recipe.sentence_pooling,
        )
        predictor = self.predictor(self.training_spec)
        if recipe.ffn_width:
            assert isinstance(self._model, PackedClassifier)
            ids = self.split.sample.first(tokens=_PRUNING_TOKENS, rows_a_label=1).ids
            prune_feed_forward(self._model.encoder, recipe.ffn_width, partial(predictor.logits, ids))
            self._model.to(self.run.hardware.device)
        if outputs:
            relabel_head(self._model, outputs.places, replace(self.split.sample, task=self.task), predictor)
            self.rescale(1 / self.task.spread, -self.task.center / self.task.spread)
            self._keep_head()
        else:
            self._start_new_head()
        self._freeze()
