"""Any supported file as a stream of record batches."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from textprep.base.conversion import is_string
from textprep.errors import TextprepError, listed
from textprep.frames.columns.class_names import class_names_in
from textprep.frames.columns.names import fold
from textprep.frames.contents import STANDARD_STREAM, Source
from textprep.frames.folders import FORMAT_OF_SUFFIX, is_archive
from textprep.frames.formats.columnar import read_columnar
from textprep.frames.formats.decoding import TextFile, detect_encoding, report_encoding
from textprep.frames.formats.delimited import read_delimited, read_lines
from textprep.frames.formats.dialect import looks_like_table
from textprep.frames.formats.documents import read_documents
from textprep.frames.formats.labelled_lines import is_fasttext, read_labelled_lines
from textprep.frames.formats.records import read_json
from textprep.frames.formats.spreadsheet import read_spreadsheet
from textprep.frames.locations import AnyPath
from textprep.frames.opener import SourceOpener
from textprep.frames.options import (
    FRAME_BYTES,
    FRAME_ROWS,
    LABELLED_LINES,
    MAX_CELL_BYTES,
    Format,
    ReadOptions,
    too_long,
)
from textprep.frames.origin import place, with_layout, without_origin
from textprep.frames.partitions import Partitioned
from textprep.frames.sources import Paths, expand_paths

# The columns of the first file that a later file cannot fill, each with the reason.
Gaps = dict[str, str]

FORMAT_OF_SIGNATURE = {
    rb"PAR1[\x00-\x1f]": "parquet",
    rb"ARROW1\x00|\xff\xff\xff\xff": "arrow",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "xlsx",
}
ARCHIVE = re.compile(rb"7z\xbc\xaf|Rar!\x1a\x07")
TAR = re.compile(rb".{257}ustar(\x00|  \x00)", re.DOTALL)
ARFF_START = re.compile(r"(?:\s*%.*\n)*+\s*@relation\s.*\n(?:\s*%.*\n)*+\s*@attribute\s", re.IGNORECASE)
JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*([{"]|\]\s*$))')


def read_frames(
    path: Paths,
    *,
    format: Format | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    quoted: bool | None = None,
    skip_lines: int | None = None,
    sheet: str | int | None = None,
    frame_rows: int = 16384,
    origin: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Iterator[pa.RecordBatch]:
    """Read files as a stream of frames, which are Arrow record batches.

    Options that are left as `None` are detected from the file.

    Args:
        path: A file, a glob, a folder, a zip or tar archive, or a path inside one such as
            `"data.zip/train.csv"`. Each may be local or at a URL. It may also be `"-"` for standard input, or
            a list of these.
        format: The file's format: `"csv"`, `"tsv"`, `"jsonl"`, `"json"`, `"parquet"`, `"arrow"`, `"xlsx"`,
            `"lines"` (one text on each line), `"single-quoted"` (CSV with single quotes), `"fasttext"`, or
            `"label-first"` or `"label-last"` (a text and its label on each line).
        delimiter: The character between cells, or `"tab"`.
        encoding: The text encoding, such as `"utf-8"` or `"windows-1252"`.
        header: Whether the first row holds the column names.
        quoted: Whether quotes enclose cells, as in CSV, rather than being part of the text.
        skip_lines: How many lines to skip at the top of the file, such as a title.
        sheet: The sheet of a workbook to read, by name or by a number from 1.
        frame_rows: The most rows in a frame. A frame has fewer rows where they would exceed 16 MiB.
        origin: Whether to add the columns `__file__` and `__line__`, which say where each row came from.
        storage_options: The options for fsspec's driver of the URLs, such as credentials or an endpoint.

    Returns:
        An iterator of frames that all have the same schema. There is at least one: a table with no rows gives
        an empty frame.
    """
    if frame_rows < 1:
        raise TextprepError(f"frame_rows must be 1 or more, not {frame_rows}.")
    options = read_options(
        format=format,
        delimiter=delimiter,
        encoding=encoding,
        header=header,
        quoted=quoted,
        skip_lines=skip_lines,
        sheet=sheet,
        storage_options=storage_options,
    )
    frames = read_files(path, options, frame_rows=frame_rows)
    return frames if origin else (without_origin(frame) for frame in frames)


def read_options(*, format: str | None, delimiter: str | None, **others: Any) -> ReadOptions:
    """Accept the other spellings of a format or a delimiter."""
    format = format and FORMAT_OF_SUFFIX.get(f".{format.lower()}", format.lower())
    delimiter = "\t" if delimiter and delimiter.lower() in ("tab", "\\t") else delimiter
    return ReadOptions(format=format, delimiter=delimiter, **others)


def read_files(
    path: Paths, options: ReadOptions, *, frame_rows: int = FRAME_ROWS, gaps: Gaps | None = None
) -> Iterator[pa.RecordBatch]:
    """Stream files with their origin. With `gaps`, a later file need not have the first one's columns."""
    paths = expand_paths(
        path, storage_options=options.storage_options, finds_every_row=options.finds_every_row
    )
    return _rebatch(_read_pieces(paths, options, gaps), frame_rows)


