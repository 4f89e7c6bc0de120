"""A user's file as every command sees it: its columns found, and its unusable rows reported."""

import os
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from textprep.config.topics import FileSettings
from textprep.config.values import TABLE, as_paths
from textprep.conversion import as_table, is_table
from textprep.data.versions import CURRENT_RULES, RunRules
from textprep.data.votes import preview, with_votes_counted
from textprep.errors import TextprepError, listed
from textprep.frames.columns.candidates import UNNAMED, Candidates
from textprep.frames.columns.choosing import Columns, find_columns
from textprep.frames.columns.class_names import class_names_in
from textprep.frames.columns.exports import Export, find_export
from textprep.frames.columns.fields import column_at, text_at
from textprep.frames.formats.labelled_lines import format_advice
from textprep.frames.options import FRAME_ROWS
from textprep.frames.origin import FILE_COLUMN, LINE_COLUMN, with_layout, with_origin, without_origin
from textprep.frames.reading import Gaps, read_files, read_options
from textprep.frames.sources import Paths, expand_paths
from textprep.frames.tally import Tally
from textprep.notices import row_logger
from textprep.steps.columns import as_strings, assign
from textprep.tasks import Task
from textprep.tasks.cells import label_cells, label_key
from textprep.tasks.label_lists import with_single_labels
from textprep.tasks.relabelling import new_class_names
from textprep.tasks.renaming import Renaming

logger = row_logger(__name__)

SPLIT_ROLES = ("group", "time")
WantLabel = Literal["required", "optional", "no"]


@dataclass
class Input:
    """A stream that can be read once."""

    name: str
    columns: Columns
    schema: pa.Schema
    frames: Iterator[pa.RecordBatch]
    tool: str | None = None  # The annotation tool that exported it.
    split_by: dict[str, str] = field(default_factory=dict)  # The columns of `group` and `time`, where given.
    renaming: Renaming = field(default_factory=Renaming)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names that the file itself gives to its class numbers, if any."""
        return class_names_in(self.schema, self.columns.labels[0]) if len(self.columns.labels) == 1 else ()

    @property
    def names_by_number(self) -> dict[str, str]:
        """The same names, each under its number as a label cell spells it."""
        return {str(number): name for number, name in enumerate(self.class_names)}

    def labels(self, frame: pa.RecordBatch) -> pa.Array:
        """Return each row's label as one cell, which is null where the row has none."""
        if not self.columns.labels:
            return pa.nulls(len(frame), pa.large_string())
        return self.renaming(label_cells(frame, self.columns.labels))

    def matched_to(self, task: Task) -> "Input":
        """Where both this file and the task name their classes, match them by name and not by number."""
        renaming = replace(self.renaming, kind=task.kind, separator=task.separator)
        names = self.class_names
        if names and task.has_classes and task.has_names and "0" not in renaming.new_names:
            if task.shares_names(names):
                renaming = replace(renaming, new_names={**renaming.new_names, **self.names_by_number})
            else:
                logger.warning(
                    f"{self.name} names its classes {listed(names, 8)}, but the model's classes are "
                    f"{listed(task.class_names or task.labels, 8)}. The names differ, so the classes are "
                    "matched by their numbers."
                )
        return replace(self, renaming=renaming)

    def texts(self, frame: pa.RecordBatch) -> list[pa.Array]:
        """The text column and its pair, if any."""
        return [text_at(frame, name) for name in (self.columns.text, self.columns.pair) if name is not None]

    def rows(self, *, needs_label: bool = True, keep_ids: bool = False) -> Iterator[pa.RecordBatch]:
        """Give the usable rows, as `RowFilter` does, and then warn of those that were left out."""
        usable = RowFilter(self, needs_label=needs_label, keep_ids=keep_ids)
        yield from map(usable, self.frames)
        usable.report()


@dataclass
class RowFilter:
    """Decides which rows are usable: those with a text, and with a label where one is needed."""

    source: Input
    needs_label: bool = True
    keep_ids: bool = False
    no_text: Tally = field(default_factory=Tally)
    no_label: Tally = field(default_factory=Tally)

    def __call__(self, frame: pa.RecordBatch) -> pa.RecordBatch:
        rows, is_usable = self.mark(frame)
        return rows.filter(is_usable)

    def mark(self, frame: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray]:
        """Return every row under the names that later steps use, and mark the usable ones.

        The columns are the origin, `text`, `label` (a cell, or null), and `pair`, `group` and `time` if any.
        """
        texts = self.source.texts(frame)
        cells = self.source.labels(frame)
        is_blank = blank_rows(texts)
        is_unlabelled = np.asarray(cells.is_null()) & bool(self.source.columns.labels)
        self.no_text.add(frame, is_blank)
        self.no_label.add(frame, is_unlabelled & ~is_blank)
        named = dict(zip(("text", "pair"), texts, strict=False))
        named |= {role: text_at(frame, column) for role, column in self.source.split_by.items()}
        kept = [FILE_COLUMN, LINE_COLUMN, *(["input_ids"] if self.keep_ids else [])]
        rows = assign(frame.select(kept), **named, label=cells)
        return rows, ~(is_blank | (is_unlabelled & self.needs_label))

    def report(self) -> None:
        self.no_text.report("with no text left out")
        if self.needs_label:
            self.no_label.report("with no label left out")


