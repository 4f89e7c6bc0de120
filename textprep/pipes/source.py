"""Where a graph's frames come from."""

import copy
import os
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Unpack

import pyarrow as pa
from torch.utils.data import IterDataPipe, functional_datapipe

from textprep.base.conversion import as_table, is_from, is_table
from textprep.batching.passes import Pass
from textprep.batching.recording import Recording
from textprep.batching.streams import as_frame, cut, dataset_frames, shuffled
from textprep.errors import TextprepError
from textprep.frames.blocks import (
    FRAME_ROWS,
    Blocks,
    MemoryBlocks,
    ParquetBlocks,
    block_rows_for,
    store,
)
from textprep.frames.locations import AnyPath
from textprep.frames.options import ReadKeywords
from textprep.frames.reading import read_frames
from textprep.frames.sources import expand_paths
from textprep.pipes.checks import refuse_repeats_in_workers, stages, workers_are_coming
from textprep.pipes.ranks import all_ranks
from textprep.pipes.stage import Stage, frames_of


class FrameSource(Stage):
    """The start of a graph, which yields frames (Arrow record batches) from files, a table or a stream.

    On its own it keeps the input's order. Before `batch_frames(shuffle=True)`, it mixes the whole input. A
    pyarrow dataset or a function is streamed instead, and mixed within each window of rows. The options from
    `format` on apply only to files, and are detected if they are left out.

    Args:
        data: A file, glob, folder or list of these, as `read_frames` takes; an Arrow, Polars or pandas table;
            a dict of columns; a pyarrow dataset; a function without arguments that gives frames or tables
            anew for each pass; or an iterable of frames or tables.
        frame_rows: The most rows in a frame.
        format: The file's format: `"csv"`, `"tsv"`, `"jsonl"`, `"json"`, `"parquet"`, `"arrow"`, `"xlsx"`,
            `"lines"` (one text on each line), `"single-quoted"` (CSV with single quotes), `"fasttext"`, or
            `"label-first"` or `"label-last"` (a text and its label on each line).
        delimiter: The character between cells, or `"tab"`.
        encoding: The text encoding, such as `"utf-8"` or `"windows-1252"`.
        header: Whether the first row holds the column names.
        quoted: Whether quotes enclose cells, as in CSV, rather than being part of the text.
        skip_lines: How many lines to skip at the top of the file, such as a title.
        sheet: The sheet of a workbook to read, by name or by a number from 1.
        origin: Whether to add the columns `__file__` and `__line__`, which say where each row came from.
        storage_options: The options for fsspec's driver of the URLs, such as credentials or an endpoint.
    """

    # The rows come from the first of these that is set.
    _blocks: Blocks | None = None
    _recording: Recording | None = None  # Of an iterator.
    _stream: Any = None  # A function or a pyarrow dataset.
    _paths: Sequence[AnyPath] = ()

    reorders = False  # Even a cache that follows a mix keeps one order.
    _gave_rows = False

    def __init__(
        self, data: Any, *, frame_rows: int = FRAME_ROWS, **read_options: Unpack[ReadKeywords]
    ) -> None:
        self._frame_rows, self._read_options = frame_rows, read_options
        self.settings = f"source {frame_rows}"
        if isinstance(data, Blocks):
            self._blocks = data
        elif _names_files(data):
            self._paths = expand_paths(data, storage_options=read_options.get("storage_options"))
            if not all(path.is_file() for path in self._paths):  # A pipe can be read only once.
                self.open(shuffled=True)
        elif is_table(data):
            self._blocks = MemoryBlocks(as_table(data), block_rows_for(frame_rows))
        elif callable(data) or is_from("pyarrow.dataset", "Dataset", data):
            self._stream = data
            self.is_costly = self.rows_vary = True
            # A function may give each rank other rows, which the ranks must notice.
            self.needs_ranks = callable(data)
        elif isinstance(data, Sequence):
            self._blocks = store(map(as_frame, data), frame_rows=frame_rows)
        else:
            self._recording = Recording(cut(iter(data), frame_rows))

    def open(self, *, shuffled: bool) -> None:
        """Do the work that all passes share, before any worker is started.

        Args:
            shuffled: Whether the passes will be shuffled, which needs access to the rows in any order.
        """
        if shuffled and self._blocks is None and self._stream is None:
            if self._recording:
                self._blocks = store(self._recording.hand_over(), frame_rows=self._frame_rows)
                self._recording = None
            else:
                self._blocks = self._parquet_in_place() or store(self._read(), frame_rows=self._frame_rows)

    def prepare_for_workers(self) -> None:
        """Read the rest of an iterator, which cannot be shared with other processes."""
        if self._recording:
            self._recording.finish()

    def set_seed(self, seed: int) -> None:
        """Get ready for a DataLoader's pass, before which the loader calls this.

        Args:
            seed: Ignored.
        """
        if workers_are_coming():
            self.prepare_for_workers()

    def frames(self, at: Pass) -> Iterator[pa.RecordBatch]:
        refuse_repeats_in_workers()
        self.open(shuffled=at.seed is not None)
        if self._blocks is not None:
            return self._blocks.frames(seed=at.seed, start=at.first)
        if self._recording and at.is_old:  # Its cursor counts the frames of the stored rows.
            return store(self._recording.frames(), frame_rows=self._frame_rows).frames(start=at.first)
        if self._recording:
            return self._recording.frames(at.first)
        return islice(self._read() if self._stream is None else self._streamed(at), at.first, None)

    def _streamed(self, at: Pass) -> Iterator[pa.RecordBatch]:
        if callable(self._stream):
            frames = self._called()
        else:
            frames = cut(dataset_frames(self._stream, self._frame_rows, at.seed), self._frame_rows)
        return frames if at.seed is None else shuffled(frames, at.seed, at.window)

    def _called(self) -> Iterator[pa.RecordBatch]:
        tables, is_empty = self._stream(), True
        for frame in cut([tables] if is_table(tables) else tables, self._frame_rows):
            self._gave_rows, is_empty = True, False
            yield frame
        if is_empty and self._gave_rows:
            raise TextprepError(
                "The source's function gave rows before, but now gives none, as when it reads an iterator "
                "that is used up. Make the iterator inside the function, or give FrameSource the iterator "
                "itself, whose rows it keeps."
            )

    def _read(self) -> Iterator[pa.RecordBatch]:
        return read_frames(self._paths, frame_rows=self._frame_rows, **self._read_options)

    def _parquet_in_place(self) -> Blocks | None:
        if self._read_options or any(path.suffix != ".parquet" for path in self._paths):
            return None
        try:
            blocks = ParquetBlocks(self._paths)
        except TextprepError:
            return None  # read_frames knows more formats, and else says what is wrong.
        return blocks if blocks.mixes_well else None


