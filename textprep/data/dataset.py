"""A user's files as tokenized training and dev rows, in bounded memory."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.config.settings import TrainSettings
from textprep.data.grouped_splits import IsDev, split_by_group, split_by_time
from textprep.data.inputs import Input, text_columns
from textprep.data.labelled_rows import LabelledRows
from textprep.data.prepared import Preparation, has_usable_ids, with_prepared_defaults
from textprep.data.preprocessor import LengthCounts, Preprocessor
from textprep.data.split_checks import check_overlap, check_split
from textprep.data.splitting import KeySample
from textprep.frames.blocks import Blocks, store
from textprep.frames.columns.choosing import Columns
from textprep.frames.origin import place
from textprep.frames.sources import Paths
from textprep.hub import ModelFiles
from textprep.steps.columns import assign
from textprep.steps.loading import load_tokenizer_as_version_1
from textprep.storage import StrPath
from textprep.tasks import Task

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
    labelled = LabelledRows(settings, as_version_1=as_version_1)
    columns, split_by = labelled.source.columns, " and ".join(labelled.source.split_by)
    # Now if the model is known, so that a fault in it is told before a large file is read.
    model = None if settings.method == "auto" else _open_model(settings, as_version_1)
    keep_ids = model is not None and _has_ids(settings.train, model[1], settings, labelled.source)
    rows, task = labelled.read_train(scratch, keep_ids=keep_ids)
    settled = settle(task, rows) if settle else {}
    settings = settings.model_copy(update=settled)
    files, preprocessor = model or _open_model(settings, as_version_1)
    if model is None:  # Refuses a file that was prepared for another model, as a resumed run would.
        _has_ids(settings.train, preprocessor, settings, labelled.source)

    splits = settings.dev is None and settings.dev_fraction > 0
    is_dev = _split(rows, labelled.keys, task, settings, pool_rare=not as_version_1) if splits else None
    # A decimal mark that was found in the training file says nothing of other files.
    general = replace(task, decimal=settings.decimal)
    if settings.dev is not None:
        dev_rows = labelled.read_dev(task, partial(_has_ids, settings.dev, preprocessor, settings))
        dev = store((_encoded(frame, preprocessor, general) for frame in dev_rows), folder=scratch)
    else:
        dev = store(
            (_encoded(frame, preprocessor, task) for frame in _held_out(rows, is_dev)), folder=scratch
        )
    labelled.split_columns.report()
    _check_dev(dev, _trained_on(rows, is_dev), settings, split_by)

    lengths = LengthCounts.of(preprocessor)

    def training_rows() -> Iterator[pa.RecordBatch]:
        for frame in _trained_on(rows, is_dev):
            frame = _encoded(frame, preprocessor, task).select(["input_ids", "label"])
            lengths.add(frame["input_ids"])
            yield frame

    train = store(training_rows(), folder=scratch)
    if splits and split_by:
        check_split(dev, train, task, settings.dev_fraction, split_by)
    lengths.report()
    return Dataset(files, general, preprocessor, columns, train, dev if dev.count else None, lengths, settled)


def _has_ids(paths: Paths, preprocessor: Preprocessor, settings: TrainSettings, source: Input) -> bool:
    return has_usable_ids(paths, partial(Preparation.of, preprocessor, source.columns, settings.model))


def _encoded(frame: pa.RecordBatch, preprocessor: Preprocessor, task: Task) -> pa.RecordBatch:
    ids = frame["input_ids"] if "input_ids" in frame.schema.names else preprocessor(text_columns(frame))
    return assign(frame, input_ids=ids, label=task.targets(frame["label"], partial(place, frame)))


def _held_out(rows: Blocks, is_dev: IsDev | None) -> Iterable[pa.RecordBatch]:
    return (frame.filter(is_dev(frame)) for frame in rows.frames()) if is_dev else []


def _trained_on(rows: Blocks, is_dev: IsDev | None) -> Iterator[pa.RecordBatch]:
    return (frame.filter(~is_dev(frame)) if is_dev else frame for frame in rows.frames())


def _check_dev(dev: Blocks, train: Iterable[pa.RecordBatch], settings: TrainSettings, split_by: str) -> None:
    if dev.count:
        if settings.dev is not None or split_by:
            check_overlap(dev, train, is_given=settings.dev is not None)
    elif settings.dev_fraction:
        logger.warning("There are too few rows to hold any out, so the model will not be evaluated.")
    elif split_by:
        logger.warning(
            f"No dev rows are held out, so nothing is split by {split_by}, and a cross-validated score may "
            "flatter. For a fair one, give --dev-fraction above 0."
        )


def _open_model(settings: TrainSettings, as_version_1: bool) -> tuple[ModelFiles, Preprocessor]:
    files = ModelFiles.resolve(settings.model)
    tokenizer = load_tokenizer_as_version_1(files, settings.control_tokens) if as_version_1 else None
    return files, Preprocessor.from_settings(settings, files, tokenizer)


def _split(rows: Blocks, sample: KeySample, task: Task, settings: TrainSettings, *, pool_rare: bool) -> IsDev:
    if settings.time_column is not None:
        return split_by_time(rows, settings.dev_fraction, by_group=settings.group_column is not None)
    if settings.group_column is not None:
        return split_by_group(rows, settings.dev_fraction, task)
    dev_keys = sample.split(task, settings.dev_fraction, pool_rare=pool_rare)
    return lambda frame: np.isin(frame["key"].to_numpy(), dev_keys)
