"""What every method provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from textprep.data.labelled import LabelledRows
from textprep.data.preprocessor import Preprocessor
from textprep.data.recipe import Recipe
from textprep.hub import ModelFiles
from textprep.inference.answers import Answers
from textprep.inference.model_folder import ModelSpec
from textprep.inference.predictor import Predictor
from textprep.methods.choices import Choices
from textprep.runs.run import Run
from textprep.splits.split import Split
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import Task
from textprep.training.events import Callback
from textprep.training.progress import Progress
from textprep.training.state import Identity

MANY_LABELS = 16  # From here on, a sentence encoder is the better choice.


@dataclass(frozen=True)
class Fitting:
    """How a model's fitting went."""

    progress: Progress
    stopped: str  # The reason why it ended.
    epochs: float
    dev: Answers | None
    out_of_fold: Answers | None = None


class Method(ABC):
    """The class decides a method's defaults. An instance fits one run's model, and then is that model."""

    default_model: ClassVar[str]
    multilingual_model: ClassVar[str]
    has_sentence_head: ClassVar[bool] = False
    fits_in_seconds: ClassVar[bool] = False  # If so, a run with few dev rows is cross-validated unasked.
    identity: Identity

    def __init__(self, recipe: Recipe, split: Split, run: Run) -> None:
        self.recipe = recipe
        self.split = split
        self.run = run
        # Until `end_training`, a regression model gives standardised scores.
        self.task = recipe.task.standardised(split.totals, split.lengths.rows)

    @classmethod  # noqa: B027 (a method may have nothing to offer)
    def offer_model(cls, choices: Choices, rows: LabelledRows) -> None:
        """Offer a starting model that suits the rows, unless the settings' own default serves."""

    @classmethod
    def preprocessor(cls, choices: Choices, start: ModelFiles, tokenizer: Tokenizer | None) -> Preprocessor:
        preprocessor = Preprocessor.from_settings(choices.settings, start, tokenizer)
        choices.offer(max_length=preprocessor.max_length, keep=preprocessor.keep)
        return preprocessor

    @classmethod  # noqa: B027
    def offer_model_defaults(cls, choices: Choices, start: ModelFiles, task: Task) -> None:
        """Offer the defaults that follow from the starting model."""

    @classmethod  # noqa: B027
    def offer_data_defaults(
        cls, choices: Choices, start: ModelFiles, rows: LabelledRows, mean_length: float
    ) -> None:
        """Offer the defaults that follow from the rows, whose mean length is in tokens."""

    @abstractmethod
    def fit(self, callbacks: Sequence[Callback]) -> Fitting: ...

    @abstractmethod
    def scale_logits(self, factor: float) -> None: ...

    @abstractmethod
    def answer_dev_rows(self) -> Answers: ...

    @abstractmethod
    def end_training(self, metrics: dict[str, Any]) -> None:
        """Make the model give real scores, and tell the callbacks, which may still change the metrics."""

    @abstractmethod
    def predictor(self, spec: ModelSpec) -> Predictor: ...

    @abstractmethod
    def save_weights(self, folder: Path, spec: ModelSpec) -> None:
        """Write the weights and config.json."""
