"""Pretrained word vectors, from the text files of GloVe, fastText and word2vec."""

import codecs
import gzip
import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from textprep.base.storage import StrPath
from textprep.errors import TextprepError
from textprep.steps.vocab import Vocab

logger = logging.getLogger(__name__)

_MAX_LINE_BYTES = 2**20
_HEADER = re.compile(rb"(\d{1,18}) (\d{1,18})")  # fastText's and word2vec's: rows and width.
_NUMBER = re.compile(rb"[-+]?\.?\d[\d.eE+-]*")


class Embeddings(NamedTuple):
    matrix: np.ndarray  # float32, with a row for each id.
    found: np.ndarray  # False where the file lacks the token; that row is zero.


class VectorLine(NamedTuple):
    """A line whose numbers are still text, since a vocabulary wants few of a file's millions."""

    token: bytes
    numbers: bytes
    width: int
    path: StrPath
    number: int

    def vector(self) -> np.ndarray:
        with suppress(ValueError), np.errstate(over="ignore"):
            vector = np.array(self.numbers.split(b" "), np.float32)
            if np.isfinite(vector).all():
                return vector
        raise _not_a_vector(self.path, self.number, self.width)


def load_vectors(path: StrPath, vocab: Vocab) -> Embeddings:
    """Read pretrained word vectors for the tokens of a vocabulary.

    Args:
        path: A GloVe, fastText or word2vec text file, which may be gzipped. It is read line by line, so it
            may be larger than memory.
        vocab: The vocabulary whose tokens need vectors.

    Returns:
        A named tuple of a float32 `matrix` with a row for each id, and `found`, which is `False` where the
        file lacks the token. The rows of such tokens are zero. If the file repeats a token, its first vector
        counts.
    """
    if not isinstance(vocab, Vocab):
        raise TextprepError(f"load_vectors expects a Vocab, got {type(vocab).__name__}.")
    wanted = {token.encode(): code for code, token in enumerate(vocab)}
    matrix, found = None, np.zeros(len(vocab), bool)
    for line in read_vector_lines(path, whole=True):
        if matrix is None:
            matrix = np.zeros((len(vocab), line.width), np.float32)
        if (code := wanted.pop(line.token, None)) is not None:
            matrix[code], found[code] = line.vector(), True
    if matrix is None:
        raise TextprepError(f"{path} holds no vectors.")
    level = logging.INFO if found.any() else logging.WARNING
    logger.log(level, "%s has vectors for %d of %d tokens.", path, found.sum(), len(vocab))
    return Embeddings(matrix, found)


def read_vector_lines(path: StrPath, *, whole: bool = False) -> Iterator[VectorLine]:
    """Yield each vector's line in a file. With `whole`, refuse fewer rows than the file's header says."""
    width = promised = rows = too_wide = 0
    for number, line in enumerate(_lines(path), 1):
        if len(line) >= _MAX_LINE_BYTES:
            raise TextprepError(f"{path}, line {number} is over 1 MiB long. Give a text file of vectors.")
        if not (line := line.rstrip()):
            continue
        if not width and (header := _HEADER.fullmatch(line)):
            promised, width = int(header[1]), int(header[2])
            continue
        width = width or line.count(b" ")
        spaces_in_token = line.count(b" ") - width  # GloVe 840B has tokens such as ". . .".
        if spaces_in_token < 0 or not width:
            raise _not_a_vector(path, number, width)
        *words, numbers = line.split(b" ", spaces_in_token + 1)
        rows += 1
        too_wide += bool(spaces_in_token and _NUMBER.fullmatch(words[-1]))
        yield VectorLine(b" ".join(words), numbers, width, path, number)
    if too_wide and 2 * too_wide >= rows:
        raise TextprepError(
            f"{path}: its first line gives a width of {width}, but its rows are wider. Fix that line."
        )
    if whole and rows < promised:
        raise TextprepError(
            f"{path} has {rows:,} vectors, but its first line says {promised:,}. Copy the file again or, if "
            "you shortened the file yourself, delete its first line."
        )


def _lines(path: StrPath) -> Iterator[bytes]:
    """Yield the lines of a plain or gzipped file, as bytes.

    Some published files hold tokens that are not UTF-8, or are Unicode line breaks.
    """
    try:
        path = Path(path).expanduser()
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield file.readline(_MAX_LINE_BYTES + 3).removeprefix(codecs.BOM_UTF8)
            yield from iter(partial(file.readline, _MAX_LINE_BYTES), b"")
    except (OSError, EOFError, zlib.error) as error:
        raise TextprepError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _not_a_vector(path: StrPath, line: int, width: int) -> TextprepError:
    return TextprepError(
        f"{path}, line {line}: expected a token and {width or 'its'} numbers, with one space between each. "
        "Give a whole .txt or .vec file of vectors, not a .bin or a .zip."
    )
