"""`prepare`: tokenize a file once, for training or for any other tool."""

import logging
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import pyarrow as pa

from textprep.base.notices import notices
from textprep.base.storage import StrPath, is_table
from textprep.base.urls import masked
from textprep.config.documented import takes_settings
from textprep.config.keywords import PrepareKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import PrepareSettings
from textprep.config.values import Data
from textprep.data.inputs import Input, blank_rows
from textprep.data.opening import InputOptions, files_among, open_input
from textprep.data.prepared import Preparation, TextDigest
from textprep.data.preprocessor import Preprocessor
from textprep.data.ray_cluster import connection, prepare_on_ray, shared_files
from textprep.errors import TextprepError
from textprep.frames.blocks import SMALL_ROW_GROUP
from textprep.frames.columns.class_names import DATASETS_KEY
from textprep.frames.origin import without_origin
from textprep.frames.tally import Tally
from textprep.frames.writing import write_frames
from textprep.inference.outputs import checked_output
from textprep.runs.choices import Choices
from textprep.steps.columns import assign
from textprep.steps.tokenizer import clear_word_cache

logger = logging.getLogger(__name__)

# The tokenizer remembers every word, and ids or links can put a new word in every row.
_ROWS_PER_WORD_CACHE = 400_000


@takes_settings(PrepareSettings)
@notices()
def prepare(path: Data, out: StrPath, *, ray: bool | str = False, **settings: Unpack[PrepareKeywords]) -> int:
    """Tokenize rows once, and write their columns and `input_ids` to a Parquet file.

    Args:
        path: A file, a glob, a folder, a list of these, or a table.
        out: The Parquet file to write.
        ray: Share the files among Ray's workers. Give `True` for this machine, or a cluster's address.

    Returns:
        The number of rows that were written.
    """
    options = load_settings(PrepareSettings, **settings)
    if Path(out).suffix != ".parquet":
        raise TextprepError(f"prepare writes Parquet: end the name {masked(str(out))} with .parquet.")
    if ray and is_table(path):
        raise TextprepError("Ray's workers read files. Save the table as Parquet, or leave out ray.")
    files = shared_files(path) if ray else []
    file = checked_output(out, "prepare", files_among(path), options.model, overwrite=options.overwrite)
    source = open_input(path, InputOptions.of(options), "no", keeps_all=True)
    choices = Choices(options)
    model = choices.model()
    preprocessor = choices.preprocessor(model, pairs=source.columns.pair is not None)
    preparation = Preparation.of(preprocessor, source.columns, str(model))
    digest, empty = TextDigest(), Tally()
    class_names = {key: value for key, value in (source.schema.metadata or {}).items() if key == DATASETS_KEY}

    def finished(frame: pa.RecordBatch) -> pa.RecordBatch:
        texts = source.texts(frame)
        digest.add(texts)
        empty.add(frame, blank_rows(texts))
        return without_origin(frame).replace_schema_metadata()

    with connection(ray) if ray else nullcontext():
        if ray:
            closed_source = replace(source, frames=iter(()))  # An open file does not pickle.
            add_ids = partial(_with_ids, closed_source, preprocessor)
            frames = prepare_on_ray(files, add_ids, source.schema, options)
        else:
            frames = _prepare_here(source, preprocessor)

        def metadata() -> dict[bytes, bytes]:
            return class_names | preparation.metadata(digest)

        rows = write_frames(
            map(finished, frames),
            out,
            row_group_rows=SMALL_ROW_GROUP,
            metadata=metadata,
            drafting=file.writing(),
        )
    empty.report("with no text, which training will leave out")
    logger.info("Wrote %s rows to %s.", f"{rows:,}", out)
    return rows


def _prepare_here(source: Input, preprocessor: Preprocessor) -> Iterator[pa.RecordBatch]:
    rows_in_cache = 0
    for frame in source.frames:
        yield _with_ids(source, preprocessor, frame)
        rows_in_cache += len(frame)
        if rows_in_cache >= _ROWS_PER_WORD_CACHE:
            clear_word_cache(preprocessor.tokenizer)
            rows_in_cache = 0


def _with_ids(source: Input, preprocessor: Preprocessor, frame: pa.RecordBatch) -> pa.RecordBatch:
    return assign(frame, input_ids=preprocessor(source.texts(frame)))
