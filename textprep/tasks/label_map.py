"""Match a model's outputs to labels that are renamed, merged or reordered, or to more or fewer labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from textprep.errors import TextprepError
from textprep.tasks.base import Task
from textprep.tasks.cells import label_key

DROPPED = -1  # The place of an output that counts toward no label.
_NEVER = -1e4  # The logit of a label that the model has no output for.


@dataclass(frozen=True)
class LabelMap:
    """For each of a model's outputs, the place of its label in `task`. Outputs may share a label."""

    task: Task
    places: tuple[int, ...]

    @classmethod
    def of(cls, task: Task) -> Self:
        """Return the map of a model whose outputs are the task's labels, in order."""
        return cls(task, tuple(range(len(task.labels))))

    @property
    def known(self) -> list[int]:
        """The places of the labels that the model has an output for."""
        return sorted(set(self.places) - {DROPPED})

    def onto(self, task: Task) -> Self:
        """Match the labels to another task's: by their names, or by number if one side has no names."""
        own = self.task
        if own.kind != task.kind or (not own.has_classes and len(own.labels) != 1):
            return self._followed_by(task, [DROPPED] * len(own.labels))
        if not own.has_classes:
            return self._followed_by(task, [0])
        if not (own.has_names and task.has_names):
            if order := _same_classes(own.labels, task):
                return self._followed_by(task, order)
            if order := _same_classes(task.labels, own):
                return self._followed_by(task, np.argsort(order).tolist())
        places = {label_key(name): place for place, name in enumerate(_names(task, own))}
        return self._followed_by(task, [places.get(label_key(name), DROPPED) for name in _names(own, task)])

    def renamed(self, new_names: Mapping[str, str] | None) -> Self:
        """Apply --rename-labels."""
        task = self.task
        if not (new_names and task.has_classes):
            return self
        class_names = dict(zip(task.labels, task.class_names, strict=False))
        if by_number := new_class_names(class_names, new_names, "The model"):
            are_positions = task.labels == tuple(map(str, range(len(task.labels))))
            return replace(self, task=replace(task, numbered=are_positions)).with_names([*by_number.values()])
        by_key = {label_key(old): new for old, new in new_names.items()}
        return self.with_names([by_key.get(label_key(label), label) for label in task.labels])

    def with_names(self, names: Sequence[str]) -> Self:
        """Give each label a new name, and merge those that get the same one."""
        if tuple(names) == self.task.labels:
            return self
        spellings: dict[str, str] = {}
        for name in names:
            spellings.setdefault(label_key(name), name)
        keeps_positions = self.task.numbered and len(spellings) == len(names)
        task = replace(self.task, labels=tuple(spellings.values()), numbered=keeps_positions, class_names=())
        return self._followed_by(task, [task.index(name) for name in names])

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the model's outputs into the logits of the task's labels."""
        places = np.array(self.places)
        logits = np.full((len(outputs), len(self.task.labels)), _NEVER, outputs.dtype)
        logits[:, places[places != DROPPED]] = outputs[:, places != DROPPED]
        for place in np.flatnonzero(np.bincount(places[places != DROPPED]) > 1):
            # For classes, this adds up the probabilities. For several labels it adds up their odds.
            logits[:, place] = np.logaddexp.reduce(outputs[:, places == place], axis=1)
        return logits

    def _followed_by(self, task: Task, places: Sequence[int]) -> Self:
        """Return the map into `task`, in which our own task's labels have these places."""
        return type(self)(task, tuple(DROPPED if own == DROPPED else places[own] for own in self.places))


def common_task(tasks: Sequence[Task]) -> Task:
    """Return the first task, with the labels added that only the others have."""
    common = tasks[0]
    for task in tasks[1:]:
        names = zip(_names(task, common), LabelMap.of(task).onto(common).places, strict=True)
        common = with_more_labels(common, [name for name, place in names if place == DROPPED])
    return common


def with_more_labels(task: Task, names: Sequence[str]) -> Task:
    """Return the task with these labels after its own."""
    if not names:
        return task
    class_names = (*task.class_names, *names) if task.class_names else ()
    return replace(task, labels=(*task.labels, *names), class_names=class_names, numbered=False)


def new_class_names(
    class_names: Mapping[str, str], new_names: Mapping[str, str], owner: str
) -> dict[str, str]:
    """Give every class number its name or its new name, if `owner` names them and one is renamed.

    The names count and not the numbers, since another file or model may number the same classes otherwise.
    """
    by_key = {label_key(old): new for old, new in new_names.items()}
    # 0=negative,1=positive gives the numbers the names that they have already.
    by_key = {label_key(new): new for old, new in by_key.items() if old.isdecimal()} | by_key
    for number, name in class_names.items():
        if number in by_key and label_key(name) not in by_key:
            raise TextprepError(
                f"{owner} calls its class {number} {name!r}, and other files may give that class another "
                f"number. In --rename-labels, rename it by its name, as in {name}={by_key[number]}."
            )
    if not any(label_key(name) in by_key for name in class_names.values()):
        return {}
    return {number: by_key.get(label_key(name), name) for number, name in class_names.items()}


def _names(task: Task, other: Task) -> Sequence[str]:
    """Return the names by which the task's labels are matched. Class names count if both sides have names."""
    return task.class_names if task.class_names and other.has_names else task.labels


def _same_classes(labels: Sequence[str], task: Task) -> list[int] | None:
    """Return each label's place in the task, if the labels stand for exactly the task's classes."""
    places = [task.index(label) for label in labels if task.knows(label)]
    return places if sorted(places) == list(range(len(task.labels))) == list(range(len(labels))) else None
