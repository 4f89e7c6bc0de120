"""One class for each kind of task: its targets, checks, answers, metrics and mistakes."""

from textprep.errors import TextprepError
from textprep.tasks.base import Outcomes, Task
from textprep.tasks.classification import Classification
from textprep.tasks.multi_label import MultiLabel
from textprep.tasks.regression import Regression

__all__ = ["TASKS", "Outcomes", "Task", "task_class", "task_of_config"]

TASKS: list[type[Task]] = [Classification, MultiLabel, Regression]


def task_class(kind: str) -> type[Task]:
    for task in TASKS:
        if task.kind == kind:
            return task
    raise TextprepError(f"There is no task {kind!r}. Use {', '.join(task.kind for task in TASKS)}.")


def task_of_config(config: dict) -> Task | None:
    """Return the task of the head that a Hugging Face config describes, or None if it describes none."""
    architectures = config.get("architectures") or []
    is_classifier = any(name.endswith("ForSequenceClassification") for name in architectures)
    # A config that names no architecture shows its head only by what it says of the labels.
    if not (is_classifier or (not architectures and any(map(config.get, ["id2label", "num_labels"])))):
        return None
    names = config.get("id2label") or {
        number: f"LABEL_{number}" for number in range(config.get("num_labels", 2))
    }
    labels = tuple(str(names[number]) for number in sorted(names, key=int))
    stated = (task for task in TASKS if task.problem_type == config.get("problem_type"))
    return next(stated, Classification if labels[1:] else Regression)(labels, numbered=True)
