"""The table of a model's answers for rows that it did not learn from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from textprep.data.inputs import RowFilter, text_columns
from textprep.data.labelled import StoredInput
from textprep.frames.origin import LINE_COLUMN, place
from textprep.steps.encoding import decode
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import Outcomes
from textprep.tasks.mistakes import Example

Source = Literal["dev", "cross_validation", "test", "evaluation"]  # As metrics.json names the scores.


@dataclass(frozen=True)
class Answers:
    """The report, the temperature, the threshold and `--abstain` all read this."""

    outcomes: Outcomes
    # The same rows, with `text` and `pair`, or `input_ids`, or both, and with their origin if it is known.
    frames: Callable[[], Iterable[pa.RecordBatch]]
    source: Source
    # The model's own logits, where they are kept: of every row, or with very many labels of a random few.
    logits: np.ndarray | None = None
    logit_rows: np.ndarray | None = None

    @classmethod
    def of_input(cls, outcomes: Outcomes, rows: StoredInput, source: Source) -> Self:
        def labelled_rows() -> Iterator[pa.RecordBatch]:
            return map(RowFilter(rows.source), rows.blocks.frames())

        return cls(outcomes, labelled_rows, source)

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