def open_input(
    path: Any,
    settings: Any,
    *,
    want_label: WantLabel,
    like: Columns | None = None,
    rules: RunRules = CURRENT_RULES,
    keeps_all_columns: bool = False,
) -> Input:
    """`settings` has the file and column topics. `like` holds the columns that a model was trained on.

    Several files need only agree in the columns that are used, unless the caller `keeps_all_columns`.
    """
    gaps = None if keeps_all_columns else Gaps()
    name, frames = read_input(path, settings, gaps)
    return as_input(name, frames, settings, want_label=want_label, like=like, rules=rules, gaps=gaps)


def open_data(data: Any, settings: Any, *, want_label: WantLabel, like: Columns | None) -> Input:
    """Files, a table, or (where no label is needed) a list of texts or of (text, pair) tuples."""
    needs_labels = want_label == "required"
    if is_table(data) or _names_files(data, strings_are_texts=not needs_labels):
        return open_input(
            data, settings, want_label=want_label, like=like, keeps_all_columns=not needs_labels
        )
    if needs_labels:
        raise TextprepError(f"Expected a labelled file or table, got {type(data).__name__}.")

    has_pairs = isinstance(_first(data), list | tuple)
    if has_pairs and not all(isinstance(row, list | tuple) and len(row) == 2 for row in data):
        raise TextprepError("Expected every row to be a pair of two texts.")
    if like is not None and has_pairs != (like.pair is not None) and len(data):
        wanted = "(text, pair) tuples" if like.pair else "single texts, not pairs"
        raise TextprepError(f"This model takes {wanted}.")
    columns = [list(column) for column in zip(*data, strict=True)] if has_pairs else [data]
    table = pa.table({n: as_strings(c, "predict") for n, c in zip(("text", "pair"), columns, strict=False)})
    return Input(
        "The list",
        Columns(*table.column_names),
        table.schema,
        _frames(table) if want_label == "no" else _with_row_numbers(_frames(table)),
    )


def input_files(data: Any) -> list[Path]:
    """The files that `open_data` would read for a prediction."""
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
    if all(path.suffix == ".parquet" and path.is_file() for path in paths):
        with suppress(pa.ArrowException, OSError):  # The reader explains what is wrong with the file.
            return sum(pq.read_metadata(path).num_rows for path in paths)
    return None


def open_companion(
    path: Paths, settings: Any, train: Columns, *, want_label: WantLabel, rules: RunRules = CURRENT_RULES
) -> Input:
    """A dev or test file: with the training file's columns where it has them, else with its own."""
    gaps = Gaps() if want_label == "required" else None  # A test file is written out again, whole.
    name, frames = read_input(path, settings, gaps)
    first = next(frames)
    for role in SPLIT_ROLES:  # It need not have the columns that steer the split.
        if (wanted := getattr(settings, f"{role}_column", None)) is not None:
            try:
                Candidates(first, is_compound=rules.reads_compound_cells).find(wanted, role)
            except TextprepError:
                settings = settings.model_copy(update={f"{role}_column": None})
    named = [column for column in first.schema.names if not UNNAMED.fullmatch(column)]
    # A made-up name such as column_1 says little of another file, so it counts only where detection fails.
    for known in (named, first.schema.names):
        text, pair = (column if column in known else None for column in (train.text, train.pair))
        labels = train.labels if set(train.labels) <= set(known) else None
        chosen = settings.model_copy(
            update={"text_column": text, "pair_column": pair, "label_column": labels}
        )
        with suppress(TextprepError):
            return as_input(
                name,
                chain([first], frames),
                chosen,
                want_label=want_label,
                like=train,
                rules=rules,
                gaps=gaps,
            )
    raise TextprepError(
        f"Cannot tell which columns of {name} to use: it has {listed(without_origin(first).schema.names)}. "
        f"Name the columns as in the training file ({train.describe()})."
    )


