"""Read a run's files. Nothing is tokenized, numbered or held out yet."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from textprep.config.settings import TrainSettings
from textprep.data.inputs import Input
from textprep.data.language import is_english
from textprep.data.opening import InputOptions, open_companion, open_input
from textprep.data.prepared import PreparedFiles
from textprep.data.rules import Rules
from textprep.errors import TextprepError, for_shell, listed
from textprep.frames.blocks import Blocks, store
from textprep.frames.columns.choosing import Columns
from textprep.tasks import Task
from textprep.tasks.detection import LabelCounts

logger = logging.getLogger(__name__)

_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class StoredRows:
    """The usable rows of some files, as `Input.rows` gives them. A pipe can be read only once."""

    blocks: Blocks
    columns: Columns
    prepared: PreparedFiles = field(default_factory=PreparedFiles)


@dataclass(frozen=True)
class StoredInput:
    """Every row of a file with all its columns, to be read any number of times."""

    source: Input
    blocks: Blocks

    @classmethod
    def of(cls, source: Input, scratch: Path | None = None) -> "StoredInput":
        return cls(replace(source, frames=iter(())), store(source.frames, folder=scratch))

    def open(self) -> Input:
        return replace(self.source, frames=self.blocks.frames())


@dataclass(frozen=True)
class LabelledRows:
    task: Task
    columns: Columns
    count: int  # Of `train`.
    train: StoredRows
    dev: StoredRows | None = None
    test: StoredInput | None = None
    split_by: dict[str, str] = field(default_factory=dict)  # As in `Input`.
    needs_labels: bool = True  # A student's rows may lack them.

    def sample(self) -> pa.RecordBatch:
        """Draw some training rows at random, to choose defaults by."""
        return next(self.train.blocks.frames(seed=[0])).slice(0, _SAMPLE_ROWS)

    def are_english(self) -> bool:
        return is_english(self.sample()["text"].to_pylist())


def read_labelled(given: TrainSettings, rules: Rules, scratch: Path | None) -> LabelledRows:
    """Read the training, dev and test files. Rows that memory should not hold go to files in `scratch`."""
    prepared = PreparedFiles.among(given.train)
    options = InputOptions.of(given, rules=rules, **prepared.defaults())
    source = open_input(given.train, options, "required")
    counts = LabelCounts()
    row_count = 0

    def counted() -> Iterator[pa.RecordBatch]:
        nonlocal row_count
        for frame in source.rows(keep_ids=prepared.has_intact_ids()):
            counts.add(frame["label"])
            row_count += len(frame)
            yield frame

    train = StoredRows(store(counted(), folder=scratch), source.columns, prepared)
    task = _with_class_names(find_task(counts, source, options), source, given.rename_labels or {})
    rows = LabelledRows(task, source.columns, row_count, train, split_by=source.split_by)
    return replace(
        rows, dev=read_dev(given.dev, options, rows, scratch), test=read_test(given, rows, scratch)
    )


def read_dev(
    paths: Any, options: InputOptions, rows: LabelledRows, scratch: Path | None
) -> StoredRows | None:
    """Read the files of `--dev`, with the columns of the training `rows`."""
    if paths is None:
        return None
    options = replace(options, task=rows.task.kind)
    source = open_companion(paths, options, rows.columns, "required" if rows.needs_labels else "optional")
    source = source.matched_to(rows.task)
    for role, column in rows.split_by.items():
        if role not in source.split_by:
            raise TextprepError(
                f"With --dev, the dev rows are checked against --{role}-column, but {source.name} has no "
                f'column {column!r:.60}. Add that column, leave out --dev, or give --{role}-column "".'
            )
    prepared = PreparedFiles.among(paths) if rows.needs_labels else PreparedFiles()
    frames = source.rows(needs_label=rows.needs_labels, keep_ids=prepared.has_intact_ids())
    blocks = store(frames, folder=scratch)
    if not blocks.count:
        wanted = "rows with both a text and a label" if rows.needs_labels else "texts"
        raise TextprepError(f"{source.name} has no {wanted}.")
    return StoredRows(blocks, source.columns, prepared)


def read_test(given: TrainSettings, rows: LabelledRows, scratch: Path | None) -> StoredInput | None:
    """Read the files of `--test` now, so that a fault in them shows before training and not after it."""
    if not given.test:
        return None
    source = open_companion(given.test, InputOptions.of(given, task=rows.task.kind), rows.columns, "optional")
    test = StoredInput.of(source, scratch)
    if not test.blocks.count:
        raise TextprepError(f"{source.name} has no rows to predict.")
    if not source.columns.labels:
        logger.info("%s lacks the label column, so its rows will be predicted but not scored.", source.name)
    return test


def _with_class_names(task: Task, source: Input, new_names: Mapping[str, str]) -> Task:
    """Keep the names that the file gives its class numbers, so that other files can be matched by them."""
    if unused := [old for old, new in new_names.items() if not task.knows(new)]:
        raise TextprepError(
            f"--rename-labels: {source.name} has no label {listed(unused)}. Check its spelling."
        )
    names = source.names_by_number
    numbered = {label: names[label] for label in task.labels if label in names}
    if not (task.has_classes and numbered) or new_names:
        return task
    flag = for_shell(",".join(f"{number}={name}" for number, name in numbered.items()))
    logger.warning(
        f"{source.name} names its classes, but the model will answer with their numbers. To have it answer "
        f"with the names, add --rename-labels {flag}"
    )
    return replace(task, class_names=tuple(names.get(label, label) for label in task.labels))


def find_task(counts: LabelCounts, source: Input, options: InputOptions) -> Task:
    """Return the task that the labels show, or refuse labels that nothing can be learnt from."""
    if not counts.counts:
        raise TextprepError(f"{source.name} has no rows with both a text and a label.")
    task = counts.task(
        source.columns.labels, kind=options.task, separator=options.label_separator, decimal=options.decimal
    )
    source.renaming.check_guesses(task)
    if counts.has_one_label:
        raise TextprepError(
            f"{source.name}: every row has the label {listed(list(counts.counts)[:1])}, and there is "
            "nothing to learn from one class. Give rows of at least two classes, or check --label-column."
        )
    logger.info("Task: %s.%s", task.describe(), "" if options.task else " --task overrides this.")
    counts.check_precision(task)
    counts.warn_of_typos(task)
    return task
