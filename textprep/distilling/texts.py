"""The texts that a student learns from, and the dev rows that are kept from it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from textprep.config.settings import DistillSettings
from textprep.data.inputs import Input, blank_rows, open_companion, open_input, text_columns
from textprep.data.splitting import KeySample, text_keys
from textprep.errors import TextprepError
from textprep.frames.blocks import Blocks, store
from textprep.frames.columns.choosing import Columns
from textprep.frames.origin import FILE_COLUMN, LINE_COLUMN
from textprep.frames.tally import Tally
from textprep.steps.columns import assign
from textprep.tasks.cells import label_cells

logger = logging.getLogger(__name__)


@dataclass
class Texts:
    """Rows of `text`, perhaps `pair`, `label` (a cell, or null), `key` and their origin."""

    columns: Columns
    train: Blocks
    dev: Blocks
    count: int  # Of `train`.


def read_texts(settings: DistillSettings, teacher: Columns | None, scratch: Path | None) -> Texts:
    """`teacher` holds the columns that it was trained on."""
    source = open_input(
        settings.texts, settings, want_label="optional" if settings.label_weight else "no", like=teacher
    )
    columns = replace(source.columns, labels=source.columns.labels or (teacher.labels if teacher else ()))
    rows = store(_rows(source, settings.seed), folder=scratch)
    if not rows.count:
        raise TextprepError(f"{source.name} has no texts.")
    if settings.dev is None:
        held_out = _held_out_keys(rows, settings.dev_fraction)
        dev = store(
            (frame.filter(np.isin(frame["key"], held_out)) for frame in rows.frames()), folder=scratch
        )
    else:
        dev_source = open_companion(settings.dev, settings, columns, want_label="optional")
        dev = store(_rows(dev_source, settings.seed), folder=scratch)
        if not dev.count:
            raise TextprepError(f"{dev_source.name} has no texts.")

    dev_keys = np.concatenate([np.empty(0, np.uint64), *(frame["key"].to_numpy() for frame in dev.frames())])
    train = store((frame.filter(~np.isin(frame["key"], dev_keys)) for frame in rows.frames()), folder=scratch)
    count, before = (sum(map(len, blocks.frames())) for blocks in (train, rows))
    if not count:
        raise TextprepError(
            f"Every text of {source.name} is a dev row too. Give other texts, or leave out --dev."
        )
    if settings.dev is not None and count < before:
        logger.warning(f"{before - count:,} of the {before:,} texts are dev rows too, so they are left out.")
    return Texts(columns, train, dev, count)


def _rows(source: Input, seed: int) -> Iterator[pa.RecordBatch]:
    no_text, labels = Tally(), source.columns.labels
    for frame in source.frames:
        texts = source.texts(frame)
        no_text.add(frame, blank := blank_rows(texts))
        cells = label_cells(frame, labels) if labels else pa.nulls(len(frame), pa.large_string())
        named = dict(zip(("text", "pair"), texts, strict=False))
        rows = assign(frame.select([FILE_COLUMN, LINE_COLUMN]), **named, label=cells).filter(~blank)
        yield assign(rows, key=text_keys(text_columns(rows), seed))
    no_text.report("with no text left out")


def _held_out_keys(rows: Blocks, fraction: float) -> np.ndarray:
    sample = KeySample()
    for frame in rows.frames():
        sample.add(frame["key"].to_numpy(), frame["label"])
    return sample.dev_keys(np.zeros(len(sample.keys)), fraction)
