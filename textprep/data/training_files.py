"""Read the files of `--train` as one stream of rows, even where their columns differ."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.base.notices import without_notices
from textprep.config.values import TABLE
from textprep.data.descriptions import Descriptions
from textprep.data.inputs import Input
from textprep.data.opening import InputOptions, WantLabel, as_input, read_input
from textprep.data.weights import WEIGHT_COLUMN, parse_weights
from textprep.errors import TextprepError, listed
from textprep.frames.columns.candidates import Candidates
from textprep.frames.columns.names import LABEL_NAMES, fold, name_words
from textprep.frames.locations import AnyPath
from textprep.frames.reading import Gaps, read_files
from textprep.frames.sources import expand_paths
from textprep.steps.columns import assign
from textprep.tasks import Task
from textprep.tasks.cells import targets_as_numpy
from textprep.tasks.detection import LabelCounts

logger = logging.getLogger(__name__)


class TrainingFiles:
    """The files of `--train`. Neighbouring files that have the same columns are read as one `Input`.

    --label-column and --weight-column hold for the files that have such a column. The labels of the other
    files are detected, and their rows have the weight 1.
    """

    def __init__(self, paths: list[Any], options: InputOptions, descriptions: Descriptions | None) -> None:
        self._options = options
        self._descriptions = descriptions
        self._groups = _by_columns(paths, options)
        self._sources: list[Input] = []
        self._counts: list[LabelCounts] = []  # The labels of each source, if there are several.
        self._unmatched: dict[str, list[TextprepError]] = {"--label-column": [], "--weight-column": []}

    @property
    def main(self) -> Input:
        """The first input that has labels. The model is saved with the names of its columns."""
        return next((source for source in self._sources if source.columns.labels), self._sources[0])

    @property
    def have_same_columns(self) -> bool:
        return all(source.columns == self.main.columns for source in self._sources)

    def rows(self, *, keep_ids: bool) -> Iterator[pa.RecordBatch]:
        """Give the usable rows of all the files, in frames of one schema."""
        schema = None
        for paths in self._groups:
            source = self._open(paths)
            self._sources.append(source)
            self._counts.append(LabelCounts())
            frames = source.rows(
                needs_label=self._descriptions is None, keep_ids=keep_ids and len(self._groups) == 1
            )
            for frame in self._weighted(frames, source) if self._options.weight_column else frames:
                if self._descriptions:
                    self._descriptions.check_describes(frame)
                if len(self._groups) > 1:
                    self._counts[-1].add(frame["label"])
                schema = schema or frame.schema
                yield frame.select(schema.names).cast(schema)
        for problems in self._unmatched.values():
            if len(problems) == len(self._groups):
                raise problems[0]

    def check(self, task: Task) -> None:
        """Refuse cells that may mean two things, and a label column that seems to hold something else."""
        for source in self._sources:
            source.reading.check(task.kind)
            source.renaming.check_guesses(task)
        if self._descriptions or self.have_same_columns:
            return
        main = self.main
        for source, counts in zip(self._sources, self._counts, strict=True):
            own = source.columns.labels
            if list(map(fold, own)) == list(map(fold, main.columns.labels)):
                continue
            if len(own) > 1 or len(main.columns.labels) > 1:
                is_alike = False
            elif task.has_classes:
                is_alike = (_labels_in(counts, task) & _labels_in(self._counts[0], task)).any()
            else:
                is_alike = not LABEL_NAMES.isdisjoint(name_words(own[0]))
            if not is_alike:
                raise TextprepError(
                    f"{source.name} has no column {listed(main.columns.labels)}, and its column "
                    f"{listed(own)} does not seem to hold the same labels. If it does, give it the same "
                    "name as in the first file, or match the labels with --rename-labels."
                )

    def _open(self, paths: list[Any]) -> Input:
        options = self._options
        gaps = Gaps()
        name, frames = read_input(paths, options, gaps)
        first = next(frames)
        if options.weight_column:
            options = replace(
                options, weight_column=self._find(first, options.weight_column, "--weight-column")
            )
        may_lack_it = options.label_column and len(self._groups) > 1
        if may_lack_it and not self._find(first, options.label_column, "--label-column"):
            options = replace(options, label_column=None)
        if self._sources and not self._descriptions:
            options = replace(options, like=self.main.columns)
        want_label: WantLabel = "optional" if self._descriptions else "required"
        source = as_input(name, chain([first], frames), options, want_label, gaps)
        source.weight_column = options.weight_column
        if self._sources and not source.class_names:  # Its numbers stand for the first file's classes.
            source.renaming = self.main.renaming
        if self._descriptions:
            self._descriptions.adapt(source, is_named=bool(options.label_column))
        return source

    def _find(self, frame: pa.RecordBatch, wanted: Any, flag: str) -> str | None:
        """Return the column that a flag names, or None if this file lacks it. Some file must have it."""
        try:
            return ",".join(Candidates(frame, is_compound=True).take(wanted, flag))
        except TextprepError as problem:
            self._unmatched[flag].append(problem)
            return None

    def _weighted(self, frames: Iterator[pa.RecordBatch], source: Input) -> Iterator[pa.RecordBatch]:
        if not source.weight_column and len(self._groups) > 1:
            logger.info("%s has no weight column, so each of its rows has the weight 1.", source.name)
        weightless = 0
        for frame in frames:
            weights = (
                parse_weights(frame, self._options.decimal) if source.weight_column else np.ones(len(frame))
            )
            weightless += int((weights == 0).sum())
            yield assign(frame, **{WEIGHT_COLUMN: weights}).filter(weights > 0)
        if weightless:
            logger.info(
                f"The weight is 0 in {weightless:,} of the rows of {source.name}, which are left out."
            )


def _by_columns(paths: list[Any], options: InputOptions) -> list[list[Any]]:
    """Group neighbouring files that have the same columns. A run from an earlier release has one group."""
    if paths == [TABLE] or not options.rules.settles_labels or len(files := expand_paths(paths)) == 1:
        return [paths]

    def columns(file: AnyPath) -> object:
        if not isinstance(file, Path):
            return None  # A look at a URL or into an archive may cost as much as reading it.
        if not (file.is_file() or file.is_dir()):
            return file  # A pipe can be read only once.
        with without_notices():
            return sorted(map(fold, next(read_files([file], options.file, frame_rows=1)).schema.names))

    groups = [list(group) for _, group in groupby(files, columns)]
    return groups if len(groups) > 1 else [paths]


def _labels_in(counts: LabelCounts, task: Task) -> np.ndarray:
    """Mark the task's labels that occur in the counted cells."""
    cells = pa.array(list(counts.counts), pa.large_string())
    return task.totals(targets_as_numpy(task.targets(cells, lambda _: "--train"))) > 0
