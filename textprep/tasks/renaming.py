"""Apply --rename-labels to a file's label cells."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from textprep.errors import TextprepError
from textprep.tasks.base import Task
from textprep.tasks.cells import SEPARATORS, as_bare_list, as_list, label_key, map_cells

_BETWEEN_SEPARATORS = re.compile(f"[^{''.join(SEPARATORS)}]+")


@dataclass(frozen=True)
class Renaming:
    """Replaces labels by their new names, whether a cell holds one label, a list, or joined labels.

    Each label is renamed once, so `a=b,b=a` swaps two labels.
    """

    new_names: Mapping[str, str] = field(default_factory=dict)
    kind: str | None = None  # Of the task, if that is known yet.
    separator: str | None = None
    # While the separator is not known, any usual one is tried. These are the cells that this changed.
    guessed: set[str] = field(default_factory=set)

    def __call__(self, cells: pa.Array) -> pa.Array:
        if not self.new_names:
            return cells
        by_key = {label_key(old): new for old, new in self.new_names.items()}
        return map_cells(cells, lambda cell: self._renamed(cell, by_key))

    def check_guesses(self, task: Task) -> None:
        """Refuse to go on if a cell was split where the task that was found does not split it."""
        for cell in sorted(self.guessed):
            if any(mark in cell and mark != task.separator for mark in SEPARATORS):
                raise TextprepError(
                    f"--rename-labels cannot tell whether {cell!r} is one label or several. Add --task "
                    "classification if it is one, or --label-separator with the mark between the labels."
                )

    def _renamed(self, cell: str, by_key: Mapping[str, str]) -> str:
        def rename(label: str) -> str:
            return by_key.get(label_key(label), label)

        if label_key(cell) in by_key or self.kind not in (None, "multi-label"):
            return rename(cell)
        labels = as_list(cell)
        if labels is None and self.separator:
            return self.separator.join(map(rename, cell.split(self.separator)))
        labels = as_bare_list(cell) if labels is None else labels
        if labels is not None:
            new_labels = list(map(rename, labels))
            return cell if new_labels == labels else repr(list(dict.fromkeys(new_labels)))
        new_cell = _BETWEEN_SEPARATORS.sub(lambda part: rename(part[0]), cell)
        if new_cell != cell:
            self.guessed.add(cell)
        return new_cell
