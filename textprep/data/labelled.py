"""Read a run's files. Nothing is tokenized, numbered or held out yet."""

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from textprep.base.urls import masked
from textprep.config.settings import TrainSettings
from textprep.config.values import TABLE, as_paths
from textprep.data.descriptions import Descriptions
from textprep.data.inputs import Input
from textprep.data.language import SAMPLE_ROWS
from textprep.data.opening import InputOptions, open_companion, open_input
from textprep.data.prepared import PreparedFiles
from textprep.data.rules import Rules
from textprep.data.training_files import TrainingFiles
from textprep.errors import TextprepError, for_shell, listed
from textprep.frames.blocks import Blocks, store
from textprep.frames.columns.choosing import Columns
from textprep.frames.columns.names import name_words
from textprep.frames.folders import class_folders
from textprep.frames.locations import AnyPath
from textprep.frames.sources import expand_paths, files_in, is_glob, named_folders
from textprep.tasks import Task
from textprep.tasks.cells import as_list, label_key
from textprep.tasks.detection import LabelCounts
from textprep.tasks.label_map import LabelMap

logger = logging.getLogger(__name__)

_HELD_OUT = re.compile(r"(test|testing|dev|val|valid|validation|eval|holdout)(set|data)?\d*")
_TRAINING = re.compile(r"(train|training)(set|data)?\d*")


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
    needs_labels: bool = True  # A student's rows may lack them, and so may those of a run with descriptions.
    rules: Rules = field(default_factory=Rules)
    descriptions: Descriptions | None = None
    unlabelled_count: int = 0  # In a run with descriptions.
    have_same_columns: bool = True  # Whether `columns` holds for every training file.

    @property
    def labelled_count(self) -> int:
        return self.count - self.unlabelled_count

    def only_labelled(self, scratch: Path | None) -> "LabelledRows":
        """Leave out the rows whose labels a run with descriptions will guess."""
        if self.descriptions is None:
            return self
        frames = (frame.filter(frame["label"].is_valid()) for frame in self.train.blocks.frames())
        train = replace(self.train, blocks=store(frames, folder=scratch))
        return replace(self, train=train, count=self.labelled_count, unlabelled_count=0, needs_labels=True)

    def sample(self) -> pa.RecordBatch:
        """Draw some training rows at random, to choose defaults by."""
        return next(self.train.blocks.frames(seed=[0])).slice(0, SAMPLE_ROWS)


def read_labelled(given: TrainSettings, rules: Rules, scratch: Path | None) -> LabelledRows:
    """Read the training, dev and test files. Rows that memory should not hold go to files in `scratch`."""
    if rules.settles_labels:
        check_holds_no_test_rows(given.train)
    prepared = PreparedFiles.among(given.train)
    options = InputOptions.of(given, rules=rules, **prepared.defaults())
    descriptions = Descriptions.read(given.label_descriptions, options) if given.label_descriptions else None
    if descriptions:
        options = replace(options, task=descriptions.task.kind)
    files = TrainingFiles(given.train, options, descriptions)
    counts = LabelCounts()
    row_count = unlabelled_count = 0

    def counted() -> Iterator[pa.RecordBatch]:
        nonlocal row_count, unlabelled_count
        for frame in files.rows(keep_ids=prepared.has_intact_ids() and not descriptions):
            counts.add(frame["label"])
            row_count += len(frame)
            unlabelled_count += frame["label"].null_count
            yield frame

    blocks = store(counted(), folder=scratch)
    source = files.main
    if descriptions and not row_count:
        raise TextprepError(f"{source.name} has no texts.")
    task = descriptions.task if descriptions else find_task(counts, source, options)
    files.check(task)
    if unused := [old for old, new in (given.rename_labels or {}).items() if not task.knows(new)]:
        raise TextprepError(
            f"--rename-labels: {source.name} has no label {listed(unused)}. Check its spelling."
        )
    # Files that are scored later mostly name their labels as the descriptions do.
    columns = replace(source.columns, labels=source.columns.labels or ("label",))
    rows = LabelledRows(
        task,
        columns,
        row_count,
        StoredRows(blocks, source.columns, prepared),
        split_by=source.split_by,
        rules=rules,
        descriptions=descriptions,
        unlabelled_count=unlabelled_count,
        have_same_columns=files.have_same_columns,
    )
    return replace(
        rows,
        dev=read_dev(given.dev, options, rows, scratch),
        test=read_test(given, rows, scratch),
        needs_labels=descriptions is None,
    )


