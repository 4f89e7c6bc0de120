"""What each method is like, and the defaults that it offers. Nothing here needs torch.

`resolve` asks a method for its defaults. The method's learner, a class in `methods/`, then fits the model.
"""

import importlib
import logging
import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING

from textprep.base.hub import ModelFiles
from textprep.config.loading import flag
from textprep.config.settings import DistillSettings, FitSettings, TrainSettings
from textprep.config.topics import (
    DEFAULT_MODEL,
    SENTENCE_MODEL,
    RecipeSettings,
    SpeedSettings,
    StoppingSettings,
)
from textprep.data.labelled import LabelledRows
from textprep.data.language import MULTILINGUAL_MODEL, MULTILINGUAL_SENTENCE_MODEL, is_english
from textprep.data.preprocessor import WHOLE_TEXT, Preprocessor
from textprep.data.splits.dev_rows import wanted_dev_rows
from textprep.data.text_steps import step_functions
from textprep.errors import TextprepError
from textprep.runs.choices import Choices
from textprep.runs.starting_model import expected_dev_rows, share_of_new_rows
from textprep.steps.loading import load_tokenizer
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import Task
from textprep.tasks.classification import Classification

if TYPE_CHECKING:
    from textprep.runs.methods.base import Learner
    from textprep.runs.recipe import Recipe

logger = logging.getLogger(__name__)

FEW_DEV_ROWS = 100  # Fewer than these would choose the best weights by chance.
MANY_LABELS = 16  # From here on, a sentence encoder is the better choice.
FEW_ROWS_A_LABEL = 50
_LEARNING_RATE = 3e-5
_SMALL_WIDTH = 512
_SMALL_ENCODER_RATE = 1e-4
_MODERNBERT_RATE = 8e-5  # Its authors' choice for SST-2. Its weights are about twice as large as RoBERTa's.
_FEW_ROWS = 2000
_LONG_ROW = 128
_MAX_EPOCHS = 20
_MIN_UPDATE_STEPS = 100
_USEFUL_DEV_ROWS = 500  # An accuracy on these is still uncertain by three points either way.
_SETTINGS_THAT_WANT_DEV = ("dev", "dev_fraction", "group_column", "time_column", "patience", "target_score")
_MOST_GUESSES = 4000  # More rows would only repeat the mistakes of the guesses.
_GUESSES_A_LABEL = 30
_ALSO_FOR_NGRAMS = ("method", "class_weights", "seed", "metric", "threshold")


class Method(ABC):
    name: str
    learner: str  # The module in `methods/` and the class that fit its models.
    default_model = SENTENCE_MODEL
    multilingual_model = MULTILINGUAL_SENTENCE_MODEL
    knows_emoji = False  # Whether the default model's vocabulary does.
    has_encoder = True  # If so, it needs torch, and starts from the starting model's weights.
    has_sentence_head = False
    fits_in_seconds = False  # If so, a run with few dev rows is cross-validated unasked.
    is_baseline = False  # Whether its model is the n-gram baseline that the other methods must beat.

    def learner_class(self) -> type["Learner"]:
        """Import the class that fits this method's models. Some of those need torch."""
        module, _, name = self.learner.partition(".")
        return getattr(importlib.import_module(f"textprep.runs.methods.{module}"), name)

    def unused(self, settings: FitSettings) -> list[str]:
        """Name the settings that the method has no use for."""
        return []

    def check(self, settings: FitSettings) -> None:
        """Refuse settings that have no use. A default is accepted, since settings.json lists them all."""
        fields = type(settings).model_fields
        values = dict(settings)
        given = [name for name in self.unused(settings) if values[name] != fields[name].default]
        if names := [flag(name) for name in given if values[name] not in ("cpu", "fp32")]:
            raise TextprepError(
                f"--method {self.name} has no use for {', '.join(names)}: it fits a linear model on the CPU, "
                "and chooses its own schedule. Leave that out, or choose another --method."
            )

    def model_for(self, rows: LabelledRows) -> str:
        """Return the default starting model for the language of these rows."""
        return self.default_model if self.can_read(rows) else self.multilingual_model

    def can_read(self, rows: LabelledRows) -> bool:
        """Tell whether the default model, which is English, can read these rows."""
        return is_english(rows.sample()["text"].to_pylist(), knows_emoji=self.knows_emoji)

    def preprocessor(
        self, choices: Choices[FitSettings], start: ModelFiles, tokenizer: Tokenizer | None, *, pairs: bool
    ) -> Preprocessor:
        """Decide how the model reads text."""
        return choices.preprocessor(start, tokenizer, pairs=pairs)

    def offer_rates(self, choices: Choices[FitSettings], recipe: "Recipe") -> None:  # noqa: B027
        """Offer the learning rates, which follow from the starting model."""

    def offer_schedule(  # noqa: B027 (a method may have nothing to offer)
        self, choices: Choices[FitSettings], recipe: "Recipe", rows: LabelledRows, mean_length: float
    ) -> None:
        """Offer the defaults that follow from the rows, whose mean length is in tokens."""

    @abstractmethod
    def how_to_improve(self, recipe: "Recipe") -> str:
        """Return advice for a model that has learnt too little. It names no method that is in use."""