@functional_datapipe("cache_frames")
class CacheFrames(FrameSource):
    """The stage `.cache_frames()`, which runs the stages before it once and keeps their frames in memory.

    Put it after a slow step whose results are the same in every epoch.

    Args:
        source: The stage before this one. Leave it out when you call this stage as a method.
        frame_rows: The most rows in a frame that this stage yields.
    """

    def __init__(self, source: IterDataPipe, *, frame_rows: int = FRAME_ROWS) -> None:
        self.source, self._frame_rows = source, frame_rows
        self.settings = f"source {frame_rows}"

    def open(self, *, shuffled: bool) -> None:
        """Fill the cache, unless it is full already.

        Args:
            shuffled: Ignored, since cached rows can always be shuffled.
        """
        if self._blocks is None:
            frames = frames_of(self.source, Pass(ranks=all_ranks("a cache")))
            self._blocks = store(map(as_frame, frames), frame_rows=self._frame_rows, spill=False)


def apart_from(graph: IterDataPipe, other: IterDataPipe) -> IterDataPipe:
    """Return the graph in a form that can be read while a pass over `other` is under way.

    A DataPipe serves one iterator at a time. So if the graphs share a stage, this one's stages are copied.
    The copies share their data and their functions with the originals.
    """
    own = list(stages(graph))
    if not set(map(id, own)) & set(map(id, stages(other))):
        return graph
    twins = {id(stage): copy.copy(stage) for stage in own}

    def rewired(value: Any) -> Any:
        if type(value) in (list, tuple, deque):
            return type(value)(map(rewired, value))
        if type(value) is dict:
            return {key: rewired(item) for key, item in value.items()}
        return twins.get(id(value), value)

    for twin in twins.values():
        vars(twin).update(rewired(vars(twin)))
    return twins[id(graph)]


def _names_files(data: Any) -> bool:
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(first, str | os.PathLike)
