"""`--method ngrams`: a linear model on tokens and pairs of tokens, which needs no torch."""

import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from textprep.data.weights import weights_of
from textprep.frames.blocks import Blocks
from textprep.inference.answers import Answers
from textprep.inference.model_folder import ModelSpec
from textprep.inference.ngram_backend import NgramBackend
from textprep.inference.predictor import Predictor
from textprep.ngram_model.features import Ngrams
from textprep.ngram_model.fitting import Fitter
from textprep.ngram_model.model import NgramModel
from textprep.ngram_model.spelling import character_ngrams
from textprep.runs.identity import Scan, identity_of
from textprep.runs.methods.base import Fitting, Learner
from textprep.runs.recipe import Recipe
from textprep.runs.run import Run
from textprep.runs.split import Split
from textprep.steps.ragged import Ragged
from textprep.tasks.cells import targets_as_numpy
from textprep.tasks.evaluation import Evaluation

logger = logging.getLogger(__name__)


def ngrams_of(recipe: Recipe) -> Ngrams:
    tokenizer = recipe.preprocessor.tokenizer
    between = tokenizer.template(pair=True).between if recipe.columns.pair else []
    return Ngrams(len(tokenizer.vocab), between[0] if between else None)


class NgramLearner(Learner):
    """The learner of an n-gram model.

    It saves no checkpoints. Fitting takes seconds, so a run that is resumed starts afresh.
    """

    _model: NgramModel

    def __init__(self, recipe: Recipe, split: Split, run: Run) -> None:
        super().__init__(recipe, split, run)
        sides = {"train": split.train, "dev": split.dev}
        scans = {name: _scan(rows) for name, rows in sides.items() if isinstance(rows, Blocks)}
        self.identity = identity_of(recipe.settings, recipe.task, scans)

    def rescale(self, scale: float, shift: float = 0.0) -> None:
        self._model = self._recorder.model = self._model.rescaled(scale, shift)

    def answer_dev_rows(self) -> Answers:
        dev = self.split.dev
        assert isinstance(dev, Blocks)

        def batches() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
            start = 0
            for frame in self.task.in_slices(dev.frames()):
                logits = self._model.logits(Ragged.of(frame["input_ids"], "Scoring", "ids"))
                yield start + np.arange(len(frame)), logits, targets_as_numpy(frame["label"])
                start += len(frame)

        evaluation = Evaluation.of(self.task, self.split.dev_rows, batches(), self.run.ranks.gather)
        return Answers.of_dev_rows(evaluation, dev.frames)

    def predictor(self, spec: ModelSpec) -> Predictor:
        return Predictor(spec, NgramBackend(self._model), self.recipe.start)

    def save_weights(self, folder: Path, spec: ModelSpec) -> None:
        self._model.save(folder, spec.task)

    def _fit(self) -> Fitting:
        recorder = self._recorder
        self._begin_training()
        if not self.run.folder.is_fold:
            logger.info(
                f"Fitting an n-gram model to {self.split.lengths.rows:,} rows, "
                f"with the tokenizer of {self.recipe.start}."
            )
        fitter = self._fitter()
        recorder.total_steps = fitter.count_steps()
        recorder.model = fitter.model()
        recorder.emit("model", {})
        recorder.emit("start", {"history": []})
        for step in fitter.steps():
            recorder.progress.unlogged_loss += step.loss
            recorder.note_step(step.rows, epoch=step.epoch, learning_rate=step.learning_rate)
            if recorder.is_due_to_log(self.settings.log_steps):
                recorder.log(
                    epoch=recorder.progress.rows / fitter.row_count, learning_rate=step.learning_rate
                )
            if recorder.request.by_callback:
                break
        self._model = recorder.model = fitter.model()
        recorder.update_seconds()

        answers = None if self.split.dev is None else self.answer_dev_rows()
        if answers:
            scores = self.task.score(answers.outcomes)
            recorder.progress.note_evaluation(scores, self.recipe.metric)
            recorder.log_scores(scores)
        stopped = "callback" if recorder.request.by_callback else "completed"
        return Fitting(recorder.progress, stopped, recorder.progress.rows / fitter.row_count, answers)

    def _fitter(self) -> Fitter:
        assert isinstance(self.split.train, Blocks)
        features = ngrams_of(self.recipe), character_ngrams(self.recipe.preprocessor.tokenizer)
        weights = self._class_weights()
        return Fitter(self.task, self.split.train, *features, seed=self.settings.seed, class_weights=weights)


def _scan(rows: Blocks) -> Scan:
    digest = hashlib.sha256()
    count = 0
    for frame in rows.frames():
        ids = Ragged.of(frame["input_ids"], "Training", "ids")
        targets = targets_as_numpy(frame["label"])
        for values in (ids.lengths, ids.codes, targets):
            digest.update(np.ascontiguousarray(values).data)
        if (weights := weights_of(frame)) is not None:
            digest.update(weights.astype(np.float32).data)
        count += len(frame)
    return Scan(rows=count, digest=digest.hexdigest())
