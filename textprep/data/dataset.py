"""A user's files as tokenized training and dev rows, in bounded memory."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.config.settings import ColumnSettings, TrainSettings
from textprep.data.grouped_splits import IsDev, split_by_group, split_by_time
from textprep.data.inputs import Input, open_companion, open_input, text_columns
from textprep.data.prepared import Preparation, has_usable_ids, with_prepared_defaults
from textprep.data.preprocessor import LengthCounts, Preprocessor
from textprep.data.split_checks import check_overlap, check_split
from textprep.data.split_columns import SplitColumns
from textprep.data.splitting import KeySample, text_keys
from textprep.errors import TextprepError, listed
from textprep.frames.blocks import Blocks, store
from textprep.frames.columns import Columns
from textprep.frames.origin import place
from textprep.frames.sources import Paths
from textprep.hub import ModelFiles
from textprep.steps.columns import assign
from textprep.steps.loading import load_tokenizer_as_version_1
from textprep.storage import StrPath
from textprep.tasks import Task
from textprep.tasks.detection import LabelCounts

logger = logging.getLogger(__name__)

# From the task and the rows to changes of the model or the dev split.
Settle = Callable[[Task, Blocks], Mapping[str, Any]]


@dataclass
class Dataset:
    """Rows of `input_ids` and `label`. Dev rows keep their text and origin too, for the report."""

    files: ModelFiles
    task: Task
    preprocessor: Preprocessor
    columns: Columns
    train: Blocks
    dev: Blocks | None
    lengths: LengthCounts  # Of the training rows.
    settled: Mapping[str, Any] = field(default_factory=dict)  # The settings that `settle` chose.


def load_dataset(
    settings: TrainSettings,
    *,
    scratch: StrPath | None = None,
    as_version_1: bool = False,
    settle: Settle | None = None,
) -> Dataset:
    """Rows that memory should not hold go to temporary files in `scratch`.

    `as_version_1` tokenizes and splits as that format version did, so that its runs can be resumed.
    """
    settings = with_prepared_defaults(settings, settings.train)
    source = open_input(settings.train, settings, want_label="required", as_version_1=as_version_1)
    # Now if the model is known, so that a fault in it is told before a large file is read.
    model = None if settings.method == "auto" else _open_model(settings, as_version_1)
    splits = settings.dev is None and settings.dev_fraction > 0
    counts, sample = LabelCounts(), KeySample()
    split_by, split_columns = list(source.split_by), SplitColumns(settings.seed)

    def usable_rows(source: Input, paths: Paths) -> Iterator[pa.RecordBatch]:
        keep_ids = model and has_usable_ids(
            paths, partial(Preparation.of, model[1], source.columns, settings.model)
        )
        for frame in source.labelled(keep_ids=bool(keep_ids)):
            if splits or settings.dev is not None or split_by:
                frame = assign(frame, key=text_keys(text_columns(frame), settings.seed))
            yield split_columns(frame)

    def counted(frame: pa.RecordBatch) -> pa.RecordBatch:
        counts.add(frame["label"])
        if splits and not split_by:
            sample.add(frame["key"].to_numpy(), frame["label"])
        return frame

    # Kept, since the labels must all be known before any is numbered, and a pipe can be read only once.
    rows = store(map(counted, usable_rows(source, settings.train)), folder=scratch)
    task = find_task(counts, source, settings)
    settled = settle(task, rows) if settle else {}
    settings = settings.model_copy(update=settled)
    files, preprocessor = model or _open_model(settings, as_version_1)
    if model is None:  # Refuses a file that was prepared for another model, as a resumed run would.
        has_usable_ids(settings.train, partial(Preparation.of, preprocessor, source.columns, settings.model))
    splits, lengths = splits and settings.dev_fraction > 0, LengthCounts.of(preprocessor)
    is_dev = _split(rows, sample, task, settings, pool_rare=not as_version_1) if splits else None

    def part(*, held_out: bool) -> Iterator[pa.RecordBatch]:
        for frame in rows.frames():
            yield frame.filter(is_dev(frame) == held_out) if is_dev else frame

    def encoded(frame: pa.RecordBatch, task: Task) -> pa.RecordBatch:
        ids = frame["input_ids"] if "input_ids" in frame.schema.names else preprocessor(text_columns(frame))
        return assign(frame, input_ids=ids, label=task.targets(frame["label"], partial(place, frame)))

    def training_rows() -> Iterator[pa.RecordBatch]:
        for frame in part(held_out=False):
            frame = encoded(frame, task).select(["input_ids", "label"])
            lengths.add(frame["input_ids"])
            yield frame

    # A decimal mark that was found in the training file says nothing of other files.
    general = replace(task, decimal=settings.decimal)
    dev_rows: Iterable[pa.RecordBatch] = part(held_out=True) if splits else []
    if settings.dev is not None:
        of_task = settings.model_copy(update={"task": task.kind})
        dev_source = open_companion(
            settings.dev, of_task, source.columns, want_label="required", as_version_1=as_version_1
        )
        if missing := [role for role in split_by if role not in dev_source.split_by]:
            raise TextprepError(
                f"With --dev, --{missing[0]}-column checks the dev rows, but {dev_source.name} has no column "
                f"{source.split_by[missing[0]]!r:.60}. Add it, or leave out one of the two flags."
            )
        dev_rows = usable_rows(dev_source, settings.dev)
    dev = store((encoded(frame, task if splits else general) for frame in dev_rows), folder=scratch)
    split_columns.report()
    if settings.dev is not None and not dev.count:
        raise TextprepError(f"{dev_source.name} has no rows with both a text and a label.")
    if dev.count and (settings.dev is not None or split_by):
        check_overlap(dev, part(held_out=False), is_given=not splits)
    elif splits and not dev.count:
        logger.warning("There are too few rows to hold any out, so the model will not be evaluated.")
    elif split_by:
        logger.warning(
            f"No dev rows are held out, so nothing is split by {' and '.join(split_by)}, and a "
            "cross-validated score may flatter. For a fair one, give --dev-fraction above 0."
        )

    train = store(training_rows(), folder=scratch)
    if splits and split_by:
        check_split(dev, train, task, settings.dev_fraction, " and ".join(split_by))
    lengths.report()
    return Dataset(
        files, general, preprocessor, source.columns, train, dev if dev.count else None, lengths, settled
    )


def _open_model(settings: TrainSettings, as_version_1: bool) -> tuple[ModelFiles, Preprocessor]:
    files = ModelFiles.resolve(settings.model)
    tokenizer = load_tokenizer_as_version_1(files, settings.control_tokens) if as_version_1 else None
    return files, Preprocessor.from_settings(settings, files, tokenizer)


def find_task(counts: LabelCounts, source: Input, settings: ColumnSettings) -> Task:
    if not counts.counts:
        raise TextprepError(f"{source.name} has no rows with both a text and a label.")
    task = counts.task(
        source.columns.labels,
        kind=settings.task,
        separator=settings.label_separator,
        decimal=settings.decimal,
    )
    if counts.has_one_label:
        raise TextprepError(
            f"Every row of {source.name} has the label {listed(list(counts.counts)[:1])}, and there is "
            "nothing to learn from that. Give rows of at least two kinds, or check --label-column."
        )
    logger.info("Task: %s.%s", task.describe(), "" if settings.task else " --task overrides this.")
    counts.warn_of_typos(task)
    return task


def _split(rows: Blocks, sample: KeySample, task: Task, settings: TrainSettings, *, pool_rare: bool) -> IsDev:
    if settings.time_column is not None:
        return split_by_time(rows, settings.dev_fraction, by_group=settings.group_column is not None)
    if settings.group_column is not None:
        return split_by_group(rows, settings.dev_fraction, task)
    dev_keys = sample.split(task, settings.dev_fraction, pool_rare=pool_rare)
    return lambda frame: np.isin(frame["key"].to_numpy(), dev_keys)
