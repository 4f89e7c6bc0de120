"""Opens files, tables and lists of texts as an `Input`, and finds their columns."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from textprep.base.conversion import as_table, is_table
from textprep.base.notices import row_logger
from textprep.config.topics import FileSettings
from textprep.config.values import TABLE, as_paths
from textprep.data.inputs import Input
from textprep.data.label_reading import SettledReading
from textprep.data.rules import Rules
from textprep.data.votes import preview, with_votes_counted
from textprep.errors import TextprepError, listed
from textprep.frames.columns.candidates import UNNAMED, Candidates
from textprep.frames.columns.choosing import Columns, find_columns
from textprep.frames.columns.class_names import class_names_in
from textprep.frames.columns.exports import Export, find_export
from textprep.frames.columns.fields import column_at
from textprep.frames.formats.labelled_lines import format_advice
from textprep.frames.locations import AnyPath, Location
from textprep.frames.options import FRAME_ROWS, ReadOptions
from textprep.frames.origin import with_layout, with_origin, without_origin
from textprep.frames.reading import Gaps, read_files, read_options
from textprep.frames.sources import Paths, expand_paths
from textprep.steps.columns import as_strings, assign
from textprep.tasks import Task
from textprep.tasks.cells import label_key
from textprep.tasks.label_lists import with_single_labels
from textprep.tasks.label_map import new_class_names
from textprep.tasks.renaming import Renaming

logger = row_logger(__name__)
_model_logger = logging.getLogger(f"{__name__}.model")  # A kept model does not silence this one.

WantLabel = Literal["required", "optional", "no"]

# The columns of the loaded models that have warned of single texts, by their id.
_WARNED: WeakValueDictionary[int, Columns] = WeakValueDictionary()


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """How to read an input. The fields are named as the settings are, and what is None is detected."""

    file: ReadOptions = field(default_factory=ReadOptions)
    text_column: str | None = None
    pair_column: str | None = None
    label_column: str | tuple[str, ...] | None = None
    group_column: str | None = None
    time_column: str | None = None
    weight_column: str | None = None
    task: str | None = None
    label_separator: str | None = None
    decimal: str | None = None
    na_is_missing: bool | None = None
    empty_means_none: bool | None = None
    rename_labels: Mapping[str, str] | None = None
    like: Columns | None = None  # The columns that a model was trained on.
    trained: Task | None = None  # The task that a model was trained for, or that a run has found.
    is_scored: bool = False  # Whether optional labels are scored where they are given.
    rules: Rules = field(default_factory=Rules)

    @classmethod
    def of(cls, settings: FileSettings, **otherwise: Any) -> Self:
        """Take the options from a command's settings. `otherwise` has those that the settings leave open."""
        known = otherwise | {name: value for name, value in settings if value is not None}
        own = {name: value for name, value in known.items() if name in cls.__dataclass_fields__}
        if own.get("empty_means_none") and own.setdefault("task", "multi-label") != "multi-label":
            raise TextprepError(
                f"--empty-means-none is for multi-label tasks, but this task is {own['task']}. Leave it out."
            )
        file = read_options(**settings.topic(FileSettings))
        return cls(file=replace(file, finds_every_row=own.get("rules", Rules()).finds_every_row), **own)

    @property
    def split_by(self) -> dict[str, str]:
        """The columns of `group` and `time`, where they are given. An empty name stands for none."""
        columns = {"group": self.group_column, "time": self.time_column}
        return {role: name for role, name in columns.items() if name}


def open_input(path: Any, options: InputOptions, want_label: WantLabel, *, keeps_all: bool = False) -> Input:
    """Open files or a table. Several files need agree only in the columns in use, unless `keeps_all`."""
    gaps = None if keeps_all else Gaps()
    name, frames = read_input(path, options, gaps)
    return as_input(name, frames, options, want_label, gaps)


