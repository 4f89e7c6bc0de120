"""Where a graph's frames come from."""

import copy
import os
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Unpack

import pyarrow as pa
from torch.utils.data import IterDataPipe, functional_datapipe
from torch.utils.data.datapipes.iter import Filter, Mapper

from textprep.base.conversion import as_table, is_table
from textprep.errors import TextprepError
from textprep.frames.blocks import (
    FRAME_ROWS,
    Blocks,
    MemoryBlocks,
    ParquetBlocks,
    block_rows_for,
    store,
)
from textprep.frames.options import ReadKeywords
from textprep.frames.reading import read_frames
from textprep.frames.sources import expand_paths
from textprep.pipes.checks import refuse_repeats_in_workers, stages


class FrameSource(IterDataPipe):
    """The start of a graph, which yields frames (Arrow record batches) from files or a table.

    On its own it keeps the input's order. Before `batch_frames(shuffle=True)`, it mixes the whole input. The
    options from `format` on apply only to files, and are detected if they are left out.

    Args:
        data: A file, glob, folder or list of these, as `read_frames` takes; an Arrow, Polars or pandas table;
            a dict of columns; or an iterable of record batches.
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
    """

    def __init__(
        self, data: Any, *, frame_rows: int = FRAME_ROWS, **read_options: Unpack[ReadKeywords]
    ) -> None:
        self._frame_rows, self._read_options = frame_rows, read_options
        self._paths: list[Path] = []
        self._blocks: Blocks | None = None
        self._next_pass: tuple[Sequence[int] | None, int] = None, 0
        if isinstance(data, Blocks):
            self._blocks = data
        elif _names_files(data):
            self._paths = expand_paths(data)
            if not all(path.is_file() for path in self._paths):  # A pipe can be read only once.
                self.open(shuffled=True)
        elif is_table(data):
            self._blocks = MemoryBlocks(as_table(data), block_rows_for(frame_rows))
        else:
            self._blocks = store(data, frame_rows=frame_rows)

    def open(self, *, shuffled: bool) -> None:
        """Do the work that all passes share, before any worker is started.

        Args:
            shuffled: Whether the passes will be shuffled, which needs access to the rows in any order.
        """
        if shuffled and self._blocks is None:
            self._blocks = self._parquet_in_place() or store(self._read(), frame_rows=self._frame_rows)

    def plan_pass(self, seed: Sequence[int] | None, start: int) -> None:
        """Set the order and the start of the next pass, as `batch_frames` does before each pass.

        Args:
            seed: The numbers that decide the order, or `None` for the input's order.
            start: The index of the first frame to yield.
        """
        self._next_pass = seed, start

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        (seed, start), self._next_pass = self._next_pass, (None, 0)
        refuse_repeats_in_workers()
        self.open(shuffled=seed is not None)
        if self._blocks is None:
            yield from islice(self._read(), start, None)
        else:
            yield from self._blocks.frames(seed=seed, start=start)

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

    Put it after a slow `.map`.

    Args:
        source: The stage before this one. Leave it out when you call this stage as a method.
        frame_rows: The most rows in a frame that this stage yields.
    """

    def __init__(self, source: IterDataPipe, *, frame_rows: int = FRAME_ROWS) -> None:
        self.source, self._frame_rows = source, frame_rows
        self._blocks, self._next_pass = None, (None, 0)

    def open(self, *, shuffled: bool) -> None:
        """Fill the cache, unless it is full already.

        Args:
            shuffled: Ignored, since cached rows can always be shuffled.
        """
        if self._blocks is None:
            self._blocks = store(self.source, frame_rows=self._frame_rows, spill=False)


def independent_copy(stage: Any) -> IterDataPipe:
    """Copy the stages, so they can be read without ending a pass under way or using up their source."""
    if isinstance(stage, FrameSource):
        return copy.copy(stage)
    if type(stage) not in (Mapper, Filter):
        raise TypeError(
            f"The graph has no length, since its {type(stage).__name__} may not give the same frames twice. "
            "Put .cache_frames() before batch_frames, or use only FrameSource, map and filter there."
        )
    twin = copy.copy(stage)
    twin.datapipe = independent_copy(stage.datapipe)
    return twin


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
