"""Reads JSON Lines and JSON arrays. A first pass finds every key and its type."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import Any, Literal

import pyarrow as pa

from textprep.errors import TextprepError
from textprep.frames.formats.decoding import BLOCK_SIZE, TextFile, TextStream, count_line_ends, split_lines
from textprep.frames.formats.nested_rows import find_tables, one_row_for_each_text
from textprep.frames.options import MAX_COLUMNS, MAX_ROW_CHARACTERS, ReadOptions, too_long
from textprep.frames.origin import Unit, with_layout, with_origin

SPACE = re.compile(r"[ \t\r\n]*")
DECODER = json.JSONDecoder(strict=False)

# Values, and the line (in an array, the row) of each.
Chunk = tuple[list[Any], list[int]]
Style = Literal["array", "lines", "objects"]


@dataclass
class ValueTypes:
    """The kinds of value seen under one key, and the one Arrow type that holds them all."""

    kinds: set[type] = field(default_factory=set)
    largest_integer: int = 0
    items: "ValueTypes | None" = None

    def observe(self, values: list[Any]) -> None:
        kinds = set(map(type, values)) - {type(None)}
        self.kinds |= kinds
        if int in kinds:
            integers = (abs(value) for value in values if type(value) is int)
            self.largest_integer = max(self.largest_integer, *integers)
        if list in kinds:
            self.items = self.items or ValueTypes()
            self.items.observe(list(chain.from_iterable(value for value in values if type(value) is list)))

    def arrow_type(self) -> pa.DataType:
        if self.items is not None:
            # A lone value among lists is a list of one, so it counts as an item.
            largest = max(self.largest_integer, self.items.largest_integer)
            items = ValueTypes(self.items.kinds | (self.kinds - {list}), largest, self.items.items)
            return pa.list_(items.arrow_type())
        if self.kinds == {bool}:
            return pa.bool_()
        if self.kinds == {int} and self.largest_integer < 2**63:
            return pa.int64()
        if float in self.kinds and self.kinds <= {int, float} and self.largest_integer <= 2**53:
            return pa.float64()
        return pa.string()


def read_json(file: TextFile, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    try:
        yield from _frames(file, options.skip_lines or 0)
    except RecursionError:
        raise TextprepError(f"{file.name} nests too deeply. Write each row as one flat object.") from None


def _frames(file: TextFile, skip_lines: int) -> Iterator[pa.RecordBatch]:
    style = _style(file, skip_lines)
    unit: Unit = "row" if style == "array" else "line"

    def chunks() -> Iterator[Chunk]:
        with file.open(skip_lines=skip_lines) as stream:
            scanner = _Scanner(stream, file.name)
            for values, numbers in _lines(stream, file.name) if style == "lines" else scanner.chunks(style):
                if set(map(type, values)) != {dict}:
                    places = (f"{file.name}, {unit} {number}" for number in numbers)
                    values = list(map(_as_record, values, places))
                yield values, numbers

    seen: dict[str, ValueTypes] = {}
    for records, _ in chunks():
        keys = dict.fromkeys(chain.from_iterable(records))
        if len(keys | seen) > MAX_COLUMNS:
            raise TextprepError(f"{file.name} has over {MAX_COLUMNS} keys. Write one object for each row.")
        for key in keys:
            seen.setdefault(key, ValueTypes()).observe([record.get(key) for record in records])
    if not seen:
        raise TextprepError(f"{file.name} is empty.")
    types = {key: value_types.arrow_type() for key, value_types in seen.items()}
    for records, numbers in chunks():
        try:
            frame = pa.record_batch({key: _column(records, key, seen[key], types[key]) for key in types})
        except UnicodeEncodeError:
            texts = (json.dumps(record, ensure_ascii=False) for record in records)
            row = next(row for row, text in enumerate(texts) if re.search("[\ud800-\udfff]", text))
            raise TextprepError(
                f"{file.name}, {unit} {numbers[row]} holds half of a surrogate pair, which happens when a "
                "text is cut in the middle of an emoji. Remove that \\u escape."
            ) from None
        frame = with_origin(frame, file.name, numbers, unit)
        yield with_layout(frame, format="json" if style == "array" else "jsonl")


def _column(records: list[Any], key: str, value_types: ValueTypes, kind: pa.DataType) -> pa.Array:
    values = [record.get(key) for record in records]
    if value_types.items is not None or (kind == pa.string() and value_types.kinds != {str}):
        values = [_convert(value, kind) for value in values]
    return pa.array(values, kind)


def _convert(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if pa.types.is_list(kind):
        items = value if isinstance(value, list) else [] if value == "" else [value]
        return [_convert(item, kind.value_type) for item in items]
    if not pa.types.is_string(kind) or isinstance(value, str):
        return value
    # Python writes a missing text as NaN.
    return None if value != value else json.dumps(value, ensure_ascii=False)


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
        if stream.read(BLOCK_SIZE).lstrip().startswith("["):
            return "array"
    with file.open(skip_lines=skip_lines) as stream:
        _, block = next(stream.blocks(), (0, ""))
        first, _, rest = block.lstrip().replace("\r", "\n").partition("\n")
        with suppress(ValueError):
            DECODER.decode(first)
            return "lines" if rest.strip() or stream.read(1).strip() else "objects"
    return "objects"


def _lines(stream: TextStream, file: str) -> Iterator[Chunk]:
    for first_line, block in stream.blocks():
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
        if values:
            yield values, numbers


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
