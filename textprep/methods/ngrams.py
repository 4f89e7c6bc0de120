"""`--method ngrams`: a linear model on tokens and pairs of tokens, which needs no torch."""

import hashlib
import logging
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from textprep.config.topics import SENTENCE_MODEL
from textprep.data.labelled import LabelledRows
from textprep.data.language import MULTILINGUAL_SENTENCE_MODEL, is_english
from textprep.data.preprocessor import WHOLE_TEXT, Preprocessor
from textprep.data.recipe import Recipe
from textprep.data.text_steps import step_functions
from textprep.frames.blocks import Blocks
from textprep.hub import ModelFiles
from textprep.inference.answers import Answers
from textprep.inference.model_folder import ModelSpec
from textprep.inference.ngram_backend import NgramBackend
from textprep.inference.predictor import Predictor
from textprep.methods.base import Fitting, Method
from textprep.methods.choices import Choices
from textprep.ngram_model.features import Ngrams
from textprep.ngram_model.fitting import Fitter
from textprep.ngram_model.model import NgramModel
from textprep.ngram_model.spelling import character_ngrams
from textprep.runs.identity import Scan, identity_of
from textprep.runs.run import Run
from textprep.splits.split import Split, in_slices
from textprep.steps.loading import load_tokenizer
from textprep.steps.ragged import Ragged
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import Outcomes
from textprep.tasks.cells import targets_as_numpy
from textprep.training.events import Callback, Event, Kind, StopRequest
from textprep.training.monitors import JsonLinesLog, ProgressDisplay
from textprep.training.progress import Progress

logger = logging.getLogger(__name__)

_MAX_LOGITS = 2**22


def ngrams_of(recipe: Recipe) -> Ngrams:
    tokenizer = recipe.preprocessor.tokenizer
    between = tokenizer.template(pair=True).between if recipe.columns.pair else []
    return Ngrams(len(tokenizer.vocab), between[0] if between else None)