def open_data(data: Any, options: InputOptions, want_label: WantLabel) -> Input:
    """Open files, a table, or (where no label is needed) a list of texts or of (text, pair) tuples."""
    needs_labels = want_label == "required"
    like = options.like
    if is_table(data) or _names_files(data, strings_are_texts=not needs_labels):
        return open_input(data, options, want_label, keeps_all=not needs_labels)
    if needs_labels:
        raise TextprepError(f"Expected a labelled file or table, got {type(data).__name__}.")

    has_pairs = isinstance(_first(data), list | tuple)
    if has_pairs and not all(isinstance(row, list | tuple) and len(row) == 2 for row in data):
        raise TextprepError("Expected every row to be a pair of two texts.")
    if like is not None and has_pairs != (like.pair is not None) and len(data):
        wanted = "(text, pair) tuples" if like.pair else "single texts, not pairs"
        raise TextprepError(f"This model takes {wanted}.")
    _warn_if_joined(like, want_label)
    columns = [list(column) for column in zip(*data, strict=True)] if has_pairs else [data]
    table = pa.table({n: as_strings(c, "predict") for n, c in zip(("text", "pair"), columns, strict=False)})
    return Input(
        "The list",
        Columns(*table.column_names),
        table.schema,
        _frames(table) if want_label == "no" else _with_row_numbers(_frames(table)),
    )


def _warn_if_joined(like: Columns | None, want_label: WantLabel) -> None:
    """Warn that a model of joined columns gets single texts. A kept model does so only once as it answers."""
    is_joined = like is not None and "," in like.text and not UNNAMED.match(like.text)
    if like and is_joined and (want_label != "no" or id(like) not in _WARNED):
        _WARNED[id(like)] = like
        _model_logger.warning(
            f"The model was trained on text joined from the columns {listed(like.text.split(','))}, so each "
            "text must hold all of them, with a space between. Otherwise, give those columns."
        )


def input_files(data: Any) -> list[AnyPath]:
    """Return the files that `open_data` would read for a prediction."""
    try:
        return expand_paths(data) if _names_files(data, strings_are_texts=True) else []
    except TextprepError as error:
        hint = " To classify one text, pass [text]." if isinstance(data, str) else ""
        raise TextprepError(f"{error}{hint}") from None


def known_row_count(data: Any, *, strings_are_texts: bool = True) -> int | None:
    """Count the rows, if that needs no reading: those of a list, of most tables, or of Parquet files."""
    if not _names_files(data, strings_are_texts=strings_are_texts):
        return len(data) if isinstance(data, Sized) and not isinstance(data, Mapping) else None
    paths = expand_paths(data)
    if all(isinstance(path, Path) and path.suffix == ".parquet" and path.is_file() for path in paths):
        with suppress(pa.ArrowException, OSError):  # The reader explains what is wrong with the file.
            return sum(pq.read_metadata(path).num_rows for path in paths)
    return None


def open_companion(path: Paths, options: InputOptions, train: Columns, want_label: WantLabel) -> Input:
    """Open a dev or test file, with the training file's columns where it has them, and else with its own."""
    gaps = Gaps() if want_label == "required" else None  # A test file is written out again, whole.
    name, frames = read_input(path, options, gaps)
    first = next(frames)
    split_by = {}
    for role, wanted in options.split_by.items():
        with suppress(TextprepError):  # It need not have the columns that steer the split.
            split_by[role] = Candidates(first, is_compound=options.rules.reads_compound_cells).find(
                wanted, role
            )
    options = replace(
        options, group_column=split_by.get("group"), time_column=split_by.get("time"), like=train
    )
    named = [column for column in first.schema.names if not UNNAMED.fullmatch(column)]
    # A made-up name such as column_1 says little of another file, so it counts only where detection fails.
    for known in (named, first.schema.names):
        text, pair = (column if column in known else None for column in (train.text, train.pair))
        labels = train.labels if set(train.labels) <= set(known) else None
        chosen = replace(options, text_column=text, pair_column=pair, label_column=labels)
        with suppress(TextprepError):
            return as_input(name, chain([first], frames), chosen, want_label, gaps)
    raise TextprepError(
        f"Cannot tell which columns of {name} to use: it has {listed(without_origin(first).schema.names)}. "
        f"Name the columns as in the training file ({train.describe()})."
    )


