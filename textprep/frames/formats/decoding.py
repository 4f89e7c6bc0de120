"""Bytes to text: finds the encoding, and reads whole lines in bounded blocks."""

import io
import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import zip_longest

import charset_normalizer

from textprep.errors import TextprepError
from textprep.frames.options import MAX_ROW_CHARACTERS, too_long
from textprep.frames.sources import Source

logger = logging.getLogger(__name__)

BLOCK_SIZE = 1 << 20
SAMPLE_BYTES = 512
# In order of preference, each with the most chaos (charset-normalizer's score) that its text may have.
# UTF-16 comes before UTF-8 because its ASCII is valid UTF-8 too. French and Finnish score up to 1.6.
ENCODINGS = {
    **dict.fromkeys(["utf_32", "utf_16"], math.inf),
    **dict.fromkeys(["utf_16_le", "utf_16_be"], 0.5),
    "utf_8": math.inf,
    "cp1252": 1.7,
}


class TextStream:
    """Text with its line ends untouched. `line` is the number of the next line to be read."""

    def __init__(self, stream: io.TextIOWrapper, name: str) -> None:
        self.line = 1
        self._stream = stream
        self._name = name
        if stream.read(1) != "\ufeff":
            stream.seek(0)

    def read(self, size: int) -> str:
        """Up to `size` characters, wherever they end, without counting lines."""
        return self._stream.read(size)

    def read_line(self) -> str:
        return self._finish_line("")

    def blocks(self) -> Iterator[tuple[int, str]]:
        """About a megabyte of whole lines at a time, with the number of the first."""
        while text := self.read(BLOCK_SIZE):
            yield self.line, self._finish_line(text)

    def _finish_line(self, text: str) -> str:
        if not text.endswith("\n"):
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
            raise TextprepError(
                f"{self.name}, line {self._first_undecodable_line()} is not valid {self.encoding}. "
                "Save the file as UTF-8, or name its encoding with --encoding "
                "(such as windows-1252, windows-1251, shift_jis or gb18030)."
            ) from error

    def _decode(self, errors: str) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.source.open(), encoding=self.encoding, errors=errors, newline="")

    def _first_undecodable_line(self) -> int:
        # A decoding error knows its offset in a buffer only, so compare two lenient readings.
        # Even those fail on UTF-16 with no byte-order mark.
        with suppress(UnicodeError), self._decode("ignore") as dropped, self._decode("replace") as marked:
            pairs = enumerate(zip_longest(dropped, marked), start=1)
            return next((line for line, (one, other) in pairs if one != other), 1)
        return 1


def count_line_ends(text: str) -> int:
    lone_returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + lone_returns


def split_lines(text: str) -> list[str]:
    """Lines with their ends. `str.splitlines` would also cut at form feeds and Unicode separators."""
    return io.StringIO(text, newline="").readlines()


def detect_encoding(source: Source) -> str:
    matches = charset_normalizer.from_bytes(_sample(source), cp_isolation=[*ENCODINGS], threshold=math.inf)
    # Nearly any bytes are valid UTF-16, but then without a space, a line end or a Latin letter.
    texts = [match for match in matches if match.bom or re.search("[\t-~]", str(match))]
    usable = [match.encoding for match in texts if match.chaos < ENCODINGS[match.encoding]]
    # With no match, reading as UTF-8 names the first line that is wrong.
    encoding = min(usable, key=[*ENCODINGS].index, default="utf_8")
    return encoding.replace("_", "-").replace("cp", "windows-")


def warn_of_encoding(name: str, encoding: str) -> None:
    if encoding == "windows-1252":
        logger.warning(
            "%s is not UTF-8, so it is read as Windows-1252. If that is wrong, pass --encoding.", name
        )


def _sample(source: Source) -> bytes:
    """The bytes around the first that is not plain ASCII, cut between two characters of any encoding."""
    with source.open() as stream:
        blocks = iter(lambda: stream.read(BLOCK_SIZE), b"")
        block = next((block for block in blocks if not block.isascii() or 0 in block), b"")
        first = stream.tell() - len(block.lstrip(bytes(range(1, 128))))
        stream.seek(max(first // 4 * 4 - 16, 0))
        data = stream.read(SAMPLE_BYTES + 1)
    if len(data) <= SAMPLE_BYTES:
        return data
    splits = re.compile(rb"..[\x80-\xbf]|.?[\xd8-\xdb]", re.DOTALL)  # A UTF-8 sequence, or a UTF-16 pair.
    return data[: next((end for end in range(SAMPLE_BYTES, 0, -4) if not splits.match(data, end - 2)), 0)]
