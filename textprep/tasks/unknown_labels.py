"""Rows of real traffic whose label the model lacks. Whatever the model answers for them is wrong."""

from collections import Counter
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from textprep.tasks.base import Task
from textprep.tasks.cells import split_labels
from textprep.tasks.multi_label import MultiLabel


class UnknownLabels(NamedTuple):
    in_row: np.ndarray  # Whether each row has such a label.
    counts: dict[str, int]  # The rows of each such label, with the commonest first.

    @classmethod
    def of(cls, task: Task, cells: pa.Array) -> Self:
        """Find the labels that the task lacks.

        If every row has one, the labels must be misread. None is marked then, so that scoring refuses them.
        """
        encoded = cells.dictionary_encode()
        codes = encoded.indices.to_numpy()
        unknown = [_unknown_in(cell, task) for cell in encoded.dictionary.to_pylist()]
        if all(unknown):
            return cls(np.zeros(len(cells), bool), {})
        counts = Counter[str]()
        for labels, rows in zip(unknown, np.bincount(codes).tolist(), strict=True):
            counts.update(dict.fromkeys(labels, rows))
        return cls(np.array([bool(labels) for labels in unknown])[codes], dict(counts.most_common()))


def _unknown_in(cell: str, task: Task) -> list[str]:
    labels = split_labels(cell, task.separator) if isinstance(task, MultiLabel) else [cell]
    return [label.strip() for label in labels if not task.knows(label)]
