"""The table of a model's answers for rows that it did not learn from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from textprep.data.inputs import RowFilter, text_columns
from textprep.data.labelled import StoredInput
from textprep.data.splits.overlap import filtered
from textprep.frames.origin import LINE_COLUMN, place
from textprep.inference.predictor import Predictor
from textprep.steps.encoding import decode
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import Outcomes
from textprep.tasks.evaluation import Evaluation
from textprep.tasks.mistakes import Example

Source = Literal["dev", "cross_validation", "test", "evaluation"]  # As metrics.json names the scores.


class Folding(NamedTuple):
    """How answers were cross-validated."""

    of: Literal["frozen embeddings", "the whole recipe"]
    folds: int


@dataclass(frozen=True)
class Answers:
    """A model's answers on labelled rows, with the rows themselves.

    The report, the temperature, the threshold and `--abstain` all read this.
    """

    outcomes: Outcomes
    # The same rows, with `text` and `pair`, or `input_ids`, or both, and with their origin if it is known.
    frames: Callable[[], Iterable[pa.RecordBatch]]
    source: Source
    # Held-out logits on the model's own scale, with their targets. They are of every row if there is room.
    logits: np.ndarray | None = None
    logit_targets: np.ndarray | None = None
    folding: Folding | None = None

    @property
    def is_of_frozen_embeddings(self) -> bool:
        return self.folding is not None and self.folding.of == "frozen embeddings"

    @classmethod
    def of_dev_rows(cls, evaluation: Evaluation, frames: Callable[[], Iterable[pa.RecordBatch]]) -> Self:
        outcomes, logits, logit_rows = evaluation
        return cls(outcomes, frames, "dev", logits, outcomes.targets[logit_rows])

    @classmethod
    def of_input(cls, outcomes: Outcomes, rows: StoredInput, source: Source) -> Self:
        def labelled_rows() -> Iterator[pa.RecordBatch]:
            return map(RowFilter(rows.source), rows.blocks.frames())

        return cls(outcomes, labelled_rows, source)

    def filter(self, is_kept: np.ndarray) -> "Answers":
        outcomes = self.outcomes.take(np.flatnonzero(is_kept))
        return Answers(outcomes, lambda: filtered(self.frames(), is_kept), self.source)

    def take(self, rows: np.ndarray) -> pa.RecordBatch:
        """Return one or more rows, in the order given."""
        ordered = np.sort(rows)
        parts = []
        start = 0
        for frame in self.frames():
            first, last = ordered.searchsorted([start, start + len(frame)])
            parts.append(pa.table(frame.take(ordered[first:last] - start)))
            start += len(frame)
        table = pa.concat_tables(parts, promote_options="permissive")
        return table.take(ordered.searchsorted(rows)).combine_chunks().to_batches()[0]

    def explained_examples(self, rows: Sequence[int], model: Predictor) -> list[Example]:
        """Return the rows as examples, and mark the words that support each row's answer.

        The words are marked only if the model can read altered texts.
        """
        examples = self.examples(rows, model.spec.preprocessor.tokenizer)
        if model.preprocess or model.spec.needs_preprocess:
            return examples
        return model.explainer.highlighted(examples, [self.outcomes.predicted[row] for row in rows])

    def examples(self, rows: Sequence[int], tokenizer: Tokenizer) -> list[Example]:
        if not rows:
            return []
        frame = self.take(np.array(rows))
        texts = text_columns(frame) or [decode(frame["input_ids"], tokenizer)]
        has_origin = LINE_COLUMN in frame.schema.names
        return [
            Example(tuple(str(one[row].as_py()) for one in texts), place(frame, row) if has_origin else None)
            for row in range(len(rows))
        ]
