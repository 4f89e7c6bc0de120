"""`prepare`: tokenize a file once, for training or for any other tool."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from textprep.app.console import notices
from textprep.app.encoder import Encoder
from textprep.app.inputs import Input, Tally, blank_rows, open_input
from textprep.app.prepared import Preparation
from textprep.config.loading import load_settings
from textprep.config.settings import PrepareSettings
from textprep.errors import TextprepError
from textprep.frames.blocks import SMALL_ROW_GROUP
from textprep.frames.origin import without_origin
from textprep.frames.sources import Paths
from textprep.frames.writing import check_output_path, write_frames
from textprep.steps.columns import assign
from textprep.storage import StrPath

logger = logging.getLogger(__name__)


@notices()
def prepare(path: Paths, out: StrPath, *, ray: bool | str = False, **settings: Any) -> int:
    """Write the input's columns, then `input_ids`, to a Parquet file. Returns the number of rows."""
    options = load_settings(PrepareSettings, **settings)
    if Path(out).suffix != ".parquet":
        raise TextprepError(f"prepare writes Parquet: end the name {out} with .parquet.")
    check_output_path(out)
    source = open_input(path, options, want_label="no")
    encoder = Encoder.from_settings(options)
    metadata = Preparation.of(encoder, source.columns, options.model).metadata()
    frames = (frame.replace_schema_metadata(metadata) for frame in _with_ids(source, encoder))
    rows = write_frames(frames, out, row_group_rows=SMALL_ROW_GROUP)
    logger.info("Wrote %s rows to %s.", f"{rows:,}", out)
    return rows


def _with_ids(source: Input, encoder: Encoder) -> Iterator[pa.RecordBatch]:
    empty = Tally()
    for frame in source.frames:
        texts = source.texts(frame)
        empty.add(frame, blank_rows(texts))
        yield assign(without_origin(frame), input_ids=encoder(texts))
    empty.report("with no text, which training will leave out")