class NgramMethod(Method):
    """Only the starting model's tokenizer is used."""

    default_model = SENTENCE_MODEL
    multilingual_model = MULTILINGUAL_SENTENCE_MODEL
    fits_in_seconds = True

    @classmethod
    def offer_model(cls, choices: Choices, rows: LabelledRows) -> None:
        if choices.is_open("model"):
            in_english = is_english(rows.sample()["text"].to_pylist())
            choices.offer(model=cls.default_model if in_english else cls.multilingual_model)

    @classmethod
    def preprocessor(cls, choices: Choices, start: ModelFiles, tokenizer: Tokenizer | None) -> Preprocessor:
        """A text of any length is read whole, unless --max-length cuts it."""
        settings = choices.settings
        step_functions(settings.text_steps or ())
        tokenizer = tokenizer or load_tokenizer(start, control_tokens=settings.control_tokens)
        if settings.max_length is None or settings.keep == "all":
            return Preprocessor(tokenizer, WHOLE_TEXT, "head", settings.text_steps or ())
        return Preprocessor(
            tokenizer, settings.max_length, settings.keep or "head", settings.text_steps or ()
        )

    def __init__(self, recipe: Recipe, split: Split, run: Run) -> None:
        super().__init__(recipe, split, run)
        sides = {"train": split.train, "dev": split.dev}
        scans = {name: _scan(rows) for name, rows in sides.items() if isinstance(rows, Blocks)}
        self.identity = identity_of(recipe.settings, recipe.task, scans)
        self._progress = Progress()
        self._request = StopRequest()
        self._model: NgramModel | None = None

    def fit(self, callbacks: Sequence[Callback]) -> Fitting:
        """There are no checkpoints. Fitting takes seconds, so a run that is resumed starts afresh."""
        settings = self.recipe.settings
        self.run.folder.begin_training(settings)
        self._callbacks: list[Callback] = [JsonLinesLog(self.run.folder.log), *callbacks]
        if not (settings.quiet or self.run.folder.is_fold):
            self._callbacks.append(self.run.cleanup.enter_context(closing(ProgressDisplay())))
            logger.info(
                f"Fitting an n-gram model to {self.split.lengths.rows:,} rows, "
                f"with the tokenizer of {self.recipe.start}."
            )
        started = time.monotonic()
        fitter = self._fitter()
        self._total_steps = fitter.count_steps()
        self._announce("start", {"history": []})
        self._take_steps(fitter, started)
        self._model = fitter.model()

        progress = self._progress
        progress.seconds = time.monotonic() - started
        answers = None
        if self.split.dev is not None:
            answers = self.answer_dev_rows()
            scores = self.task.score(answers.outcomes)
            progress.note_evaluation(scores, settings.metric)
            self._record("evaluation", {name: x for name, x in scores.items() if name != "per_class"})
        stopped = "callback" if self._request.by_callback else "completed"
        return Fitting(progress, stopped, progress.rows / fitter.row_count, answers)

    def scale_logits(self, factor: float) -> None:
        assert self._model
        self._model = self._model.rescaled(factor)

    def answer_dev_rows(self) -> Answers:
        dev = self.split.dev
        assert self._model and isinstance(dev, Blocks)
        row_count = len(self.split.dev_keys)
        keeps_logits = np.random.default_rng(0).permutation(row_count) < _MAX_LOGITS / len(self.task.labels)
        outcomes = []
        kept = []
        start = 0
        for frame in in_slices(dev.frames(), self.task):
            logits = self._model.logits(Ragged.of(frame["input_ids"], "Scoring", "ids"))
            outcomes.append(self.task.outcomes(logits, targets_as_numpy(frame["label"])))
            kept.append(logits[keeps_logits[start : start + len(frame)]])
            start += len(frame)
        tuned = self.task.tuned(Outcomes.join(outcomes))[1]
        return Answers(tuned, dev.frames, "dev", np.concatenate(kept), tuned.targets[keeps_logits])

    def end_training(self, metrics: dict[str, Any]) -> None:
        assert self._model
        self._model = self._model.rescaled(self.task.spread, self.task.center)
        self._announce("end", metrics)

    def predictor(self, spec: ModelSpec) -> Predictor:
        assert self._model
        return Predictor(spec, NgramBackend(self._model))

    def save_weights(self, folder: Path, spec: ModelSpec) -> None:
        assert self._model
        self._model.save(folder, spec.task)

    def _fitter(self) -> Fitter:
        settings = self.recipe.settings
        split = self.split
        assert isinstance(split.train, Blocks)
        weights = None
        if settings.class_weights:
            weights = self.task.class_weights(settings.class_weights, split.totals, split.lengths.rows)
        spellings = character_ngrams(self.recipe.preprocessor.tokenizer)
        ngrams = ngrams_of(self.recipe)
        return Fitter(self.task, split.train, ngrams, spellings, seed=settings.seed, class_weights=weights)

    def _take_steps(self, fitter: Fitter, started: float) -> None:
        progress = self._progress
        for step in fitter.steps():
            progress.step += 1
            progress.rows += step.rows
            progress.unlogged_rows += step.rows
            progress.unlogged_loss += step.loss
            values: dict[str, Any] = {"epoch": step.epoch, "rows": progress.rows}
            self._announce("step", values)
            is_last = progress.step == self._total_steps
            if is_last or progress.step % self.recipe.settings.log_steps == 0:
                seconds = time.monotonic() - started
                values |= {"seconds": seconds, "rows_per_second": progress.rows / seconds}
                self._record("log", values | {"loss": progress.unlogged_loss / progress.unlogged_rows})
                progress.unlogged_rows = 0
                progress.unlogged_loss = 0.0
            if self._request.by_callback:
                break

    def _record(self, kind: Kind, values: dict[str, Any]) -> None:
        self._progress.history.append({"kind": kind, "step": self._progress.step, **values})
        self._announce(kind, values)

    def _announce(self, kind: Kind, values: dict[str, Any]) -> None:
        for callback in self._callbacks:
            callback(Event(kind, self._progress.step, self._total_steps, values, self._model, self._request))


def _scan(rows: Blocks) -> Scan:
    digest = hashlib.sha256()
    count = 0
    for frame in rows.frames():
        ids = Ragged.of(frame["input_ids"], "Training", "ids")
        targets = targets_as_numpy(frame["label"])
        for values in (ids.lengths, ids.codes, targets):
            digest.update(np.ascontiguousarray(values).data)
        count += len(frame)
    return Scan(rows=count, digest=digest.hexdigest())
