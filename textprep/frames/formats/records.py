"""Reads JSON Lines and JSON arrays. No row is given before every key and its type are known."""

import json
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, starmap
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError
from textprep.frames.copies import LastFrames
from textprep.frames.formats.decoding import BLOCK_SIZE, TextFile, TextStream, count_line_ends, split_lines
from textprep.frames.formats.json_types import ValueTypes
from textprep.frames.formats.nested_rows import find_tables, one_row_for_each_text
from textprep.frames.formats.regular_json import parse_regular_block
from textprep.frames.options import MAX_COLUMNS, MAX_ROW_CHARACTERS, ReadOptions, too_long
from textprep.frames.origin import LINE_COLUMN, Unit, with_layout, with_origin

SPACE = re.compile(r"[ \t\r\n]*")
SURROGATE = re.compile("[\ud800-\udfff]")
DECODER = json.JSONDecoder(strict=False)

# The lines that show Arrow a file's first types, so that even a small file is parsed quickly.
PROBE_CHARACTERS = 1 << 12

Numbers = Sequence[int] | np.ndarray
# Values, or a frame that Arrow has made of them, and the line (in an array, the row) of each.
Chunk = tuple[Any, Numbers]
Style = Literal["array", "lines", "objects"]


def read_json(file: TextFile, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    try:
        yield from _frames(file, options.skip_lines or 0)
    except RecursionError:
        raise TextprepError(f"{file.name} nests too deeply. Write each row as one flat object.") from None


def _frames(file: TextFile, skip_lines: int) -> Iterator[pa.RecordBatch]:
    """Parse a file once, and keep its frames. Only those before the last change of type are parsed again."""
    style = _style(file, skip_lines)
    table = _Table(file.name, "row" if style == "array" else "line")

    def chunks() -> Generator[Chunk, None, None]:
        with file.open(skip_lines=skip_lines) as stream:
            parsed = _lines(stream, table) if style == "lines" else _Scanner(stream, file.name).chunks(style)
            yield from starmap(table.as_records, parsed)

    with closing(LastFrames(file.name)) as kept, closing(chunks()) as again:
        count = 0
        for chunk in chunks():
            count += 1
            table.observe(*chunk)
            try:
                kept.add(table.frame(*chunk))
            except TextprepError:  # It comes again below, unless a line further on is not even JSON.
                kept.clear()
        if not table.types:
            raise TextprepError(f"{file.name} is empty.")
        earlier = starmap(table.frame, islice(again, count - len(kept)))
        for frame in chain(earlier, kept):
            named = with_origin(frame, file.name, frame.columns[-1], table.unit)
            yield with_layout(named, format="json" if style == "array" else "jsonl")


@dataclass
class _Table:
    """The keys and the types that a file's rows have shown so far."""

    file: str
    unit: Unit
    types: dict[str, ValueTypes] = field(default_factory=dict)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({key: types.arrow_type() for key, types in self.types.items()})

    def as_records(self, values: Any, numbers: Numbers) -> Chunk:
        if isinstance(values, pa.RecordBatch) or set(map(type, values)) == {dict}:
            return values, numbers
        places = (f"{self.file}, {self.unit} {number}" for number in numbers)
        return list(map(_as_record, values, places)), numbers

    def observe(self, records: Any, numbers: Numbers) -> None:
        """Widen the types, so that they hold these rows too."""
        if isinstance(records, pa.RecordBatch):
            for types, column in zip(self.types.values(), records.columns, strict=True):
                types.observe_column(column)
            return
        keys = dict.fromkeys(chain.from_iterable(records))
        if len(keys | self.types) > MAX_COLUMNS:
            raise TextprepError(f"{self.file} has over {MAX_COLUMNS} keys. Write one object for each row.")
        if any(map(SURROGATE.search, keys)):
            raise self._half_pair(records, numbers)
        for key in keys:
            self.types.setdefault(key, ValueTypes()).observe([record.get(key) for record in records])

    def frame(self, records: Any, numbers: Numbers) -> pa.RecordBatch:
        """Give rows that have been observed the present types. The last column holds their numbers."""
        try:
            if isinstance(records, pa.RecordBatch):
                columns = records.columns
            else:
                columns = [
                    types.column([row.get(key) for row in records]) for key, types in self.types.items()
                ]
            return pa.record_batch([*columns, pa.array(numbers, pa.int64())], [*self.types, LINE_COLUMN])
        except UnicodeEncodeError:
            raise self._half_pair(records, numbers) from None

    def _half_pair(self, records: list[Any], numbers: Numbers) -> TextprepError:
        texts = (json.dumps(record, ensure_ascii=False) for record in records)
        row = next(row for row, text in enumerate(texts) if SURROGATE.search(text))
        return TextprepError(
            f"{self.file}, {self.unit} {numbers[row]} holds half of a surrogate pair, which happens when a "
            "text is cut in the middle of an emoji. Remove that \\u escape."
        )


def _as_record(value: Any, place: str) -> dict[str, Any]:
    """Return a JSON value as a record. A bare string or a null stands for {"text": ...}."""
    if isinstance(value, dict):
        return value
    if value is None or isinstance(value, str):
        return {"text": value}
    raise TextprepError(f'{place} is not a JSON object. Write each row as in {{"text": ..., "label": ...}}.')


def _style(file: TextFile, skip_lines: int) -> Style:
    """Detect whether a file is an array, JSON Lines, or else one object or several indented ones."""
    with file.open(skip_lines=skip_lines) as stream:
        if (stream.read(PROBE_CHARACTERS).lstrip() or stream.read(BLOCK_SIZE).lstrip()).startswith("["):
            return "array"
    with file.open(skip_lines=skip_lines) as stream:
        _, block = next(stream.blocks(), (0, ""))
        first, _, rest = block.lstrip().replace("\r", "\n").partition("\n")
        with suppress(ValueError):
            DECODER.decode(first)
            return "lines" if rest.strip() or stream.read(1).strip() else "objects"
    return "objects"


def _lines(stream: TextStream, table: _Table) -> Iterator[Chunk]:
    for first_line, block in stream.blocks():
        if not table.types:
            with suppress(TextprepError):  # The whole block is parsed below, and shows the fault again.
                start = block[: block.find("\n", PROBE_CHARACTERS) + 1 or None]
                table.observe(*table.as_records(*_parse_lines(start, first_line, table.file)))
        frame = parse_regular_block(block, stream.line - first_line, table.schema) if table.types else None
        if frame is not None:
            yield frame, np.arange(len(frame)) + first_line
        elif (chunk := _parse_lines(block, first_line, table.file))[0]:
            yield chunk


def _parse_lines(block: str, first_line: int, file: str) -> Chunk:
    values, numbers = [], []
    for number, line in enumerate(split_lines(block.rstrip()), first_line):
        if line := line.strip().lstrip("\ufeff"):
            try:
                value, end = DECODER.raw_decode(line)
                if end < len(line):
                    raise json.JSONDecodeError("Extra data", line, end)
            except ValueError as error:
                raise _invalid(file, number, error) from None
            values.append(value)
            numbers.append(number)
    return values, numbers


class _Scanner:
    """A decoder of one JSON value at a time from a window of the text, so an array need not fit in memory."""

    def __init__(self, stream: TextStream, file: str) -> None:
        self.stream, self.file = stream, file
        self.text, self.position, self.windows = "", 0, 0
        self.counted, self.counted_line = 0, stream.line

    def chunks(self, style: Style) -> Iterator[Chunk]:
        """Yield the rows and their numbers in chunks. The rows that end in one window go together."""
        rows = enumerate(self._elements(), 1) if style == "array" else self._objects()
        for _, group in groupby(rows, lambda _: self.windows):
            numbers, values = zip(*group, strict=True)
            yield list(values), list(numbers)

    def _elements(self) -> Iterator[Any]:
        self._expect("[")
        mark = self._expect("]") if self._peek() == "]" else ","
        while mark == ",":
            yield self._value()
            mark = self._expect(",]")
        if self._peek():
            raise _invalid(self.file, self._line(), "More data follows the array; each row must be an object")

    def _objects(self) -> Iterator[tuple[int, Any]]:
        is_first = True
        while self._peek():
            line, value = self._line(), self._value()
            is_alone, is_first = is_first and not self._peek(), False
            for row in self._unwrap(value) if is_alone and isinstance(value, dict) else [value]:
                yield line, row

    def _unwrap(self, document: dict[str, Any]) -> list[Any]:
        """Find the rows, at any depth, of a file that is a single object. It may be one row itself."""
        if isinstance(document.get("data"), dict) and "annotations" in document:  # One Label Studio task.
            return [document]
        if "text" not in document and len(tables := find_tables(document)) == 1:
            return one_row_for_each_text(tables[0], self.file)
        if document and all(isinstance(value, list | dict) for value in document.values()):
            raise TextprepError(
                f"{self.file} is one JSON object, not a list of rows, and that object does not hold exactly "
                "one list of rows. Convert the file to an array of objects or to JSON Lines (in pandas, "
                'orient="records"), with one file for each table.'
            )
        return [document]

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, self.position = DECODER.raw_decode(self.text, self.position)
                return value
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                if not (cut_short and self._extend()):
                    line = self._line() + count_line_ends(error.doc[self.position : error.pos])
                    raise _invalid(self.file, line, error) from None
            except ValueError as error:
                raise _invalid(self.file, self._line(), error) from None

    def _expect(self, characters: str) -> str:
        found = self._peek()
        if not found or found not in characters:
            expected = " or ".join(map(repr, characters))
            raise _invalid(self.file, self._line(), f"Expecting {expected}")
        self.position += 1
        return found

    def _peek(self) -> str:
        while True:
            self.position = SPACE.match(self.text, self.position).end()  # type: ignore[union-attr]
            if self.position < len(self.text) or not self._extend():
                return self.text[self.position : self.position + 1]

    def _extend(self) -> bool:
        pending = len(self.text) - self.position
        if pending > MAX_ROW_CHARACTERS:
            raise too_long(f"The value at {self.file}, line {self._line()}")
        more = self.stream.read(max(BLOCK_SIZE, pending))
        if more.endswith("\r"):  # Keeps a CRLF in one window, to count as one line end.
            more += self.stream.read(1)
        if more:
            self._line()
            self.windows += 1
            self.text, self.position, self.counted = self.text[self.position :] + more, 0, 0
        return bool(more)

    def _line(self) -> int:
        self.counted_line += count_line_ends(self.text[self.counted : self.position])
        self.counted = self.position
        return self.counted_line


def _invalid(file: str, line: int, error: ValueError | str) -> TextprepError:
    reason = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else error
    return TextprepError(
        f"{file}, line {line} is not valid JSON ({reason}). Correct it, or pass --format if it is not JSON."
    )
