"""What every method's learner provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from textprep.inference.answers import Answers
from textprep.inference.model_folder import ModelSpec
from textprep.inference.predictor import Predictor
from textprep.runs.recipe import Recipe
from textprep.runs.run import Run
from textprep.runs.split import Split
from textprep.training.events import Callback
from textprep.training.monitors import JsonLinesLog, ProgressDisplay, TensorBoardLog
from textprep.training.progress import Progress
from textprep.training.recorder import Recorder
from textprep.training.state import Identity


@dataclass(frozen=True)
class Fitting:
    """How a model's fitting went."""

    progress: Progress
    stopped: str  # The reason why it ended.
    epochs: float
    dev: Answers | None
    out_of_fold: Answers | None = None
    probed: Answers | None = None  # Few-shot's frozen head on the training rows, even if there are dev rows.


class Learner(ABC):
    """An object that fits one run's model, and then stands for that model."""

    identity: Identity

    def __init__(self, recipe: Recipe, split: Split, run: Run) -> None:
        self.recipe = recipe
        self.settings = recipe.settings
        self.split = split
        self.run = run
        # Until `end_training`, a regression model gives standardised scores.
        self.task = recipe.task.standardised(split.totals, split.lengths.rows)
        self.training_spec = ModelSpec(self.task, recipe.preprocessor, recipe.columns)

    def fit(self, callbacks: Sequence[Callback], *, further_fits: float = 0.0) -> Fitting:
        """Fit the model, and tell the callbacks and the run's own logs how that goes."""
        self.callbacks = callbacks
        monitors = self._monitors(further_fits) if self.run.ranks.is_main else ()
        self._recorder = Recorder([*monitors, *callbacks])
        return self._fit()

    def end_training(self, metrics: dict[str, Any]) -> None:
        """Make the model give real scores, and tell the callbacks, which may still change the metrics."""
        self.rescale(self.task.spread, self.task.center)
        self._recorder.emit("end", metrics)

    @abstractmethod
    def rescale(self, scale: float, shift: float = 0.0) -> None:
        """Make the model give `scale * logits + shift`."""

    @abstractmethod
    def answer_dev_rows(self) -> Answers: ...

    @abstractmethod
    def predictor(self, spec: ModelSpec) -> Predictor: ...

    @abstractmethod
    def save_weights(self, folder: Path, spec: ModelSpec) -> None:
        """Write the weights and config.json."""

    @abstractmethod
    def _fit(self) -> Fitting: ...

    def _begin_training(self) -> None:
        self.run.ranks.on_main(lambda: self.run.folder.begin_training(self.settings, self.split.dev_keys))

    def _class_weights(self) -> np.ndarray | None:
        wanted = self.settings.class_weights
        return self.task.class_weights(wanted, self.split.totals, self.split.lengths.rows) if wanted else None

    def _monitors(self, further_fits: float) -> Iterator[Callback]:
        folder = self.run.folder
        yield JsonLinesLog(folder.log)
        if self.settings.tensorboard and not folder.is_fold:
            yield self.run.cleanup.enter_context(closing(TensorBoardLog(folder, folder.tensorboard)))
        if not (self.settings.quiet or (folder.is_fold and self.recipe.method.fits_in_seconds)):
            time_limit = None if folder.is_fold else self.settings.time_limit
            display = ProgressDisplay(further_fits=further_fits, time_limit=time_limit)
            yield self.run.cleanup.enter_context(closing(display))