def as_input(
    name: str,
    frames: Iterator[pa.RecordBatch],
    settings: Any,
    *,
    want_label: WantLabel,
    like: Columns | None,
    rules: RunRules = CURRENT_RULES,
    gaps: Gaps | None = None,
) -> Input:
    """Find the columns of a stream, and turn an annotation tool's votes into plain labels."""
    first = next(frames)
    export = find_export(first) if rules.reads_compound_cells else None
    wanted = str(settings.label_column or (like and like.labels))
    if export and any(f"{label}." in wanted for label in export.labels):  # A path, such as cats.price.
        export = None
    table = Candidates(
        preview(first, export) if export and want_label != "no" else first,
        is_compound=rules.reads_compound_cells,
        labels=export.labels if export else (),
        others=export.bookkeeping if export else (),
    )
    try:
        split_by = _split_columns(table, settings)
        table.others |= set(split_by.values())
        columns = find_columns(
            table,
            text=settings.text_column,
            pair=settings.pair_column,
            label=settings.label_column,
            want_label=want_label,
            want_pair=None if like is None else like.pair is not None,
            hints=like,
        )
    except TextprepError as error:
        problem = (want_label == "required" and not settings.text_column and format_advice(first)) or error
        raise TextprepError(f"{name}{'' if len(first) else ' has no rows'}: {problem}") from None
    if like and columns.labels and set(map(label_key, columns.labels)) < set(map(label_key, like.labels)):
        if want_label == "required":
            raise TextprepError(f"{name} needs all of the label columns {listed(like.labels)}.")
        columns = replace(columns, labels=())
    source = Input(
        name, columns, first.schema, chain([first], frames), export.tool if export else None, split_by
    )
    if new_names := getattr(settings, "rename_labels", None):
        by_number = new_class_names(source.names_by_number, new_names, name)
        source.renaming = Renaming(new_names | by_number, settings.task, settings.label_separator)
    if gaps is not None:
        source.frames = _without_gaps(
            source.frames, gaps, [columns.text, columns.pair, *columns.labels, *split_by.values()]
        )
    logger.info("%s: %s%s", name, f"an export of {source.tool}; " if export else "", columns.describe())
    if len(columns.labels) == 1 and rules.reads_compound_cells:
        source.frames = _with_plain_label(source, export, settings.task, rules)
    elif not set(columns.labels) <= set(first.schema.names):
        source.frames = _with_columns(source.frames, columns.labels)
    return source


def _without_gaps(
    frames: Iterator[pa.RecordBatch], gaps: Gaps, used: list[str | None]
) -> Iterator[pa.RecordBatch]:
    """Refuse a later file that cannot fill a column in use. Such a column may be joined, or hold a path."""
    for frame in frames:
        for column, problem in gaps.items():
            if any(f",{column}{end}" in f",{name}," for name in filter(None, used) for end in ",."):
                raise TextprepError(problem)
        yield frame


def _split_columns(table: Candidates, settings: Any) -> dict[str, str]:
    wanted = {role: getattr(settings, f"{role}_column", None) for role in SPLIT_ROLES}
    return {role: table.find(name, f"--{role}-column") for role, name in wanted.items() if name is not None}


def _with_plain_label(
    source: Input, export: Export | None, task: str | None, rules: RunRules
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


def text_columns(rows: pa.RecordBatch) -> list[pa.Array]:
    """The texts of a frame from `Input.rows`."""
    return [rows[name] for name in ("text", "pair") if name in rows.schema.names]


def blank_rows(texts: list[pa.Array]) -> np.ndarray:
    if len(texts[0]) == 1:  # Arrow's kernels would take a tenth of a small model's time.
        return np.array([any(not text or text.isspace() for column in texts for text in column.to_pylist())])
    blank = (pc.or_(pc.utf8_is_space(text), pc.equal(text, "")).fill_null(True) for text in texts)
    return np.logical_or.reduce([column.to_numpy(zero_copy_only=False) for column in blank])


def _names_files(data: Any, *, strings_are_texts: bool) -> bool:
    lists_paths = isinstance(_first(data), os.PathLike if strings_are_texts else str | os.PathLike)
    return lists_paths or isinstance(data, str | os.PathLike)


def _first(data: Any) -> Any:
    return data[0] if isinstance(data, list | tuple) and data else None


def _frames(table: pa.Table) -> Iterator[pa.RecordBatch]:
    """Chunks are joined, since a shuffled `datasets` table has one for each row."""
    if not len(table):
        yield pa.RecordBatch.from_pylist([], schema=table.schema)
    for start in range(0, len(table), FRAME_ROWS):
        yield from table.slice(start, FRAME_ROWS).combine_chunks().to_batches()


def files_among(data: Any) -> list[Path]:
    """The files that paths stand for. A table has none."""
    paths = as_paths(data)
    return [] if paths == [TABLE] else expand_paths(paths)


def read_input(data: Any, settings: Any, gaps: Gaps | None = None) -> tuple[str, Iterator[pa.RecordBatch]]:
    """A name for messages, and the frames with their origin."""
    paths = as_paths(data)
    if paths != [TABLE]:
        name = ", ".join(f"{path!s:.200}" for path in paths[:20])
        frames = read_files(paths, read_options(**settings.topic(FileSettings)), gaps=gaps)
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