def check_holds_no_test_rows(data: Any) -> None:
    """Refuse a training folder, archive or glob in which some parts are named as test or dev rows are."""
    for name in as_paths(data):
        if isinstance(name, str) and name != TABLE:
            for folder in named_folders(name):
                files = files_in(folder)
                _check_parts(folder, list(class_folders(folder)) if files == [folder] else files, folder)
            if is_glob(name):
                files = expand_paths(name)
                _check_parts(masked(name), files, os.path.commonpath(list(map(str, files))))


def _check_parts(name: object, parts: list[AnyPath], top: object) -> None:
    words = {
        part: name_words(os.path.relpath(str(part), str(top) or ".").partition(".")[0]) for part in parts
    }
    train = [part for part in parts if any(map(_TRAINING.fullmatch, words[part]))]
    # Without a training file to go by, a name such as dev-tickets.csv says too little, and a folder named
    # test may be a class.
    held_out = [
        part
        for part in parts
        if part not in train
        and (train or not part.is_dir())
        and any(map(_HELD_OUT.fullmatch, words[part] if train else ["".join(words[part])]))
    ]
    are_classes = any(part.is_dir() for part in parts) and len(train + held_out) < len(parts)
    if 0 < len(held_out) < len(parts) and not are_classes:
        others = [part for part in parts if part not in held_out]
        example = " ".join(for_shell(str(part)) for part in others[:3]) + " ..." * (len(others) > 3)
        raise TextprepError(
            f"{name} holds {listed([part.name for part in held_out], 5)}, so the model would learn the rows "
            f"that are meant to judge it. Give those with --dev or --test, and name the files to learn "
            f"from: {example}"
        )


def read_dev(
    paths: Any, options: InputOptions, rows: LabelledRows, scratch: Path | None
) -> StoredRows | None:
    """Read the files of `--dev`, with the columns of the training `rows`."""
    if paths is None:
        return None
    options = replace(options, task=rows.task.kind, trained=rows.task)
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
    options = InputOptions.of(given, task=rows.task.kind, trained=rows.task, rules=rows.rules, is_scored=True)
    if rows.descriptions and not rows.train.columns.labels:  # No training file has named the label column.
        options = replace(options, group_column=None, time_column=None)
        source = open_input(given.test, options, "optional", keeps_all=True)
        rows.descriptions.adapt(source)
    else:
        source = open_companion(given.test, options, rows.columns, "optional")
    source = source.matched_to(rows.task)
    test = StoredInput.of(source, scratch)
    if not test.blocks.count:
        raise TextprepError(f"{source.name} has no rows to predict.")
    if not source.columns.labels:
        logger.info("%s lacks the label column, so its rows will be predicted but not scored.", source.name)
    return test


def find_task(counts: LabelCounts, source: Input, options: InputOptions) -> Task:
    """Return the task that the labels show, or refuse labels that nothing can be learnt from."""
    if not counts.counts:
        raise TextprepError(f"{source.name} has no rows with both a text and a label.")
    task = detect_task(counts, source, options)
    source.reading.check(task.kind)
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


def detect_task(counts: LabelCounts, source: Input, options: InputOptions) -> Task:
    """Return the task that an input's labels show, once all of them have been counted."""
    columns, kind = source.columns.labels, options.task
    if len(columns) > 1:
        if kind not in (None, "multi-label"):
            raise TextprepError(
                f"Several label columns make a multi-label task, but the task is {kind}. Name only one "
                "label column."
            )
        kind = "multi-label"
    elif source.class_names and not (kind or options.label_separator or any(map(as_list, counts.counts))):
        kind = "classification"  # The names may be numbers, or hold commas.
    if source.reading.has_slots:
        columns = columns[:1]
    task = counts.task(columns, kind=kind, separator=options.label_separator, decimal=options.decimal)
    if len(columns) > 1:  # The labels are the names of the columns.
        task = LabelMap.of(task).renamed(options.rename_labels).task
    if source.class_names and task.has_classes:
        task = _with_class_names(task, source.class_names, options)
    return replace(task, na_is_missing=options.na_is_missing, empty_means_none=options.empty_means_none)


def _with_class_names(task: Task, names: tuple[str, ...], options: InputOptions) -> Task:
    """Order the classes as their file numbers them, so that a file of bare numbers can be scored too."""
    if not options.rules.settles_labels:  # Such a run's classes are the numbers, unless they were renamed.
        by_number = {str(number): name for number, name in enumerate(names)}
        named = tuple(by_number.get(label, label) for label in task.labels)
        return task if options.rename_labels else replace(task, class_names=named)
    if sorted(map(label_key, names)) == sorted(map(label_key, task.labels)):
        task = replace(task, labels=names, numbered=True)
    # Names that are numbers themselves, such as stars from 1 to 5, must still be matched as names.
    return task if task.has_names else replace(task, class_names=task.labels)
