"""Match a model's outputs to labels that are renamed, merged or reordered, or to more or fewer labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from textprep.tasks.base import Task
from textprep.tasks.cells import label_key

DROPPED = -1  # The place of an output that counts toward no label.
_NEVER = -1e4  # The logit of a label that the model has no output for.


def renamed(task: Task, new_names: Mapping[str, str]) -> tuple[Task, list[int]]:
    """Return the task with its labels renamed, and the place that each old label has in it."""
    by_key = {label_key(old): new for old, new in new_names.items()} if task.has_classes else {}
    names = [
        by_key.get(label_key(label), by_key.get(label_key(name), label))
        for label, name in zip(task.labels, task.class_names or task.labels, strict=True)
    ]
    if tuple(names) == task.labels:
        return task, list(range(len(names)))
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(label_key(name), name)
    places = {key: place for place, key in enumerate(spellings)}
    keeps_positions = task.numbered and len(spellings) == len(names)
    task = replace(task, labels=tuple(spellings.values()), numbered=keeps_positions, class_names=())
    return task, [places[label_key(name)] for name in names]


def names_to_match(task: Task, other: Task) -> Sequence[str]:
    """Where both tasks name their class numbers, the names count and not the numbers."""
    return task.class_names if task.class_names and other.has_names else task.labels


def places_in(task: Task, other: Task) -> list[int]:
    """For each of the `other` task's labels, return its place among those of `task`, or `DROPPED`."""
    places = {label_key(name): place for place, name in enumerate(names_to_match(task, other))}
    return [places.get(label_key(name), DROPPED) for name in names_to_match(other, task)]


def with_more_labels(task: Task, names: Sequence[str]) -> Task:
    if not names:
        return task
    class_names = (*task.class_names, *names) if task.class_names else ()
    return replace(task, labels=(*task.labels, *names), class_names=class_names, numbered=False)


def gathered_logits(task: Task, logits: np.ndarray, places: Sequence[int]) -> np.ndarray:
    """Turn a model's own logits into those of the task's labels. `places` has a label for each output."""
    numbers = np.array(places)
    result = np.full((len(logits), len(task.labels)), _NEVER, logits.dtype)
    result[:, numbers[numbers != DROPPED]] = logits[:, numbers != DROPPED]
    for place in np.flatnonzero(np.bincount(numbers[numbers != DROPPED]) > 1):
        # For classes, this adds up the probabilities. For several labels it adds up their odds.
        result[:, place] = np.logaddexp.reduce(logits[:, numbers == place], axis=1)
    return result
