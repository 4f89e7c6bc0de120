"""The student's rows: its own ids, and targets from the teacher and the labels."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from textprep.data.inputs import text_columns
from textprep.data.preprocessor import LengthCounts, Preprocessor
from textprep.distilling.teacher import Teacher
from textprep.errors import TextprepError
from textprep.frames.blocks import Blocks
from textprep.frames.origin import place
from textprep.steps.columns import assign
from textprep.tasks import Outcomes, Task
from textprep.tasks.cells import UnknownLabelError, targets_as_column, targets_as_numpy

logger = logging.getLogger(__name__)


@dataclass
class StudentRows:
    teacher: Teacher
    task: Task
    preprocessor: Preprocessor
    lengths: LengthCounts  # Of the training rows so far.
    teacher_outcomes: list[Outcomes] = field(default_factory=list)  # On the dev rows so far.

    def train(self, frames: Iterable[pa.RecordBatch], label_weight: float) -> Iterator[pa.RecordBatch]:
        for frame, logits in self.teacher.judge(frames):
            targets, (has_label, labels) = self.task.soft_targets(logits), labels_of(self.task, frame)
            wanted = self.task.as_matrix(labels).reshape(-1, *targets.shape[1:])
            targets[has_label] += label_weight * (wanted - targets[has_label])
            self.lengths.add(ids := self.preprocessor(text_columns(frame)))
            yield pa.record_batch({"input_ids": ids, "label": targets_as_column(targets)})

    def dev(self, frames: Iterable[pa.RecordBatch], uses_labels: bool) -> Iterator[pa.RecordBatch]:
        scored = (frame.filter(frame["label"].is_valid()) for frame in frames) if uses_labels else frames
        for frame, logits in self.teacher.judge(scored):
            targets = labels_of(self.task, frame)[1] if uses_labels else self.task.answers_as_targets(logits)
            self.teacher_outcomes.append(self.task.outcomes(logits, targets))
            ids = self.preprocessor(text_columns(frame))
            yield assign(frame, input_ids=ids, label=targets_as_column(targets))


def labels_of(task: Task, frame: pa.RecordBatch, *, of_texts: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Which rows have a label, and those rows' targets."""
    has_label = np.asarray(frame["label"].is_valid())
    rows = frame.filter(has_label)
    try:
        return has_label, targets_as_numpy(task.targets(rows["label"], partial(place, rows)))
    except UnknownLabelError as error:
        advice = " To ignore the labels of --texts, add --label-weight 0." if of_texts else ""
        raise TextprepError(f"{error}{advice}") from None


def uses_dev_labels(task: Task, dev: Blocks, *, is_held_out: bool) -> bool:
    """Else the dev rows are scored against the teacher's answers."""
    has_label = [
        known for frame in dev.frames() for known in labels_of(task, frame, of_texts=is_held_out)[0].tolist()
    ]
    uses_labels = 2 * sum(has_label) > len(has_label)
    if has_label and not uses_labels:
        logger.warning(
            "Most dev rows have no label, so the dev scores measure agreement with the teacher, "
            "not accuracy. For that, give labelled rows as --dev."
        )
    elif uses_labels and is_held_out:
        logger.warning(
            "The dev rows come from --texts. If the teacher was trained on them, its score is too high: "
            "give rows that it has not seen as --dev."
        )
    return uses_labels
