"""Bytes to text: finds the encoding, and reads whole lines in bounded blocks."""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, zip_longest

from textprep.errors import TextprepError
from textprep.frames.options import MAX_ROW_CHARACTERS, too_long
from textprep.frames.sources import Source

logger = logging.getLogger(__name__)

BLOCK_SIZE = 1 << 20
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16, whose mark it starts with.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Western text in Windows-1252 has no UTF-8 sequences, no long runs of high bytes and no unassigned ones.
NOT_WESTERN = re.compile(
    rb"[\xc2-\xc5][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]"
)


class TextStream:
    """Text with its line ends untouched. `line` is the number of the next line to be read."""

    def __init__(self, stream: io.TextIOWrapper, name: str) -> None:
        self.line = 1
        self._stream = stream
        self._name = name
        self._ahead = stream.read(1).removeprefix("\ufeff")

    def read(self, size: int) -> str:
        """Up to `size` characters, wherever they end, without counting lines."""
        ahead, self._ahead = self._ahead, ""
        return ahead + self._stream.read(size - len(ahead))

    def read_line(self) -> str:
        return self._finish_line(self.read(1))

    def read_block(self) -> str:
        """About a megabyte of whole lines, or "" at the end."""
        return self._finish_line(self.read(BLOCK_SIZE))

    def _finish_line(self, text: str) -> str:
        if text.endswith("\r"):
            self._ahead = self._stream.read(1)
            if self._ahead == "\n":
                text += self.read(1)
        elif not text.endswith("\n"):
            rest = self._stream.readline(MAX_ROW_CHARACTERS)
            if len(rest) == MAX_ROW_CHARACTERS:
                raise too_long(f"{self._name}, line {self.line + count_line_ends(text)}")
            text += rest
        self.line += count_line_ends(text)
        return text


@dataclass(frozen=True)
class TextFile:
    source: Source
    encoding: str

    @property
    def name(self) -> str:
        return self.source.name

    @contextmanager
    def open(self, *, skip_lines: int = 0) -> Iterator[TextStream]:
        try:
            with self._decode("strict") as decoded:
                stream = TextStream(decoded, self.name)
                while stream.line <= skip_lines and stream.read_line():
                    pass
                yield stream
        except UnicodeError as error:
            line = self._first_undecodable_line() if isinstance(error, UnicodeDecodeError) else 1
            raise TextprepError(
                f"{self.name}, line {line} is not valid {self.encoding}. Save the file as UTF-8, or name its "
                "encoding with --encoding (such as windows-1252, windows-1251, shift_jis or gb18030)."
            ) from error

    def _decode(self, errors: str) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.source.open(), encoding=self.encoding, errors=errors, newline="")

    def _first_undecodable_line(self) -> int:
        # A decoding error knows its offset in a buffer only, so compare two lenient readings.
        with self._decode("ignore") as dropped, self._decode("replace") as marked:
            pairs = enumerate(zip_longest(dropped, marked), start=1)
            return next((line for line, (one, other) in pairs if one != other), 1)


def count_line_ends(text: str) -> int:
    lone_returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + lone_returns


def split_lines(text: str) -> list[str]:
    """Lines with their ends. `str.splitlines` would also cut at form feeds and Unicode separators."""
    return io.StringIO(text, newline="").readlines()


def detect_encoding(source: Source) -> str:
    with source.open() as stream:
        head = stream.read(4096)
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    even_zeros, odd_zeros = head[::2].count(0), head[1::2].count(0)
    if max(even_zeros, odd_zeros) > max(4 * min(even_zeros, odd_zeros), len(head) // 16, 1):
        return "utf-16-le" if odd_zeros > even_zeros else "utf-16-be"
    if head.count(0) > len(head) // 16 and re.search(rb"[\x01-\x08]", head):
        raise TextprepError(f"{source.name} is not text, Parquet, Arrow or a spreadsheet. Export it as CSV.")
    if _is_windows_1252(source):
        logger.warning(
            "%s is not UTF-8, so it is read as Windows-1252. If that is wrong, pass --encoding.", source.name
        )
        return "windows-1252"
    return "utf-8"


def _is_windows_1252(source: Source) -> bool:
    """Stops at the first sign of UTF-8: bad bytes after that are an error, not another encoding."""
    utf_8, has_bad_bytes = codecs.getincrementaldecoder("utf-8")(), False
    with source.open() as stream:
        for block in chain(iter(lambda: stream.read(BLOCK_SIZE), b""), [b"\n"]):
            try:
                if not utf_8.decode(block).isascii():
                    return False
            except UnicodeDecodeError as error:
                if NOT_WESTERN.search(error.object):
                    return False
                utf_8.reset()
                has_bad_bytes = True
    return has_bad_bytes
