"""All that a run has decided before it splits its rows."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from textprep.data.preprocessor import Preprocessor
from textprep.data.versions import RunRules
from textprep.errors import TextprepError
from textprep.frames.columns.choosing import Columns
from textprep.hub import ModelFiles
from textprep.steps.ragged import Ragged
from textprep.tasks import Task


@dataclass(frozen=True)
class Recipe:
    settings: Any  # Those of the command, with every default filled in.
    method: str  # A name that `method_class` knows.
    start: ModelFiles  # The model that the run starts from.
    task: Task
    preprocessor: Preprocessor
    columns: Columns
    rules: RunRules
    sentence_pooling: Literal["mean", "first"] | None = None  # What the head reads, if it is few-shot's.
    is_automatic: bool = False  # Whether `--method auto` chose the method.
    needs_preprocess: bool = False  # Whether a graph's ids differ from those that `preprocessor` makes.
    inherited_threshold: float | None = None  # It serves where no held-out rows can tune a new one.

    @property
    def has_folds(self) -> bool:
        return bool(getattr(self.settings, "folds", None))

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
        if length > (self.settings.max_tokens or math.inf):
            raise TextprepError(
                f"The longest row so far has {length} tokens, over --max-tokens {self.settings.max_tokens}. "
                "Raise --max-tokens, or lower --max-length."
            )
