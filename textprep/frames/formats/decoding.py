"""Bytes to text: finds the encoding, and reads whole lines in bounded blocks."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, zip_longest

import chardet

from textprep.errors import TextprepError
from textprep.frames.contents import Source
from textprep.frames.options import MAX_ROW_CHARACTERS, ReadOptions, too_long

logger = logging.getLogger(__name__)

BLOCK_SIZE = 1 << 20
_SAMPLE_BYTES = 4096
# Without these lists, chardet often chooses a rare code page.
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_CODE_PAGES = ["cp1250", "cp1251", "cp1252", "cp1254", "cp1256", "gb18030", "cp932", "cp949"]
_LATER_CODE_PAGES = ["cp1253", "cp1255", "cp874", "big5hkscs", "koi8-r", "euc_jis_2004"]  # Not for old runs.


class TextStream:
    """Text with its line ends untouched. `line` is the number of the next line to be read."""

    def __init__(self, stream: io.TextIOWrapper, name: str) -> None:
        self.line = 1
        self._stream = stream
        self._name = name
        if stream.read(1) != "\ufeff":
            stream.seek(0)

    def read(self, size: int) -> str:
        """Read up to `size` characters, wherever they end, without counting lines."""
        return self._stream.read(size)

    def read_line(self) -> str:
        return self._finish_line("")

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Yield about a megabyte of whole lines at a time, after the number of the first line."""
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
                "Correct that line. Only if the whole file has another encoding, name that with --encoding "
                "(such as windows-1252, windows-1251, shift_jis or gb18030)."
            ) from error

    def sample(self) -> str:
        """Return a little text from the first character that is not ASCII. It shows a wrong guess."""
        with self._decode("replace") as decoded:
            found = re.search(r"[!-~]{0,10}[^\x00-\x7f\ufeff].{0,30}", decoded.read(BLOCK_SIZE))
        return found[0].strip() if found else ""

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
    """Split text into lines that keep their ends.

    `str.splitlines` would also cut at form feeds and Unicode separators.
    """
    return io.StringIO(text, newline="").readlines()


def detect_encoding(source: Source, options: ReadOptions) -> str:
    """Guess the encoding of a file.

    Plain ASCII says nothing of an encoding, so chardet is shown the first part that is not plain.
    """
    with source.open() as stream:
        blocks = iter(lambda: stream.read(16 * _SAMPLE_BYTES), b"")
        start = next(blocks, b"")
        block = next((block for block in chain([start], blocks) if not block.isascii()), start)
        block += stream.read(_SAMPLE_BYTES)
    offsets = range(0, len(block), _SAMPLE_BYTES)
    first = next((offset for offset in offsets if not block[offset : offset + _SAMPLE_BYTES].isascii()), 0)
    sample = block[first : first + (_SAMPLE_BYTES if block.isascii() else 2 * _SAMPLE_BYTES)]
    code_pages = _CODE_PAGES + _LATER_CODE_PAGES if options.finds_every_row else _CODE_PAGES
    # Bytes that are all ASCII may be UTF-16, but need no code page.
    candidates = _UNICODE if sample.isascii() else _UNICODE + code_pages
    found = chardet.detect(sample, include_encodings=candidates, no_match_encoding=None, compat_names=False)
    encoding = found["encoding"]
    if encoding is None or (encoding in code_pages and options.finds_every_row and _is_mostly_utf_8(source)):
        return "utf-8"  # Reading it so names the first line that is wrong.
    return encoding.removesuffix("-sig").replace("cp12", "windows-12")


def _is_mostly_utf_8(source: Source) -> bool:
    """Tell whether two thirds of a file's characters beyond ASCII are valid UTF-8.

    Few are in a code page, and those only by chance. chardet takes UTF-8 with one bad byte for a code page.
    """
    beyond_ascii = invalid = 0
    with io.TextIOWrapper(source.open(), encoding="utf-8", errors="replace") as stream:
        while text := stream.read(BLOCK_SIZE):
            beyond_ascii += len(text) - len(text.encode("ascii", "ignore"))
            invalid += text.count("\ufffd")
    return 3 * invalid <= beyond_ascii


def report_encoding(name: str, file: TextFile) -> None:
    """Name an encoding other than UTF-8. A code page gets a warning, since no file says which one it uses."""
    if file.encoding == "utf-8":
        return
    shown = file.encoding.capitalize() if file.encoding.startswith("windows") else file.encoding.upper()
    if file.encoding in _UNICODE:
        logger.info("%s is read as %s.", name, shown)
        return
    sample = file.sample()
    logger.warning(
        "%s is not UTF-8, so it is read as %s%s. If that is wrong, pass --encoding.",
        name,
        shown,
        f", which gives {sample!r}" if sample else "",
    )
