"""torchtext.vocab"""

import shutil
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from textprep.base.download import download
from textprep.base.storage import StrPath, atomic_path
from textprep.compat.torchtext._absent import EagerModule, explain_absent
from textprep.compat.torchtext._files import FileError, file_name, reading
from textprep.steps.vectors import read_vector_lines

__all__ = ["FastText", "GloVe", "Vectors", "Vocab", "build_vocab_from_iterator", "vocab"]
__getattr__ = explain_absent(__name__)

_MAX_DOWNLOAD_BYTES = 16 * 2**30  # fastText's English file is about 7 GB.


class Vocab(EagerModule):
    """Numbered tokens. Unlike textprep's Vocab it can grow, and its default is an index, not a token."""

    def __init__(self, vocab: Iterable[str]) -> None:
        super().__init__()
        self._tokens: list[str] = []
        self._ids: dict[str, int] = {}
        self._default_index: int | None = None
        for token in vocab:
            self.append_token(token)

    def forward(self, tokens: list[str]) -> list[int]:
        return self.lookup_indices(tokens)

    def __len__(self) -> int:
        return len(self._tokens)

    def __contains__(self, token: str) -> bool:
        return _checked(token) in self._ids

    def __getitem__(self, token: str) -> int:
        # Unchecked, a default index would make `list(vocab)` count upwards for ever.
        index = self._ids.get(_checked(token), self._default_index)
        if index is None:
            raise RuntimeError(
                f"Token {token} not found and default index is not set. "
                'Set one with vocab.set_default_index(vocab["<unk>"]).'
            )
        return index

    def set_default_index(self, index: int | None) -> None:
        self._default_index = None if index is None else int(index)

    def get_default_index(self) -> int | None:
        return self._default_index

    def insert_token(self, token: str, index: int) -> None:
        """Give `token` this index, and move the later tokens up. The default index stays as it is."""
        if token in self:
            raise RuntimeError(f"Token {token} already exists in the Vocab with index: {self[token]}")
        self._check_index(index, limit=len(self) + 1)
        self._tokens.insert(index, str(token))  # torch.load refuses NumPy's strings and numbers.
        self._ids.update((moved, place) for place, moved in enumerate(self._tokens[index:], index))

    def append_token(self, token: str) -> None:
        self.insert_token(token, len(self))

    def lookup_token(self, index: int) -> str:
        self._check_index(index, limit=len(self))
        return self._tokens[index]

    def lookup_tokens(self, indices: list[int]) -> list[str]:
        return [self.lookup_token(index) for index in indices]

    def lookup_indices(self, tokens: list[str]) -> list[int]:
        if isinstance(tokens, str):
            raise TypeError(f"Expected a list of tokens, got the str {tokens!r:.80}. Tokenize it first.")
        return [self[token] for token in tokens]

    def get_stoi(self) -> dict[str, int]:
        return dict(self._ids)

    def get_itos(self) -> list[str]:
        return list(self._tokens)

    def _check_index(self, index: int, *, limit: int) -> None:
        if not 0 <= index < limit:
            raise RuntimeError(f"Specified index {index} is out of bounds for vocab of size {len(self)}")


torch.serialization.add_safe_globals([Vocab])  # Its state is plain data, and loading it runs no code.


def vocab(
    ordered_dict: Mapping[str, int],
    min_freq: int = 1,
    specials: list[str] | None = None,
    special_first: bool = True,
) -> Vocab:
    """Build a vocabulary of the tokens counted at least `min_freq` times, in the mapping's order."""
    specials = list(specials or [])
    tokens = [token for token, count in ordered_dict.items() if count >= min_freq and token not in specials]
    return Vocab(specials + tokens if special_first else tokens + specials)


def build_vocab_from_iterator(
    iterator: Iterable[Iterable[str]],
    min_freq: int = 1,
    specials: list[str] | None = None,
    special_first: bool = True,
    max_tokens: int | None = None,
) -> Vocab:
    """Build a vocabulary of the rows' tokens by falling frequency.

    `max_tokens` counts the specials. As in torchtext, a special that occurs in the rows may use two places.
    """
    room = None if max_tokens is None else max_tokens - len(specials or [])
    if room is not None and room < 1:
        raise AssertionError(f"max_tokens={max_tokens} leaves no room beside the specials. Raise max_tokens.")
    counts: Counter[str] = Counter()
    for row in iterator:
        counts.update(row)
    ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return vocab(dict(ranked[:room]), min_freq, specials, special_first)


