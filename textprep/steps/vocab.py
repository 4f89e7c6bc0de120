"""A vocabulary, and the step that turns tokens into its ids."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.base.storage import StrPath, check_version, write_json
from textprep.errors import TextprepError
from textprep.steps.columns import Column, as_strings
from textprep.steps.expressions import takes_expressions
from textprep.steps.ragged import Ragged, row_of
from textprep.version import WRITTEN_BY

FORMAT = "textprep-vocab"
FORMAT_VERSION = 1
_UNKNOWN = -1


class Vocab:
    """A fixed list of tokens, numbered from 0.

    `vocab[token]` gives one token's id, and `lookup` gives the ids of a whole column. `len(vocab)`,
    `token in vocab` and iteration work as for a list.

    Args:
        tokens: The tokens in the order of their ids, each listed once.
        default: The token whose id unknown tokens get. It must be one of `tokens`. With `None`, looking up an
            unknown token is an error.
    """

    def __init__(self, tokens: Iterable[str], *, default: str | None = None) -> None:
        self._tokens = as_strings(tokens, "Vocab")
        self._default = default
        self._id_of: dict[str, int] = {}
        self._translation: tuple[pa.Array, np.ndarray] | None = None
        if self._tokens.null_count:
            raise TextprepError("A vocabulary cannot hold a null token.")
        if len(self._tokens.unique()) < len(self._tokens):
            repeated = Counter(self).most_common(1)[0][0]
            raise TextprepError(f"The token {repeated!r:.80} occurs more than once. List each token once.")
        self._default_id = _UNKNOWN
        if default is not None:
            self._default_id = self._tokens.index(as_strings([default], "Vocab's default")[0]).as_py()
            if self._default_id == _UNKNOWN:
                raise TextprepError(f"The default token {default!r:.80} is not in the vocabulary. Add it.")

    @classmethod
    def load(cls, path: StrPath, *, default: str | None = None) -> Self:
        """Read a vocabulary from a file.

        Args:
            path: A file that `save` wrote, a JSON list of tokens, a JSON map from token to id, or a text file
                with one token on each line.
            default: The token whose id unknown tokens get. `None` keeps the default that `save` stored, if
                there is one.

        Returns:
            The vocabulary.
        """
        text = read_text(path)
        try:
            stored = json.loads(text)
        except (ValueError, RecursionError) as error:
            if Path(path).suffix == ".json":
                raise TextprepError(f"{path} is not valid JSON: {error}.") from error
            stored = None
        if isinstance(stored, dict) and stored.get("format") == FORMAT:
            check_version(stored.get("version"), newest=FORMAT_VERSION, what=str(path))
            default = stored.get("default") if default is None else default
            stored = stored.get("tokens")
        elif isinstance(stored, dict):
            if {code for code in stored.values() if isinstance(code, int)} != set(range(len(stored))):
                raise TextprepError(f"{path} must map its tokens to the ids 0 to {len(stored) - 1}.")
            stored = sorted(stored, key=stored.__getitem__)
        elif not isinstance(stored, list):
            stored = text.removesuffix("\n").split("\n")  # splitlines() also splits at some tokens.
        if not isinstance(stored, list) or not all(isinstance(token, str) for token in stored):
            raise TextprepError(f"{path} must list its tokens as strings.")
        return cls(stored, default=default)

    def save(self, path: StrPath) -> None:
        """Write the tokens and the default token as JSON, for `Vocab.load`.

        The file holds `{"format": "textprep-vocab", "version": 1, "default": ..., "tokens": [...]}`.

        Args:
            path: The file to write.
        """
        heading = {"format": FORMAT, "version": FORMAT_VERSION, **WRITTEN_BY}
        write_json(path, heading | {"default": self.default, "tokens": list(self)})

    @property
    def tokens(self) -> pa.LargeStringArray:
        """Every token in the order of the ids, as an Arrow array."""
        return self._tokens

    @property
    def default(self) -> str | None:
        """The token whose id unknown tokens get, or `None` if an unknown token is an error."""
        return self._default

    def __len__(self) -> int:
        return len(self._tokens)

    def __iter__(self) -> Iterator[str]:
        return iter(self._tokens.to_pylist())

    def __contains__(self, token: object) -> bool:
        return token in self._ids

    def __getitem__(self, token: str) -> int:
        code = self._ids.get(token, self._default_id)
        if code == _UNKNOWN:
            raise UnknownTokenError(token)
        return code

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocab) and self.default == other.default and self.tokens.equals(other.tokens)

    def __hash__(self) -> int:
        return hash((len(self), self.default))

    def __repr__(self) -> str:
        return f"Vocab({len(self):,} tokens, default={self.default!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {"tokens": list(self), "default": self.default}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Vocab.__init__(self, **state)

    @property
    def _ids(self) -> dict[str, int]:
        if not self._id_of:
            self._id_of = {token: code for code, token in enumerate(self)}
        return self._id_of

    def _translate(self, codes: np.ndarray, dictionary: pa.Array) -> np.ndarray:
        """Return this vocabulary's ids for codes that refer to another dictionary."""
        if _same(dictionary, self._tokens):
            return codes
        translation = self._translation
        if translation is None or not _same(dictionary, translation[0]):
            translation = self._translation = dictionary, self._find(dictionary)
        return translation[1][codes]

    def _find(self, tokens: pa.Array) -> np.ndarray:
        # Arrow hashes the whole vocabulary on each call, which is too slow for a few tokens.
        if len(tokens) * 4 < len(self):
            find = self._ids.get
            return np.array([find(token, self._default_id) for token in tokens.to_pylist()], np.int32)
        return pc.index_in(tokens, self._tokens).fill_null(self._default_id).to_numpy()


class UnknownTokenError(TextprepError, KeyError):
    def __str__(self) -> str:
        token, *row = self.args
        return (
            f"The token {token!r:.80}{f' in row {row[0]}' if row else ''} is not in the vocabulary. "
            'Add it, or give the vocabulary a default: Vocab(tokens, default="<unk>").'
        )


@takes_expressions
def lookup(column: Column, vocab: Vocab) -> pa.LargeListArray:
    """Replace each token with its id.

    Args:
        column: Lists of string tokens, as `tokenize` returns. A null row stays null.
        vocab: The vocabulary, such as `tokenizer.vocab` or the result of `build_vocab`. An unknown token gets
            the id of its default token, and is an error if there is no default.

    Returns:
        An Arrow column with a list of ids for each row.
    """
    if not isinstance(vocab, Vocab):
        raise TextprepError(f"lookup expects a Vocab, such as tokenizer.vocab, got {type(vocab).__name__}.")
    rows = Ragged.of(column, "lookup", "tokens")
    dictionary: pa.Array = rows.dictionary
    ids = vocab._translate(rows.codes, dictionary)
    if vocab.default is None and ids.min(initial=0) == _UNKNOWN:
        position = int(ids.argmin())
        raise UnknownTokenError(dictionary[rows.codes[position]].as_py(), row_of(position, rows.lengths))
    return Ragged(ids, rows.lengths, rows.nulls).to_arrow()


def read_text(path: StrPath) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TextprepError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise TextprepError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def _same(first: pa.Array, second: pa.Array) -> bool:
    """Tell whether two dictionaries are equal. This costs nothing when they share their memory."""
    return len(first) == len(second) and (_place(first) == _place(second) or first.equals(second))


def _place(array: pa.Array) -> list[int | None]:
    _, offsets, data = array.buffers()
    return [array.offset, offsets and offsets.address, data and data.address]
