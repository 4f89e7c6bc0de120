"""A user's files as tokenized training and dev rows, in bounded memory."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from textprep.app.encoder import Encoder
from textprep.app.inputs import Input, open_companion, open_input, text_columns
from textprep.app.prepared import Preparation, preparations, with_prepared_defaults
from textprep.config.settings import TrainSettings
from textprep.errors import TextprepError, listed
from textprep.frames.blocks import Blocks, store
from textprep.frames.columns import Columns
from textprep.frames.labels import Task, label_key, parse_number
from textprep.frames.origin import place
from textprep.frames.sources import Paths
from textprep.frames.splitting import KeySample, text_keys
from textprep.frames.tasks import LabelCensus
from textprep.steps.columns import assign
from textprep.storage import StrPath

logger = logging.getLogger(__name__)

_SCORE_STRATA = 10


@dataclass
class Dataset:
    """Rows of `input_ids` and `label`. Dev rows keep their text and origin too, for the report."""

    task: Task
    columns: Columns
    encoder: Encoder
    train: Blocks
    dev: Blocks | None
    rows: int
    tokens: int
    longest_row: int


def load_dataset(settings: TrainSettings, *, scratch: StrPath | None = None) -> Dataset:
    """Rows that memory should not hold go to temporary files in `scratch`."""
    settings = with_prepared_defaults(settings, settings.train)
    source = open_input(settings.train, settings, want_label="required")
    encoder = Encoder.from_settings(settings)
    usable_rows = partial(_usable_rows, encoder=encoder, model=settings.model)
    splits = settings.dev is None and settings.dev_fraction > 0

    census, sample = LabelCensus(), KeySample()

    def counted(frame: pa.RecordBatch) -> pa.RecordBatch:
        census.add(frame["label"])
        if not splits:
            return frame
        keys = text_keys(text_columns(frame), settings.seed)
        sample.add(keys, frame["label"])
        return assign(frame, key=keys)

    # Kept, since the labels must all be known before any is numbered, and a pipe can be read only once.
    rows = store(map(counted, usable_rows(source, settings.train)), folder=scratch)
    task = _find_task(census, source, settings)
    dev_keys = sample.dev_keys(_strata(task, sample.cells), settings.dev_fraction) if splits else ()

    def part(*, held_out: bool) -> Iterator[pa.RecordBatch]:
        for frame in rows.frames():
            yield frame.filter(np.isin(frame["key"].to_numpy(), dev_keys) == held_out) if splits else frame

    # A decimal mark that was found in the training file says nothing of other files.
    general = replace(task, decimal=settings.decimal)
    dev_rows: Iterable[pa.RecordBatch] = part(held_out=True) if splits else []
    if settings.dev is not None:
        dev_rows = usable_rows(
            open_companion(settings.dev, settings, source.columns, want_label="required"), settings.dev
        )
    dev = store((numbered(frame, task if splits else general, encoder) for frame in dev_rows), folder=scratch)
    if not dev.count and settings.dev is not None:
        raise TextprepError(f"{', '.join(settings.dev)} has no rows with both a text and a label.")
    if not dev.count and splits:
        logger.warning("There are too few rows to hold any out, so the model will not be evaluated.")

    lengths = _Lengths(encoder.max_length)
    train = store(
        (
            lengths.add(numbered(frame, task, encoder)).select(["input_ids", "label"])
            for frame in part(held_out=False)
        ),
        folder=scratch,
    )
    lengths.report()
    return Dataset(
        general,
        source.columns,
        encoder,
        train,
        dev if dev.count else None,
        lengths.rows,
        lengths.tokens,
        lengths.longest,
    )


def numbered(rows: pa.RecordBatch, task: Task, encoder: Encoder) -> pa.RecordBatch:
    """Rows from `Input.labelled`, with their `input_ids` and with targets in `label`."""
    ids = rows["input_ids"] if "input_ids" in rows.schema.names else encoder(text_columns(rows))
    return assign(rows, input_ids=ids, label=task.targets(rows["label"], partial(place, rows)))


@dataclass
class _Lengths:
    limit: int
    rows: int = 0
    tokens: int = 0
    longest: int = 0
    full_rows: int = 0

    def add(self, frame: pa.RecordBatch) -> pa.RecordBatch:
        lengths = frame["input_ids"].value_lengths().to_numpy()
        self.rows += len(lengths)
        self.tokens += int(lengths.sum())
        self.longest = max(self.longest, int(lengths.max(initial=0)))
        self.full_rows += int((lengths >= self.limit).sum())
        return frame

    def report(self) -> None:
        if self.full_rows:
            share = self.full_rows / self.rows
            message = f"{share:.1%} of the rows reach --max-length {self.limit}; what is longer is cut."
            logger.log(logging.WARNING if share > 0.1 else logging.INFO, message)


def _usable_rows(source: Input, paths: Paths, *, encoder: Encoder, model: str) -> Iterator[pa.RecordBatch]:
    prepared = preparations(paths)
    for path, preparation in prepared.items():
        preparation.check(Preparation.of(encoder, source.columns, model), path)
    return source.labelled(keep_ids=bool(prepared))


def _find_task(census: LabelCensus, source: Input, settings: TrainSettings) -> Task:
    if not census.counts:
        raise TextprepError(f"{source.name} has no rows with both a text and a label.")
    task = census.task(
        source.columns.labels,
        kind=settings.task,
        separator=settings.label_separator,
        decimal=settings.decimal,
    )
    if census.has_one_label:
        raise TextprepError(
            f"Every row of {source.name} has the label {next(iter(census.counts))!r}, and there is nothing "
            "to learn from that. Give rows of at least two kinds, or check --label-column."
        )
    logger.info("Task: %s.%s", task.describe(), "" if settings.task else " --task overrides this.")
    if task.kind == "classification":
        sizes = np.bincount([task.index(cell) for cell in census.counts], list(census.counts.values()))
        if lonely := [task.labels[number] for number in np.flatnonzero(sizes == 1)]:
            logger.warning("These labels have a single row, so they may be slips: %s.", listed(lonely, 10))
    return task


def _strata(task: Task, cells: pa.Array) -> np.ndarray:
    """A number for each cell's class, set of labels, or band of scores."""
    encoded = cells.dictionary_encode()
    distinct, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    if task.kind != "regression":
        return np.unique([label_key(cell) for cell in distinct], return_inverse=True)[1][codes]
    scores = np.array([parse_number(cell, task.decimal) or 0.0 for cell in distinct])[codes]
    return np.digitize(scores, np.quantile(scores, np.arange(1, _SCORE_STRATA) / _SCORE_STRATA))
