"""Read the file of `--label-descriptions`, which says in words what each label means."""

import logging
import re
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import pyarrow as pa

from textprep.data.inputs import Input, blank_rows
from textprep.data.label_reading import LabelReading
from textprep.data.opening import InputOptions, read_input
from textprep.errors import TextprepError, listed
from textprep.frames.columns.fields import text_at
from textprep.frames.columns.names import LABEL_RANKS, fold, name_key
from textprep.frames.options import ReadOptions
from textprep.frames.origin import FILE_COLUMN, LINE_COLUMN, place, without_origin
from textprep.steps.columns import assign
from textprep.tasks import Task
from textprep.tasks.cells import label_cells
from textprep.tasks.detection import LabelCounts
from textprep.tasks.renaming import Renaming

logger = logging.getLogger(__name__)


def name_in_words(label: str) -> str:
    """Spell a label such as `lostCard` or `lost_card` as a text."""
    return " ".join(re.sub(r"^\d+: |(?<=[a-z])(?=[A-Z])|[_/.-]", " ", label).split())


@dataclass(frozen=True)
class Descriptions:
    name: str  # Of the file.
    task: Task
    rows: pa.RecordBatch  # As `Input.rows` gives them. A row's text is a label's name and its description.

    @classmethod
    def read(cls, paths: Any, options: InputOptions) -> Self:
        """Read the labels and their descriptions. A label may have several rows, or only its name."""
        if options.task not in (None, "classification") or options.label_separator:
            raise TextprepError("--label-descriptions is for tasks in which each row has one class.")
        # The flags for reading files describe the training files, and not this one.
        name, frames = read_input(paths, InputOptions(file=ReadOptions(header=True)), None)
        frame = pa.concat_batches(list(frames))
        columns = {fold(column): column for column in without_origin(frame).schema.names}
        if "label" not in columns or ("description" not in columns and len(columns) > 1):
            raise TextprepError(
                f"--label-descriptions needs the columns 'label' and 'description', but {name} has "
                f"{listed(list(columns.values()))}."
            )
        sentences = text_at(frame, columns["description"]) if len(columns) > 1 else pa.nulls(len(frame))
        labels = Renaming(options.rename_labels or {}, "classification")(
            label_cells(frame, [columns["label"]])
        )
        texts = []
        for row, (label, sentence) in enumerate(zip(labels.to_pylist(), sentences.to_pylist(), strict=True)):
            if label is None:
                raise TextprepError(f"{place(frame, row)}: the label is empty.")
            texts.append(_as_text(label, sentence or ""))
        rows = assign(frame.select([FILE_COLUMN, LINE_COLUMN]), text=pa.array(texts, pa.large_string()))
        if (is_blank := blank_rows([rows["text"]])).any():
            raise TextprepError(
                f"{place(frame, int(is_blank.argmax()))}: this label's name is no word, so it needs a "
                "description."
            )
        counts = LabelCounts()
        counts.add(labels)
        task = counts.task(["label"], kind="classification", separator=None, decimal=None)
        task.check_labels()
        return cls(name, task, assign(rows, label=labels))

    def adapt(self, source: Input, *, is_named: bool = False) -> None:
        """Refuse pairs, and ignore a detected label column that holds none of the described labels."""
        if source.columns.pair:
            raise TextprepError(
                "--label-descriptions is for single texts, not pairs. If the two columns are fields of one "
                "text, join them with --text-column FIRST,SECOND."
            )
        columns = source.columns.labels
        if is_named or not columns or name_key(columns[0]) in LABEL_RANKS[0]:
            return
        first = next(source.frames)
        source.frames = chain([first], source.frames)
        cells = source.labels(first).drop_null().unique().to_pylist()
        if cells and not any(map(self.task.knows, cells)):
            logger.info(
                f"The column {listed(columns)} of {source.name} holds none of the described labels, so it "
                "is ignored."
            )
            source.columns = replace(source.columns, labels=())
            source.reading = LabelReading()

    def check_describes(self, rows: pa.RecordBatch) -> None:
        """Refuse a row whose label has no description, since that is most often a slip in spelling."""
        for label in rows["label"].drop_null().unique().to_pylist():
            if not self.task.knows(label):
                raise TextprepError(
                    f"{place(rows, rows['label'].index(label).as_py())}: the label {listed([label])} is not "
                    f"in {self.name}. Add it there, or give it one of those names with --rename-labels."
                )


def _as_text(label: str, description: str) -> str:
    name = name_in_words(label) if any(map(str.isalpha, label)) else ""
    says_more = description.strip() and name_in_words(description) != name
    return f"{name}: {description}" if name and says_more else name or description
