"""What the loop is given for one step."""

from dataclasses import dataclass

import numpy as np

from textprep.batching.windows import Cursor
from textprep.steps.ragged import Ragged


@dataclass(frozen=True)
class TrainingBatch:
    """This rank's rows of a step, on the host and without padding."""

    ids: Ragged
    targets: np.ndarray  # [rows], or [rows, labels] for soft targets and for several labels.
    weights: np.ndarray | None = None  # [rows]: what each row's loss is multiplied by. None is 1 for all.
    step_rows: int = 0  # The rows of all ranks, which the summed loss is divided by.
    cursor: Cursor | None = None  # The place after this step.

    def __len__(self) -> int:
        return len(self.targets)

    def slice(self, start: int, stop: int) -> "TrainingBatch":
        offsets = self.ids.offsets[start : stop + 1]
        ids = Ragged(self.ids.codes[offsets[0] : offsets[-1]], self.ids.lengths[start:stop])
        return TrainingBatch(
            ids, self.targets[start:stop], None if self.weights is None else self.weights[start:stop]
        )
