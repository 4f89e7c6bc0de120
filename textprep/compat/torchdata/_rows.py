"""The stages that map, choose and keep rows."""

import random
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from types import SimpleNamespace
from typing import Any, Self

from torch.utils.data import IterDataPipe

from textprep.errors import TextprepError


def cells(row: Any, input_col: Any) -> Any:
    """Return the cell of a key, a list of cells for a list of keys, or the whole row for `None`."""
    if isinstance(input_col, list | tuple):
        return [row[key] for key in input_col]
    return row if input_col is None else row[input_col]


@dataclass(eq=False, repr=False)
class FlatMapper(IterDataPipe):
    datapipe: IterDataPipe
    fn: Any = None
    input_col: Any = None
    length: int = -1

    def __iter__(self) -> Iterator[Any]:
        for row in self.datapipe:
            chosen = cells(row, self.input_col)
            arguments = chosen if isinstance(self.input_col, list | tuple) else [chosen]
            yield from chosen if self.fn is None else self.fn(*arguments)

    def __len__(self) -> int:
        if self.length < 0:
            raise TypeError("This pipe has no length, since one row of its source may give any number.")
        return self.length


@dataclass(eq=False, repr=False)
class Header(IterDataPipe):
    source_datapipe: IterDataPipe
    limit: int | None = 10

    def __iter__(self) -> Iterator[Any]:
        yield from islice(self.source_datapipe, self.limit)

    def __len__(self) -> int:
        try:
            return len(range(len(self.source_datapipe))[: self.limit])
        except TypeError:
            if self.limit is None:
                raise
            warnings.warn("header takes its limit for its length, since its source has none.", stacklevel=2)
            return self.limit


@dataclass(eq=False, repr=False)
class InMemoryCacheHolder(IterDataPipe):
    """Keeps the rows of its first whole pass, unless the references to them need more than `size` MiB."""

    source_dp: IterDataPipe
    size: int | None = None
    cache: list[Any] | None = field(default=None, init=False)

    def __iter__(self) -> Iterator[Any]:
        if self.cache is not None:
            yield from self.cache
            return
        rows, fits = [], True
        for count, row in enumerate(self.source_dp):
            if fits := self.size is None or 8 * count < self.size * 2**20:
                rows.append(row)
            yield row
        self.cache = rows if fits else None

    def __len__(self) -> int:
        return len(self.source_dp if self.cache is None else self.cache)


def RandomSplitter(
    source_datapipe: Any, weights: Any, seed: Any, total_length: int | None = None, target: Any = None
) -> Any:
    """Split the rows at random. Return a list with a pipe for each weight, or only the pipe of `target`."""
    try:
        total = len(source_datapipe) if total_length is None else total_length
    except TypeError:
        raise TypeError(f"{source_datapipe} has no length, so give random_split a total_length.") from None
    plan = SimpleNamespace(shares=_scaled(weights, total), total=total, seed=seed)
    splits = {name: _Split(source_datapipe, plan, name) for name in weights}
    return list(splits.values()) if target is None else splits[target]


def _scaled(weights: Mapping[Any, float], total: int) -> dict[Any, float]:
    return {name: float(weight) * total / sum(weights.values()) for name, weight in weights.items()}


@dataclass(eq=False, repr=False)
class _Split(IterDataPipe):
    source: IterDataPipe
    plan: SimpleNamespace  # The splits share it, so that a new seed reaches them all.
    name: Any

    def __iter__(self) -> Iterator[Any]:
        # The draws are those that torchdata made, so that an old seed holds out the same rows.
        rng, room = random.Random(self.plan.seed), dict(self.plan.shares)
        for count, row in enumerate(self.source, 1):
            if count > self.plan.total:
                raise TextprepError(f"random_split has more rows than its total_length, {self.plan.total}.")
            [name] = rng.choices(list(room), list(room.values()))
            room[name] -= 1
            if room[name] < 0 and count < self.plan.total:
                room = _scaled(room | {name: 0}, self.plan.total - count)
            if name == self.name:
                yield row

    def __len__(self) -> int:
        if not all(share.is_integer() for share in self.plan.shares.values()):
            raise TypeError("A split has a length only if each weight stands for a whole number of rows.")
        return int(self.plan.shares[self.name])

    def override_seed(self, seed: Any) -> Self:
        self.plan.seed = seed
        return self
