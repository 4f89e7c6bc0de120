"""Match a model's outputs to labels that are renamed, merged or reordered, or to more or fewer labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from textprep.errors import TextprepError
from textprep.tasks.base import Task
from textprep.tasks.cells import label_key

DROPPED = -1  # The place of an output that counts toward no label.
_NEVER = -1e4  # The logit of a label that the model has no output for.


def renamed(task: Task, new_names: Mapping[str, str]) -> tuple[Task, list[int]]:
    """Return the task with its labels renamed, and the place that each old label has in it."""
    if not task.has_classes:
        return with_labels(task, task.labels)
    class_names = dict(zip(task.labels, task.class_names, strict=False))
    if by_number := new_class_names(class_names, new_names, "The model"):
        are_positions = task.labels == tuple(map(str, range(len(task.labels))))
        return with_labels(replace(task, numbered=are_positions), list(by_number.values()))
    by_key = {label_key(old): new for old, new in new_names.items()}
    return with_labels(task, [by_key.get(label_key(label), label) for label in task.labels])


def new_class_names(
    class_names: Mapping[str, str], new_names: Mapping[str, str], owner: str
) -> dict[str, str]:
    """Where `owner` names its class numbers and one is renamed, give every number its name or its new name.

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


def with_labels(task: Task, names: Sequence[str]) -> tuple[Task, list[int]]:
    """Give each label its new name, and merge those that get the same one. Return each old label's place."""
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
