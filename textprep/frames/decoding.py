"""Bytes to text: finds the encoding, and reads whole lines in bounded blocks."""

import codecs
import io
import logging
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
SAMPLE_BYTES = 1 << 16
# Given more to choose from, charset-normalizer takes Western text for other scripts.
ENCODINGS = ["utf-8", "utf-16", "utf-32", "windows-1252"]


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
    sample = _sample_unless_utf_8(source)
    matches = charset_normalizer.from_bytes(
        sample,
        cp_isolation=[*ENCODINGS, "utf-16-le", "utf-16-be"] if b"\0" in sample else ENCODINGS,
        # Its usual limit rejects French for its accents, so that is kept for words with no Latin letter.
        threshold=0.2 if re.search(rb"[\x80-\xff]{4}", sample) else 100,
    )
    # With no match, reading as UTF-8 names the first line that is wrong.
    encoding = (matches[0].encoding if matches else "utf-8").replace("_", "-").replace("cp", "windows-")
    if encoding == "windows-1252":
        logger.warning(
            "%s is not UTF-8, so it is read as Windows-1252. If that is wrong, pass --encoding.", source.name
        )
    return encoding


def _sample_unless_utf_8(source: Source) -> bytes:
    """The first block that is not UTF-8 text, or nothing if the file is mostly UTF-8.

    The library goes by how natural a text looks, and would garble some valid files and most damaged ones.
    """
    decoder, sample, valid, invalid = codecs.getincrementaldecoder("utf-8")("ignore"), b"", 0, 0
    with source.open() as stream:
        while (not valid or valid < invalid) and (block := stream.read(SAMPLE_BYTES)):
            text = decoder.decode(block)
            # UTF-16 can be valid UTF-8 too, with a zero in every second byte.
            is_wide = 0 in block and abs(block[::2].count(0) - block[1::2].count(0)) > len(block) / 16 + 1
            valid += len(text.encode()) - len(text.encode("ascii", "ignore"))
            invalid += len(block) - len(text.encode()) + is_wide * len(block)
            sample = sample or (block if invalid else b"")
    while len(sample) > SAMPLE_BYTES / 2 and any(0xD8 <= byte <= 0xDB for byte in sample[-2:]):
        sample = sample[:-2]  # Half of a UTF-16 pair would rule that encoding out.
    return sample if invalid > valid else b""