def as_input(
    name: str,
    frames: Iterator[pa.RecordBatch],
    options: InputOptions,
    want_label: WantLabel,
    gaps: Gaps | None,
) -> Input:
    """Find the columns of a stream, and turn an annotation tool's votes into plain labels."""
    like, rules = options.like, options.rules
    first = next(frames)
    export = find_export(first) if rules.reads_compound_cells else None
    wanted = str(options.label_column or (like and like.labels))
    if export and any(f"{label}." in wanted for label in export.labels):  # A path, such as cats.price.
        export = None
    table = Candidates(
        preview(first, export) if export and want_label != "no" else first,
        is_compound=rules.reads_compound_cells,
        labels=export.labels if export else (),
        others=export.bookkeeping if export else (),
    )
    try:
        split_by = {role: _split_column(table, role, wanted) for role, wanted in options.split_by.items()}
        extras = [*split_by.values(), *filter(None, [options.weight_column])]
        table.others |= set(extras)
        columns = find_columns(
            table,
            text=options.text_column,
            pair=options.pair_column,
            label=options.label_column,
            want_label=want_label,
            want_pair=None if like is None else like.pair is not None,
            hints=like,
        )
    except TextprepError as error:
        problem = (want_label == "required" and not options.text_column and format_advice(first)) or error
        raise TextprepError(f"{name}{'' if len(first) else ' has no rows'}: {problem}") from None
    if like and columns.labels and set(map(label_key, columns.labels)) < set(map(label_key, like.labels)):
        if want_label == "required":
            raise TextprepError(f"{name} needs all of the label columns {listed(like.labels)}.")
        columns = replace(columns, labels=())
    if options.text_column is None and "," not in columns.text:
        _warn_if_joined(like, want_label)
    source = Input(
        name, columns, first.schema, chain([first], frames), export.tool if export else None, split_by
    )
    _name_classes(source, options)
    if gaps is not None:
        source.frames = _without_gaps(
            source.frames, gaps, [columns.text, columns.pair, *columns.labels, *extras]
        )
    logger.info("%s: %s%s", name, f"an export of {source.tool}; " if export else "", columns.describe())
    if len(columns.labels) == 1 and rules.reads_compound_cells:
        source.frames = _with_plain_label(source, export, options.task, rules)
    elif not set(columns.labels) <= set(first.schema.names):
        source.frames = _with_columns(source.frames, columns.labels)
    if want_label != "no" and rules.settles_labels:
        source.reading = reading = SettledReading(
            na_is_missing=options.na_is_missing,
            # An export's empty cells are the rows that were skipped or merged.
            empty_means_none=False if export else options.empty_means_none,
            trained=options.trained,
            renamed=frozenset(map(label_key, options.rename_labels or ())),
            names_its_classes=bool(source.class_names),
            is_pool=not (columns.labels and (want_label == "required" or options.is_scored)),
        )
        source.frames = reading.watched(source.frames, columns.labels, source.texts)
    return source


def _name_classes(source: Input, options: InputOptions) -> None:
    """Apply --rename-labels, and put names in place of the class numbers that the file names."""
    labels, new_names = source.columns.labels, options.rename_labels or {}
    names = class_names_in(source.schema, labels[0]) if len(labels) == 1 else ()
    by_number = {str(number): name for number, name in enumerate(names)}
    are_placeholders = all(re.fullmatch(f"(LABEL_)?{number}", name) for number, name in by_number.items())
    if options.rules.settles_labels and (are_placeholders or options.task == "regression"):
        by_number = {}
    renamed = new_class_names(by_number, new_names, source.name)
    source.class_names = tuple((renamed or by_number).values())
    if options.rules.settles_labels:
        renamed = renamed or by_number
    source.renaming = Renaming({**new_names, **renamed}, options.task, options.label_separator)