class EncoderMethod(Method):
    new_head_rate: float | None = None  # That of a small encoder's new head.

    def offer_rates(self, choices: Choices[FitSettings], recipe: "Recipe") -> None:
        if not choices.is_open("learning_rate"):
            return
        if recipe.start.config.get("hidden_size", math.inf) <= _SMALL_WIDTH:
            head_rate = None if recipe.kept_outputs else self.new_head_rate
            choices.offer(learning_rate=_SMALL_ENCODER_RATE, head_learning_rate=head_rate)
        elif recipe.start.config.get("model_type") == "modernbert":
            choices.offer(learning_rate=_MODERNBERT_RATE)
        else:
            choices.offer(learning_rate=_LEARNING_RATE)

    def offer_schedule(
        self, choices: Choices[FitSettings], recipe: "Recipe", rows: LabelledRows, mean_length: float
    ) -> None:
        held_out = 0 if rows.dev else round(wanted_dev_rows(rows.count, recipe.dev_fraction))
        count = max(rows.count - held_out, 1)
        if choices.is_open("batch_size", "max_tokens"):
            choices.offer(batch_size=16 if count < _FEW_ROWS or mean_length > _LONG_ROW else 32)
        if not choices.is_open("num_epochs", "max_steps"):
            return
        settings = choices.settings
        batch_rows = settings.batch_size or (settings.max_tokens or 0) / mean_length
        step_rows = settings.accumulation_steps * batch_rows
        epochs = self._epochs(count, step_rows, recipe)
        if recipe.kept_outputs:
            # A model that has met most of the rows needs only as much training as the new rows do.
            for_new_rows = epochs * share_of_new_rows(recipe.start, rows)
            epochs = min(epochs, math.ceil(max(for_new_rows, _MIN_UPDATE_STEPS * step_rows / count)))
        choices.offer(num_epochs=epochs)

    def _epochs(self, rows: int, step_rows: float, recipe: "Recipe") -> int:
        """Return the number of epochs for so many training rows."""
        return 3 if rows < 100_000 else 2 if rows < 500_000 else 1


class FineTune(EncoderMethod):
    name = "fine-tune"
    learner = "fine_tune.FineTuneLearner"
    default_model = DEFAULT_MODEL
    multilingual_model = MULTILINGUAL_MODEL
    knows_emoji = True
    new_head_rate = 3e-3

    def how_to_improve(self, recipe: "Recipe") -> str:
        other_method = "" if recipe.is_automatic else ", or try --method auto"
        return f"Raise --num-epochs, or change --learning-rate{other_method}."

    def _epochs(self, rows: int, step_rows: float, recipe: "Recipe") -> int:
        """Give a new head 300 steps, or 25 for each label if that is more, however few the rows are."""
        needed = math.ceil(max(300, 25 * len(recipe.task.labels)) * step_rows / rows)
        return min(max(super()._epochs(rows, step_rows, recipe), needed), _MAX_EPOCHS)


class FewShot(EncoderMethod):
    name = "few-shot"
    learner = "few_shot.FewShotLearner"
    has_sentence_head = True

    def offer_schedule(
        self, choices: Choices[FitSettings], recipe: "Recipe", rows: LabelledRows, mean_length: float
    ) -> None:
        if str(recipe.start) == SENTENCE_MODEL and not self.can_read(rows):
            logger.warning(
                f"You named {SENTENCE_MODEL}, which cannot read the rows that have other languages or emoji. "
                f"Give --model {MULTILINGUAL_SENTENCE_MODEL} instead, or leave out --model."
            )
        if recipe.start.has_sentence_head:
            # An update keeps even a modest number of dev rows, to compare the two models on.
            is_dev_small = expected_dev_rows(recipe.start, rows, recipe.dev_fraction) < FEW_DEV_ROWS
        else:
            is_dev_small = recipe.dev_fraction * rows.count < _USEFUL_DEV_ROWS
        if rows.needs_labels and is_dev_small and choices.is_open(*_SETTINGS_THAT_WANT_DEV):
            logger.info(
                "Every row is used for training, since there would be too few dev rows for a reliable "
                "score. To hold out dev rows anyway, give --dev-fraction."
            )
            choices.offer(dev_fraction=0.0)
        super().offer_schedule(choices, replace(recipe, settings=choices.settings), rows, mean_length)

    def how_to_improve(self, recipe: "Recipe") -> str:
        return "Raise --num-epochs, or change --learning-rate."

    def _epochs(self, rows: int, step_rows: float, recipe: "Recipe") -> int:
        """Give classes fewer epochs than other tasks, since their first head is nearly right already."""
        usual = super()._epochs(rows, step_rows, recipe)
        is_student = isinstance(recipe.settings, DistillSettings)  # It has a teacher's logits to match.
        if is_student or not recipe.task.has_classes:
            return 5 if rows < 10_000 else usual
        if isinstance(recipe.task, Classification):
            return 5 if rows < 1000 else 3 if rows < 5000 else min(usual, 2)
        return 5 if rows < 10_000 else min(usual, 2)


