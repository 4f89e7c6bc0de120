"""Score a model's logits against a file's labels, frame by frame."""

from functools import partial

import numpy as np
import pyarrow as pa

from textprep.data.inputs import Input
from textprep.errors import TextprepError
from textprep.frames.origin import place
from textprep.frames.tally import Tally
from textprep.tasks import Outcomes, Task
from textprep.tasks.cells import targets_as_numpy


class Scorer:
    def __init__(self, task: Task, source: Input) -> None:
        self._task = task
        self._source = source.matched_to(task)
        self._parts: list[Outcomes] = []
        self._unlabelled = Tally()

    def targets_of(self, frame: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the rows that have a label, and those rows' targets. Note the rows without one."""
        cells = self._source.labels(frame)
        known = cells.is_valid().to_numpy(zero_copy_only=False)
        self._unlabelled.add(frame, ~known)
        targets = self._task.targets(cells.filter(known), partial(place, frame.filter(known)))
        return known, targets_as_numpy(targets)

    def add(self, logits: np.ndarray, targets: np.ndarray) -> None:
        if len(targets):
            self._parts.append(self._task.outcomes(logits, targets))

    def add_labelled(self, frame: pa.RecordBatch, logits: np.ndarray) -> None:
        """Add those of the frame's rows that have a label."""
        known, targets = self.targets_of(frame)
        self.add(logits[known], targets)

    def outcomes(self) -> Outcomes:
        self._unlabelled.report("with no label left out")
        if not self._parts:
            raise TextprepError(
                f"{self._source.name} has no rows with both a text and a label. For rows without labels, "
                "use predict."
            )
        return Outcomes.join(self._parts)