def _split_column(table: Candidates, role: str, wanted: str) -> str:
    """Find the column of `group` or `time`, which the user may not have named if the run is an update."""
    try:
        return table.find(wanted, f"--{role}-column")
    except TextprepError as error:
        raise TextprepError(f'{error} To do without a {role} column, give --{role}-column "".') from None


def _without_gaps(
    frames: Iterator[pa.RecordBatch], gaps: Gaps, used: list[str | None]
) -> Iterator[pa.RecordBatch]:
    """Refuse a later file that cannot fill a column in use. Such a column may be joined, or hold a path."""
    for frame in frames:
        for column, problem in gaps.items():
            if any(f",{column}{end}" in f",{name}," for name in filter(None, used) for end in ",."):
                raise TextprepError(problem)
        yield frame


def _with_plain_label(
    source: Input, export: Export | None, task: str | None, rules: Rules
) -> Iterator[pa.RecordBatch]:
    label, frames = source.columns.labels[0], source.frames
    if export and export.decides(label, source.schema):
        frames = with_votes_counted(
            frames, export, label, source.texts, task if rules.counts_every_vote else "classification"
        )
        may_be_unlabelled = not export.empty_is_answer
    else:
        frames = frames if label in source.schema.names else _with_columns(frames, [label])
        may_be_unlabelled = label == "label"  # As doccano has it.
    return with_single_labels(frames, label, task, empty_may_be_unlabelled=may_be_unlabelled)


def _with_columns(frames: Iterator[pa.RecordBatch], paths: Sequence[str]) -> Iterator[pa.RecordBatch]:
    return (assign(frame, **{path: column_at(frame, path) for path in paths}) for frame in frames)


def _names_files(data: Any, *, strings_are_texts: bool) -> bool:
    first = _first(data)
    lists_paths = isinstance(first, os.PathLike | Location) or (
        isinstance(first, str) and not strings_are_texts
    )
    return lists_paths or isinstance(data, str | os.PathLike)


def _first(data: Any) -> Any:
    return data[0] if isinstance(data, list | tuple) and data else None


def _frames(table: pa.Table) -> Iterator[pa.RecordBatch]:
    """Cut a table into frames. Its chunks are joined, since a shuffled table has one for each row."""
    if not len(table):
        yield pa.RecordBatch.from_pylist([], schema=table.schema)
    for start in range(0, len(table), FRAME_ROWS):
        yield from table.slice(start, FRAME_ROWS).combine_chunks().to_batches()


def files_among(data: Any) -> list[AnyPath]:
    """Return the files that paths stand for. A table has none."""
    paths = as_paths(data)
    return [] if paths == [TABLE] else expand_paths(paths)


def read_input(data: Any, options: InputOptions, gaps: Gaps | None) -> tuple[str, Iterator[pa.RecordBatch]]:
    """Read files or a table. Return a name for messages, and the frames with their origin."""
    paths = as_paths(data)
    if paths != [TABLE]:
        name = ", ".join(f"{path!s:.200}" for path in paths[:20])
        frames = read_files(paths, options.file, gaps=gaps)
        return "standard input" if name == "-" else name, frames
    if not hasattr(paths[0], "table"):
        raise TextprepError(
            "These settings were for a table in memory, which is not stored. Pass the table again."
        )
    return "The table", _with_row_numbers(_frames(as_table(paths[0].table)))


def _with_row_numbers(frames: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    first = 1
    for frame in frames:
        numbers, first = np.arange(first, first + len(frame)), first + len(frame)
        yield with_layout(with_origin(frame, "the table", numbers, "row"), format="table")