class Ngrams(Method):
    """The method that fits an n-gram model. It uses only the tokenizer of its starting model."""

    name = "ngrams"
    learner = "ngrams.NgramLearner"
    has_encoder = False
    fits_in_seconds = True
    is_baseline = True

    def unused(self, settings: FitSettings) -> list[str]:
        topics = RecipeSettings, StoppingSettings, SpeedSettings
        names = [name for topic in topics for name in topic.model_fields if name not in _ALSO_FOR_NGRAMS]
        names += ["save_steps", "keep_checkpoints", "tensorboard"]
        if isinstance(settings, DistillSettings):  # There, the settings for the device are the teacher's.
            return [*names, "layers", "ffn_width"]
        return [*names, "device", "precision", "tf32", "eval_batch_size"]

    def preprocessor(
        self, choices: Choices[FitSettings], start: ModelFiles, tokenizer: Tokenizer | None, *, pairs: bool
    ) -> Preprocessor:
        """Read a text of any length whole, unless --max-length cuts it."""
        settings = choices.settings
        steps = settings.text_steps or ()
        step_functions(steps)
        tokenizer = tokenizer or load_tokenizer(start, control_tokens=settings.control_tokens)
        if settings.max_length is None or settings.keep == "all":
            return Preprocessor(tokenizer, WHOLE_TEXT, "head", steps)
        return Preprocessor(tokenizer, settings.max_length, settings.keep or "head", steps)

    def how_to_improve(self, recipe: "Recipe") -> str:
        return "Give more rows, or try --method auto, which uses a pretrained model."


FINE_TUNE, FEW_SHOT, NGRAMS = FineTune(), FewShot(), Ngrams()


def most_guesses(task: Task) -> int:
    """Return the most rows with guessed labels that a run learns from."""
    return max(_MOST_GUESSES, _GUESSES_A_LABEL * len(task.labels))


def offer_for_descriptions(choices: Choices[FitSettings], method: Method, rows: LabelledRows) -> LabelledRows:
    """Offer the defaults of a run with --label-descriptions. Return the rows with their real count."""
    settings = choices.settings
    assert isinstance(settings, TrainSettings)
    if settings.folds:
        raise TextprepError(
            "--folds cannot score a run with --label-descriptions, since every labelled row helps to guess "
            "the other rows' labels. Give labelled rows as --dev or --test instead."
        )
    stops_early = settings.patience or settings.target_score is not None
    if not rows.dev:
        has_few_labels = settings.dev_fraction * rows.labelled_count < FEW_DEV_ROWS
        if has_few_labels and not stops_early:
            choices.offer(dev_fraction=0.0)
        if dict(choices.settings)["dev_fraction"] and not rows.labelled_count:
            raise TextprepError(
                "No row of --train has a label, so none can be held out and scored. Give labelled rows as "
                "--dev, or leave out --dev-fraction, --patience and --target-score."
            )
    guesses = min(rows.count - rows.labelled_count, most_guesses(rows.task))
    if method.has_sentence_head and guesses > rows.labelled_count and choices.is_open("max_steps"):
        choices.offer(num_epochs=1)  # The head fits the guesses already, and more epochs would memorise them.
    return replace(rows, count=rows.labelled_count + guesses)


def method_named(name: str | None) -> Method:
    """Return the method of this name. Fine-tuning stands in for `auto` until that has chosen."""
    return next((method for method in (FEW_SHOT, NGRAMS) if method.name == name), FINE_TUNE)


def method_of(model: ModelFiles) -> Method | None:
    """Return the method that made this model, if a run that starts from it should go on with that method."""
    if model.is_ngrams:
        return NGRAMS
    return FEW_SHOT if model.find("config.json") and model.has_sentence_head else None