class Vectors:
    """Word vectors from the text file `name`, here or in `cache`. A missing one comes from `url`."""

    def __init__(
        self,
        name: StrPath,
        cache: StrPath | None = None,
        url: str | None = None,
        unk_init: Callable[[torch.Tensor], torch.Tensor] | None = None,
        max_vectors: int | None = None,
    ) -> None:
        path = Path(name).expanduser()
        path = path if path.is_file() else Path(cache or ".vector_cache", path).expanduser()
        if url and not path.is_file():
            with reading(path.name, f"Put the text file from {url} in {path.parent}."):
                _fetch_vectors(url, path)
        lines = islice(read_vector_lines(path), max_vectors or None) if path.is_file() else ()
        self.itos: list[str] = []
        rows = []
        for line in lines:
            try:
                self.itos.append(line.token.decode())
            except UnicodeDecodeError:  # No str could ask for this token.
                continue
            rows.append(line.vector())
        if not rows:
            source = f" from {url}" if url else ""
            raise FileError(f"no vectors found at {path}. Put the text file{source} there.")
        self.stoi = {token: index for index, token in enumerate(self.itos)}
        self.vectors = torch.from_numpy(np.stack(rows))
        self.dim = self.vectors.shape[1]
        self.unk_init = unk_init or torch.Tensor.zero_

    def __len__(self) -> int:
        return len(self.vectors)

    def __contains__(self, token: str) -> bool:
        return token in self.stoi

    def __getitem__(self, token: str) -> torch.Tensor:
        return self.vectors[self.stoi[token]] if token in self else self.unk_init(torch.zeros(self.dim))

    def get_vecs_by_tokens(self, tokens: str | list[str], lower_case_backup: bool = False) -> torch.Tensor:
        """Return a vector for one token, or a matrix for a list of tokens."""
        if isinstance(tokens, str):
            return self.get_vecs_by_tokens([tokens], lower_case_backup)[0]
        if lower_case_backup:
            tokens = [token if token in self else token.lower() for token in tokens]
        return torch.stack([self[token] for token in tokens])


class GloVe(Vectors):
    """Stanford's vectors. The other arguments are those of `Vectors`."""

    url: ClassVar = {
        name: f"https://nlp.stanford.edu/data/glove.{name}{width}.zip"
        for name, width in [("42B", ".300d"), ("840B", ".300d"), ("twitter.27B", ""), ("6B", "")]
    }

    def __init__(self, name: str = "840B", dim: int | str = 300, **kwargs: Any) -> None:
        if name not in self.url:
            raise KeyError(f"GloVe's names are {list(self.url)}, got {name!r:.80}.")
        super().__init__(f"glove.{name}.{dim}d.txt", url=self.url[name], **kwargs)


class FastText(Vectors):
    """fastText's vectors from one language's Wikipedia. The other arguments are those of `Vectors`."""

    url_base = "https://dl.fbaipublicfiles.com/fasttext/vectors-wiki/wiki.{}.vec"

    def __init__(self, language: str = "en", **kwargs: Any) -> None:
        url = self.url_base.format(language)
        super().__init__(file_name(url), url=url, **kwargs)


def _fetch_vectors(url: str, path: Path) -> None:
    """Download a file of vectors to `path`.

    `url` is the file, or a zip that holds it. The zip is kept, since it may hold other widths.
    """
    fetched = path.with_name(file_name(url))
    if not fetched.is_file():
        download(url, fetched, max_bytes=_MAX_DOWNLOAD_BYTES)
    if fetched.suffix == ".zip":
        with zipfile.ZipFile(fetched) as archive:
            if path.name not in archive.namelist():
                raise ValueError(f"{fetched} holds only {archive.namelist()}")
            with atomic_path(path) as draft, archive.open(path.name) as source, draft.open("wb") as target:
                shutil.copyfileobj(source, target)


def _checked(token: str) -> str:
    if not isinstance(token, str):
        raise TypeError(f"A token is a str, got {token!r:.80}. For an index's token, use lookup_token.")
    return token
