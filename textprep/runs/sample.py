"""A bounded, random sample of the training rows, for the baselines and for a head's start."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from textprep.data.splitting import text_keys
from textprep.steps.encoding import decode
from textprep.steps.ragged import Ragged
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import Outcomes, Task
from textprep.training.linear import deal_folds

_MOST_TOKENS, _MOST_TARGETS = 400_000, 2**22


@dataclass
class Sample:
    """Its rows are in random order, so its first rows are a fair sample too."""

    task: Task
    tokenizer: Tokenizer
    ids: pa.Array
    targets: np.ndarray

    def __len__(self) -> int:
        return len(self.targets)

    def first(self, *, tokens: float, rows_a_label: int) -> "Sample":
        """So many tokens' worth of rows, or more where the labels need them."""
        fitting = int(self.ids.value_lengths().to_numpy().cumsum().searchsorted(tokens, "right"))
        rows = max(fitting, rows_a_label * len(self.task.labels))
        return Sample(self.task, self.tokenizer, self.ids[:rows], self.targets[:rows])

    def unknown_share(self) -> float:
        """Of the tokens."""
        unknown = self.tokenizer.vocab.default
        return (
            0.0
            if unknown is None
            else np.mean(self.ids.flatten().to_numpy() == self.tokenizer.vocab[unknown])
        )

    def trivial_outcomes(self) -> Outcomes:
        logits = np.tile(self.task.trivial_logits(self.targets), (len(self), 1))
        return self.task.tuned(self.task.outcomes(logits, self.targets))[1]

    @cached_property
    def texts(self) -> list[str]:
        return texts_of(self.ids, self.tokenizer)

    @cached_property
    def folds(self) -> np.ndarray:
        return deal_folds(self.task, self.targets, text_keys([pa.array(self.texts)]))


class Sampler:
    """Keeps the rows that draw the lowest random numbers."""

    def __init__(self, task: Task, tokenizer: Tokenizer) -> None:
        self._task, self._tokenizer, self._generator = task, tokenizer, np.random.default_rng(0)
        self._parts: list[tuple[np.ndarray, pa.Array, np.ndarray]] = []
        self._highest = 1.0

    def add(self, ids: Ragged, targets: np.ndarray) -> None:
        draws = self._generator.random(len(targets))
        kept = draws < self._highest
        column = ids.to_arrow().filter(kept).cast(pa.large_list(pa.int32()))
        self._parts.append((draws[kept], column, targets[kept]))
        if len(self._parts) > 2:
            self._trim()

    def sample(self, task: Task) -> Sample:
        self._trim()
        return Sample(task, self._tokenizer, *self._parts[0][1:])

    def _trim(self) -> None:
        parts = list(zip(*self._parts, strict=True))
        draws, ids, targets = np.concatenate(parts[0]), pa.concat_arrays(parts[1]), np.concatenate(parts[2])
        order = draws.argsort()
        fitting = ids.value_lengths().to_numpy()[order].cumsum().searchsorted(_MOST_TOKENS, "right")
        rows = max(2, min(int(fitting), _MOST_TARGETS // len(self._task.labels)))
        if rows < len(order):
            self._highest = draws[order[rows]]
        self._parts = [(draws[order[:rows]], ids.take(order[:rows]), targets[order[:rows]])]


def texts_of(ids: pa.Array, tokenizer: Tokenizer) -> list[str]:
    """What the model is shown: after the text steps and the cut. A graph need not keep its texts."""
    rows = Ragged.of(ids, "Training", "ids")
    known = Ragged(rows.codes.clip(max=len(tokenizer.vocab) - 1), rows.lengths)
    return decode(known.to_arrow(), tokenizer).to_pylist()
