"""torchtext.vocab"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from textprep.steps.vectors import read_vector_lines
from textprep.storage import StrPath

__all__ = ["Vectors", "Vocab", "build_vocab_from_iterator", "vocab"]


class Vocab(torch.nn.Module):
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
        self._default_index = index

    def get_default_index(self) -> int | None:
        return self._default_index

    def insert_token(self, token: str, index: int) -> None:
        """Give `token` this index, and move the later tokens up. The default index stays as it is."""
        if token in self:
            raise RuntimeError(f"Token {token} already exists in the Vocab with index: {self[token]}")
        self._check_index(index, limit=len(self) + 1)
        self._tokens.insert(index, token)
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


def vocab(
    ordered_dict: Mapping[str, int],
    min_freq: int = 1,
    specials: list[str] | None = None,
    special_first: bool = True,
) -> Vocab:
    """A vocabulary of the tokens counted at least `min_freq` times, in the mapping's order."""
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
    """A vocabulary of the rows' tokens by falling frequency. `max_tokens` counts the specials."""
    room = None if max_tokens is None else max_tokens - len(specials or [])
    if room is not None and room < 1:
        raise AssertionError(f"max_tokens={max_tokens} leaves no room beside the specials. Raise it.")
    counts: Counter[str] = Counter()
    for row in iterator:
        counts.update(row)
    ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return vocab(dict(ranked[:room]), min_freq, specials, special_first)


class Vectors:
    """Word vectors from the text file `name`, here or in the folder `cache`. `url` is never fetched."""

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
            raise RuntimeError(
                f"no vectors found at {path}. Put the text file{f' from {url}' * bool(url)} there."
            )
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
        """A vector for one token, or a matrix for a list."""
        if isinstance(tokens, str):
            return self.get_vecs_by_tokens([tokens], lower_case_backup)[0]
        if lower_case_backup:
            tokens = [token if token in self else token.lower() for token in tokens]
        return torch.stack([self[token] for token in tokens])


def _checked(token: str) -> str:
    if not isinstance(token, str):
        raise TypeError(f"A token is a str, got {token!r:.80}. For an index's token, use lookup_token.")
    return token
