"""Reads CSV, TSV and plain lines."""

import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from textprep.errors import TextprepError, for_shell
from textprep.frames.formats.decoding import BLOCK_SIZE, TextFile, TextStream, count_line_ends, split_lines
from textprep.frames.formats.dialect import (
    CSV_PARSER,
    NO_DELIMITER,
    Dialect,
    detect_dialect,
    read_first_lines,
)
from textprep.frames.formats.formula_guard import unguarded
from textprep.frames.formats.header import find_header, is_blank
from textprep.frames.formats.text_rows import data_rows, text_frame
from textprep.frames.options import LINE_OVERHEAD, MAX_ROW_CHARACTERS, ReadOptions, too_long
from textprep.frames.origin import with_layout, with_origin

logger = logging.getLogger(__name__)

# From a block, the number of its first line, and the stream that a last row may go on into.
BlockParser = Callable[[str, int, TextStream], pa.RecordBatch]


def read_delimited(file: TextFile, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    is_tsv = options.format == "tsv" or (options.format is None and file.source.suffix in (".tsv", ".tab"))
    dialect = detect_dialect(file, options, usual_delimiter="\t" if is_tsv else ",")
    sample = dialect.sample(read_first_lines(file, dialect.skip_lines))
    if not sample:
        raise TextprepError(f"{file.name} is empty.")
    header, skip_lines = find_header(sample, f"{file.name}, line", options), dialect.skip_lines
    if header.line:
        # The sample was parsed leniently, and an open quote in the header would swallow rows unseen.
        with file.open(skip_lines=header.line - 1) as stream:
            next(_parse_rows(stream.read_line(), header.line, stream, dialect, file.name))
            skip_lines = stream.line - 1
    parse = partial(_parse_block, dialect=dialect, names=header.names, file=file.name)
    frames = _read_blocks(file, header.names, parse, skip_lines=skip_lines)
    for frame in data_rows(frames, header, options):
        yield with_layout(
            unguarded(frame),
            format="tsv" if dialect.delimiter == "\t" else "csv",
            delimiter=None if dialect.delimiter == NO_DELIMITER else dialect.delimiter,
            quoted=dialect.quoted,
            header=bool(header.line),
        )


def read_lines(file: TextFile, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    def parse(block: str, first_line: int, _: TextStream) -> pa.RecordBatch:
        lines = block.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
        frame = pa.record_batch({"text": pa.array(lines, pa.string())})
        return with_origin(frame, file.name, np.arange(len(lines)) + first_line)

    return _read_blocks(file, ["text"], parse, skip_lines=(options.skip_lines or 0) + bool(options.header))


def _read_blocks(
    file: TextFile, names: list[str], parse: BlockParser, *, skip_lines: int
) -> Iterator[pa.RecordBatch]:
    """Parse each block of lines. In a single column an empty line is a row, unless no text follows it."""
    yield text_frame([], names, file.name, [])
    with file.open(skip_lines=skip_lines) as stream:
        first_empty = stream.line  # Where the empty lines begin that are not yet known to be rows.
        for first_line, block in stream.blocks():
            if len(names) > 1:
                if not block.isspace():
                    yield parse(block, first_line, stream)
            elif text := block.rstrip("\r\n"):
                for start in range(first_empty, first_line, BLOCK_SIZE):
                    lines = np.arange(start, min(start + BLOCK_SIZE, first_line))
                    yield with_origin(pa.record_batch([pa.repeat("", len(lines))], names), file.name, lines)
                end_line, frame = stream.line, parse(block, first_line, stream)
                ends_in_cell = stream.line > end_line
                empty_lines = 0 if ends_in_cell else max(count_line_ends(block[len(text) :]) - 1, 0)
                yield frame.slice(0, len(frame) - empty_lines)
                first_empty = stream.line - empty_lines
    if len(names) == 1 and stream.line > first_empty:
        logger.info("%s: skipped %d empty line(s) at the end.", file.name, stream.line - first_empty)


def _parse_block(
    block: str, first_line: int, stream: TextStream, *, dialect: Dialect, names: list[str], file: str
) -> pa.RecordBatch:
    width = len(names)
    if (frame := _parse_regular_block(block, dialect, names)) is not None:
        return with_origin(
            frame, file, _row_offsets(block, len(frame), stream.line - first_line) + first_line
        )
    rows, lines = [], []
    for line, row in _parse_rows(block, first_line, stream, dialect, file):
        if len(row) < width or (len(row) > width and not is_blank(row[width:])):
            if not is_blank(row):
                raise _wrong_width(f"{file}, line {line}", len(row), width, dialect, block)
            if width > 1:
                continue
        rows.append(row or [""])
        lines.append(line)
    return text_frame(rows, names, file, lines)


def _row_offsets(block: str, rows: int, line_ends: int) -> np.ndarray:
    """Return which of a block's lines are its rows: all of them, or else those that are not empty."""
    if rows == line_ends + (not block.endswith(("\r", "\n"))):
        return np.arange(rows)
    data = block.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n") + b"\n"
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    return np.flatnonzero(np.diff(ends, prepend=-1) > 1)


def _parse_regular_block(block: str, dialect: Dialect, names: list[str]) -> pa.RecordBatch | None:
    """Parse a block with Arrow, or return None if the block needs the slower parser.

    Arrow's parser is fast but lenient, so it gets only blocks where each line is a valid row.
    """
    # Arrow needs a one-byte separator. For one column any will do: a row that holds it fails to parse.
    delimiter = "\x1f" if dialect.delimiter == NO_DELIMITER else dialect.delimiter
    if dialect.padded or not delimiter.isascii() or block.startswith("\ufeff") or "\0" in block:
        return None
    data = block.encode()
    if dialect.quoted and (quote := dialect.quote) in block:
        separator = re.escape(delimiter)
        cell = f"(?:{quote}(?:[^{quote}\r\n]|{quote * 2})*{quote}|[^{quote}\r\n{separator}]*)"
        if not pc.match_substring_regex(pa.array([data]), f"^{cell}(?:[\r\n{separator}]{cell})*$")[0].as_py():
            return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=dialect.quote if dialect.quoted else False,
                ignore_empty_lines=len(names) > 1,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return table.combine_chunks().to_batches()[0]


def _parse_rows(
    block: str, first_line: int, stream: TextStream, dialect: Dialect, file: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that starts in a block, after its line number. The last may go on into the stream."""
    lines, row_start = split_lines(block), first_line

    def rest_of_row() -> Iterator[str]:
        size = 0
        while line := stream.read_line():
            size += len(line) + LINE_OVERHEAD
            if size > MAX_ROW_CHARACTERS:
                advice = "If a quote there is plain text, pass --no-quoted."
                raise too_long(f"{file}, line {row_start}", advice)
            yield line

    reader = dialect.reader(chain(lines, rest_of_row()), strict=True)
    try:
        for row in reader:
            yield row_start, row
            if reader.line_num >= len(lines):
                return
            row_start = first_line + reader.line_num
    except CSV_PARSER.Error as error:
        raise TextprepError(
            f"{file}, line {row_start}: a cell starts with a quote but does not end with one. Add the "
            "closing quote and double any quotes inside the cell, or pass --no-quoted if quotes in this "
            "file are plain text."
        ) from error


def _wrong_width(place: str, found: int, width: int, dialect: Dialect, block: str) -> TextprepError:
    split = "" if dialect.delimiter == NO_DELIMITER else f" when split at {dialect.delimiter!r}"
    problem = f"{place} has {found} cell(s){split}, but the table has {width} column(s)."
    if advice := _quote_advice(block, dialect):
        return TextprepError(f"{problem} {advice}")
    quoting = "--no-quoted" if dialect.quoted else "--quoted"
    delimiter = "tab" if dialect.delimiter == "\t" else for_shell(dialect.delimiter)
    flags = "" if dialect.delimiter == NO_DELIMITER else f" --delimiter {delimiter}"
    return TextprepError(
        f"{problem} A cell that holds the separator or a line break needs quotes around it. If the file is "
        f"correct, pass --delimiter, {quoting}, --skip-lines (for a title), or --format lines (for one text "
        f"a line). If each line is an unquoted text followed by its label, pass --format label-last{flags} "
        "(or label-first), and --header if the file has one."
    )


def _quote_advice(block: str, dialect: Dialect) -> str:
    mark = re.escape(dialect.delimiter)
    cell = re.compile(
        rf"(?:^|{mark})'(?:[^'\n{mark}]|'')*+{mark}(?:[^'\n]|'')*+'(?:{mark}|\r?$)", re.MULTILINE
    )
    is_single = dialect.quote != "'" and cell.search(block[: 1 << 16])
    return "The file's cells seem to be in single quotes. Pass --format single-quoted." if is_single else ""