def _read_pieces(paths: list[AnyPath], options: ReadOptions, gaps: Gaps | None) -> Iterator[pa.RecordBatch]:
    schema = None
    with SourceOpener() as opener:
        for path in paths:
            name = "standard input" if path == STANDARD_STREAM else str(path)
            try:
                for frame in _read_path(path, options, opener):
                    _check_cell_sizes(frame)
                    schema = frame.schema if schema is None else schema
                    yield conform(frame, schema, file=name, first_file=str(paths[0]), gaps=gaps)
            except EOFError as error:  # It was cut after its compression was checked.
                raise TextprepError(f"{path} is damaged or cut short ({error}).") from error
            except OSError as error:
                raise TextprepError(f"Cannot read {path}: {error.strerror or error}.") from error


def _read_path(path: AnyPath, options: ReadOptions, opener: SourceOpener) -> Iterator[pa.RecordBatch]:
    if isinstance(path, Partitioned):
        yield from map(path.with_columns, _read_path(path.file, options, opener))
    elif path != STANDARD_STREAM and path.is_dir():
        yield from read_documents(path, options, opener)
    elif is_archive(path):
        raise TextprepError(f"{path} is an archive in an archive or in a pipe. Save it as a file first.")
    else:
        with opener.open(path) as source:
            yield from _read_source(source, options)


