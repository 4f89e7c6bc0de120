"""All that a run has decided before it splits its rows."""

import math
from dataclasses import dataclass
from typing import Literal

from textprep.base.hub import ModelFiles
from textprep.config.settings import DistillSettings, FitSettings, TrainSettings
from textprep.data.preprocessor import Preprocessor
from textprep.data.rules import Rules
from textprep.errors import TextprepError
from textprep.frames.columns.choosing import Columns
from textprep.runs.defaults import Method
from textprep.steps.ragged import Ragged
from textprep.tasks import Task
from textprep.tasks.label_map import LabelMap


@dataclass(frozen=True)
class Recipe:
    settings: FitSettings  # Those of the command, with every default filled in.
    method: Method
    start: ModelFiles  # The model that the run starts from.
    task: Task
    preprocessor: Preprocessor
    columns: Columns
    rules: Rules
    metric: str  # It chooses the best weights.
    old_labels: LabelMap | None  # Those of the starting model, after --rename-labels, if it is a classifier.
    sentence_pooling: Literal["mean", "first"] | None  # What the head reads, if it is few-shot's.
    is_automatic: bool  # Whether `--method auto` chose the method.
    folds: int | None  # The number that the user asked for.
    may_cross_validate: bool  # It may do so unasked, to calibrate a model that has few dev rows.
    refits: bool  # Whether the newest rows are held out only for the scores, and are then learnt too.
    fewest_rows_to_choose: int  # With fewer dev rows, the run prefers its last weights.
    learns_label_names: bool  # With few rows, few-shot then takes each label's name as one more text.
    # Whether later fits keep the first head's penalty, and the fit that only calibrates may be short.
    further_fits_build_on_first: bool
    ffn_width: int | None  # The neurons that each of a student's feed-forward layers keeps.
    needs_preprocess: bool = False  # Whether a graph's ids differ from those that `preprocessor` makes.
    inherited_threshold: float | None = None  # It serves where no held-out rows can tune a new one.
    head_penalty: float | None = None  # That of few-shot's head, once the run's first fit has chosen it.

    @property
    def dev_fraction(self) -> float:
        """The share of the rows to hold out. A user's graph has none to spare."""
        return self.settings.dev_fraction if isinstance(self.settings, TrainSettings | DistillSettings) else 0

    @property
    def kept_outputs(self) -> LabelMap | None:
        """The labels that the starting model's outputs stand for in this run, if its head can serve."""
        if self.old_labels is None or self.method.has_sentence_head != self.start.has_sentence_head:
            return None
        if not (self.task.has_classes or self.start.config.get("problem_type")):
            return None  # Its one output is then a logit, which is on another scale than any label.
        outputs = self.old_labels.onto(self.task)
        return outputs if outputs.known else None

    def check_ids(self, ids: Ragged, name: str) -> None:
        """Refuse rows that the model or the batches cannot take. `name` is "train" or "dev"."""
        vocab_size = self.start.config.get("vocab_size", math.inf)
        if len(ids.codes) and (ids.codes.min() < 0 or ids.codes.max() >= vocab_size):
            raise TextprepError(
                f"The {name} data has ids outside the model's vocabulary of {vocab_size:,} tokens. Use the "
                "model's own tokenizer."
            )
        if name == "train":
            self.check_fits_a_batch(int(ids.lengths.max()))

    def check_fits_a_batch(self, length: int) -> None:
        length = min(length, self.preprocessor.max_length)  # A longer row is read in windows.
        if length > (self.settings.max_tokens or math.inf):
            raise TextprepError(
                f"The longest row so far has {length} tokens, over --max-tokens {self.settings.max_tokens}. "
                "Raise --max-tokens, or lower --max-length."
            )
