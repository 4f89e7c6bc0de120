"""The stages that make batches of rows, or work on them."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch.utils.data import DataChunk, IterDataPipe
from torch.utils.data.datapipes.iter import Batcher, Shuffler

from textprep.compat.torchdata._rows import FlatMapper, cells
from textprep.errors import TextprepError


def BatchMapper(datapipe: IterDataPipe, fn: Any, batch_size: int, input_col: Any = None) -> IterDataPipe:
    return FlatMapper(datapipe.map(partial(cells, input_col=input_col)).batch(batch_size).map(list), fn)


def Rows2Columnar(source_datapipe: IterDataPipe, column_names: Sequence[str] | None = None) -> IterDataPipe:
    return source_datapipe.map(partial(_as_columns, list(column_names or [])))


def _as_columns(names: list[str], batch: Sequence[Any]) -> dict[str, list[Any]]:
    columns = defaultdict(list)
    for row in batch:
        if isinstance(row, list | tuple) and len(row) <= len(names):
            named = dict(zip(names, row, strict=False))
        elif isinstance(row, Mapping):
            named = {name: row[name] for name in names or row}
        else:
            raise TextprepError(
                "rows2columnar takes batches of rows, and a name for each cell of a row, "
                'as in pipe.batch(16).rows2columnar(["text", "label"]).'
            )
        for name, cell in named.items():
            columns[name].append(cell)
    return columns


def BucketBatcher(
    datapipe: IterDataPipe,
    batch_size: int,
    drop_last: bool = False,
    batch_num: int = 100,
    bucket_num: int = 1,
    sort_key: Callable[[Any], Any] | None = None,
    use_in_batch_shuffle: bool = True,
) -> IterDataPipe:
    """Make shuffled batches. `sort_key` first sorts each bucket, which has `batch_num` batches of rows."""
    shuffled, bucket_size = _PoolShuffler if use_in_batch_shuffle else Shuffler, batch_size * batch_num
    if sort_key is None or bucket_num > 1:
        datapipe = shuffled(datapipe, buffer_size=bucket_size * bucket_num)
    if sort_key is None:
        return datapipe.batch(batch_size, drop_last)
    batches = FlatMapper(datapipe.batch(bucket_size), sort_key).batch(batch_size, drop_last)
    return shuffled(batches, buffer_size=bucket_num if use_in_batch_shuffle else bucket_size)


class _PoolShuffler(Shuffler):
    """Shuffles within each run of `buffer_size` items. A DataLoader seeds and switches it as any other."""

    def __iter__(self) -> Iterator[Any]:
        for pool in Batcher(self.datapipe, self.buffer_size):
            yield from self._rng.sample(pool, len(pool)) if self._enabled else pool


@dataclass(order=True)
class _Measured:
    length: int
    row: Any = field(compare=False)


@dataclass(eq=False, repr=False)
class MaxTokenBucketizer(IterDataPipe):
    """Batches rows of like length within a budget of tokens. It drops only the rows that you rule out."""

    datapipe: IterDataPipe
    max_token_count: int
    len_fn: Callable[[Any], int] = len
    min_len: int = 0
    max_len: int | None = None
    buffer_size: int = 1000
    include_padding: bool = False

    def __post_init__(self) -> None:
        self._longest = self.max_token_count if self.max_len is None else self.max_len
        if not 0 <= self.min_len <= self._longest <= self.max_token_count or self.buffer_size < 1:
            raise TextprepError("Keep 0 <= min_len <= max_len <= max_token_count, and buffer_size above 0.")

    def __iter__(self) -> Iterator[DataChunk]:
        batch: list[Any] = []
        tokens = width = 0
        for item in self._shortest_first():
            tokens, width = tokens + item.length, max(width, item.length)
            if (width * (len(batch) + 1) if self.include_padding else tokens) > self.max_token_count:
                yield DataChunk(batch)
                batch, tokens, width = [], item.length, item.length
            batch.append(item.row)
        if batch:
            yield DataChunk(batch)

    def _shortest_first(self) -> Iterator[_Measured]:
        waiting: list[_Measured] = []
        for row in self.datapipe:
            length = self.len_fn(row)
            if length > self._longest and self.max_len is None:
                raise TextprepError(
                    f"A row of {length:,} tokens fits in no batch. Raise max_token_count, truncate the rows, "
                    f"or pass max_len={self._longest} to drop such rows."
                )
            if self.min_len <= length <= self._longest:
                heapq.heappush(waiting, _Measured(length, row))
            if len(waiting) == self.buffer_size:
                yield heapq.heappop(waiting)
        while waiting:
            yield heapq.heappop(waiting)