def _read_source(source: Source, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    format = options.format or _binary_format(source)
    if format in ("parquet", "arrow", "xlsx"):
        frames = read_spreadsheet(source, options) if format == "xlsx" else read_columnar(source, format)
        return (with_layout(frame, format=format) for frame in frames)
    file = TextFile(source, options.encoding or detect_encoding(source, options))
    if not options.encoding:
        report_encoding(file.name, file)
    format = format or _text_format(file, options)
    read = {"json": read_json, "jsonl": read_json, "lines": read_lines}.get(format, read_delimited)
    read = read_labelled_lines if format in LABELLED_LINES else read
    return (with_layout(frame, format=format, encoding=file.encoding) for frame in read(file, options))


def _binary_format(source: Source) -> str | None:
    with source.open() as stream:
        head = stream.read(512)
    if not head:
        raise TextprepError(f"{source.name} is empty.")
    if ARCHIVE.match(head):
        raise TextprepError(f"{source.name} is an archive that textprep does not read. Unpack it first.")
    if TAR.match(head):
        raise TextprepError(f"{source.name} is a tar archive. Save it under a name that ends in .tar.")
    for signature, format in FORMAT_OF_SIGNATURE.items():
        if re.match(signature, head):
            return format
    named = FORMAT_OF_SUFFIX.get(source.suffix)
    return named if named in FORMAT_OF_SIGNATURE.values() else None


def _text_format(file: TextFile, options: ReadOptions) -> str:
    named = FORMAT_OF_SUFFIX.get(file.source.suffix)
    if named in ("json", "jsonl"):
        return named
    if options.delimiter is not None:
        return "csv"
    with file.open(skip_lines=options.skip_lines or 0) as stream:
        start = stream.read(1 << 16)
    if ARFF_START.match(start):
        raise TextprepError(
            f"{file.name} is in Weka's ARFF format, which textprep does not read. Convert it to CSV, with a "
            "header row and with double quotes around its texts."
        )
    if JSON_START.match(start):
        return "json"
    if is_fasttext(start):
        return "fasttext"
    return "csv" if named in ("csv", "tsv") or looks_like_table(file, options) else "lines"


def _check_cell_sizes(frame: pa.RecordBatch) -> None:
    if frame.get_total_buffer_size() <= MAX_CELL_BYTES:
        return
    for name, column in zip(frame.schema.names, frame.columns, strict=True):
        if is_string(column.type) and column.nbytes > MAX_CELL_BYTES:
            row = pc.index(pc.greater(pc.binary_length(column), MAX_CELL_BYTES), True).as_py()
            if row >= 0:
                raise too_long(f"{place(frame, row)}: the cell in column {name!r:.60}")


def conform(
    frame: pa.RecordBatch, schema: pa.Schema, *, file: str, first_file: str, gaps: Gaps | None = None
) -> pa.RecordBatch:
    """Give a later file the first one's columns, whatever their order and letter case.

    With `gaps`, its further columns are dropped, and those that it cannot fill are null and noted there.
    """
    if frame.schema.equals(schema) and frame.schema.metadata == schema.metadata:
        return pa.record_batch(frame.columns, schema=schema)
    other_columns = (
        f"{file} has the columns {listed(frame.schema.names[:-2])}, but {first_file} has "
        f"{listed(schema.names[:-2])}. Files that are read together need the same columns"
    )
    if gaps is None and sorted(map(fold, frame.schema.names)) != sorted(map(fold, schema.names)):
        raise TextprepError(f"{other_columns}.")
    own_names = {fold(name): name for name in frame.schema.names}
    columns = []
    for field in schema:
        name = field.name if field.name in frame.schema.names else own_names.get(fold(field.name))
        column = None if name is None else _convert(frame[name], field.type)
        if name is None:
            problem = f"{other_columns} for their texts and labels, and for any group or time."
        elif column is None:
            problem = (
                f"Column {field.name!r:.60} holds {frame[name].type} in {file}, but {field.type} in "
                f"{first_file}. Save the column with the same type in both files, or put first the file "
                "whose type can hold the values of both."
            )
        else:
            columns.append(
                _renumbered(
                    column, class_names_in(frame.schema, name), class_names_in(schema, field.name), file
                )
            )
            continue
        if gaps is None:
            raise TextprepError(problem)
        gaps[field.name] = problem
        columns.append(pa.nulls(len(frame), field.type))
    return pa.record_batch(columns, schema=schema)


def _renumbered(column: pa.Array, own: tuple[str, ...], first: tuple[str, ...], file: str) -> pa.Array:
    """Give each class the number that the first file gives it, where both files name their classes."""
    if not own or not first or own == first:
        return column
    if not (set(own) <= set(first) and pa.types.is_integer(column.type)):
        raise TextprepError(
            f"{file} numbers its classes as {listed(own)}, but the first file numbers them as "
            f"{listed(first)}. Convert both files so that they hold class names instead of numbers."
        )
    numbers = pa.array([first.index(name) for name in own], column.type)
    is_class = pc.is_in(column, pa.array(range(len(own)), column.type))  # -1 hides a label.
    return pc.if_else(is_class, numbers.take(pc.if_else(is_class, column, 0)), column)


def _convert(column: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Cast a column to another type, or return None if that fails or changes a value.

    The label "01", for example, would change as a number.
    """
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    try:
        converted = column.cast(kind)
        return converted if converted.cast(column.type).equals(column) else None
    except pa.ArrowException:
        return None


def _rebatch(pieces: Iterator[pa.RecordBatch], frame_rows: int) -> Iterator[pa.RecordBatch]:
    """Cut and join pieces into frames of `frame_rows` rows, or fewer where they would pass FRAME_BYTES."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    has_rows = False
    for piece in pieces:
        while len(piece):
            has_rows = True
            part = piece.slice(0, frame_rows - rows)
            while (part_size := part.nbytes) > FRAME_BYTES and len(part) > 1:
                part = part.slice(0, len(part) // 2)
            if held and size + part_size > FRAME_BYTES:
                yield pa.concat_batches(held)
                held, rows, size = [], 0, 0
            held.append(part)
            rows, size, piece = rows + len(part), size + part_size, piece.slice(len(part))
            if rows == frame_rows:
                yield pa.concat_batches(held)
                held, rows, size = [], 0, 0
    if held or not has_rows:
        yield pa.concat_batches(held or [piece])
