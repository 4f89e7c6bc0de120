"""The options of `plan_batches`, checked without any data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any, Literal, TypedDict

import numpy as np

from textprep.errors import TextprepError
from textprep.steps.lists import check_count

Buckets = Literal["sorted", "geometric"] | int | Sequence[int] | None
Budget = Literal["device", "global"]
MaxLength = int | Mapping[Any, int] | None
Seed = int | Sequence[int] | None


class PlanKeywords(TypedDict, total=False):
    """The options of `plan_batches` that `batch_frames` passes on."""

    max_tokens: int | None
    buckets: Buckets
    max_length: MaxLength
    row_multiple: int
    static: bool
    budget: Budget


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `plan_batches`, which says what each field means. They are valid once built."""

    batch_size: int | None = None
    max_tokens: int | None = None
    replicas: int = 1
    seed: Seed = None
    buckets: Buckets = None
    max_length: MaxLength = None
    row_multiple: int = 1
    static: bool = False
    budget: Budget = "device"

    def __post_init__(self) -> None:
        if self.batch_size is None and self.max_tokens is None:
            raise TextprepError("Batches need a size. Give batch_size (rows), max_tokens, or both.")
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, minimum=1)
        if self.max_tokens is not None:
            check_count("max_tokens", self.max_tokens, minimum=1)
        check_count("replicas", self.replicas, minimum=1)
        check_count("row_multiple", self.row_multiple, minimum=1)
        if not (self.seed is None or _is_whole(self.seed, least=0) or _are_whole(self.seed, least=0)):
            raise TextprepError(
                "seed must be None, a whole number of at least 0, or a sequence of such numbers, "
                f"not {self.seed!r}."
            )
        _check_buckets(self.buckets)
        check_max_length(self.max_length)
        if self.budget not in ("device", "global"):
            raise TextprepError(f"budget must be 'device' or 'global', not {self.budget!r}.")

    @property
    def groups_by_length(self) -> bool:
        # Under a static shape every batch costs the same, so grouping would only make them less random.
        return not self.static and (self.buckets is not None or self.max_tokens is not None)

    @property
    def plans_by_length(self) -> bool:
        """Whether the rows' lengths decide which batch each is in."""
        return self.groups_by_length or self.max_tokens is not None or self.max_length is not None

    @property
    def has_boundaries(self) -> bool:
        return self.buckets == "geometric" if isinstance(self.buckets, str) else self.buckets is not None

    def capacity(self, width: int) -> int:
        """Return how many rows of this padded width one batch holds."""
        by_tokens = None if self.max_tokens is None else self.max_tokens // max(width, 1)
        rows = int(min(limit for limit in (self.batch_size, by_tokens) if limit is not None))
        # Where not even one multiple fits, an odd row count is better than none.
        return rows - rows % self.row_multiple or rows


def check_max_length(max_length: MaxLength) -> None:
    if isinstance(max_length, Mapping):
        for column, limit in max_length.items():
            check_count(f"max_length[{column!r}]", limit, minimum=1)
    elif max_length is not None:
        check_count("max_length", max_length, minimum=1)


def _check_buckets(buckets: Any) -> None:
    if buckets is None or _is_whole(buckets, least=1):
        return
    if isinstance(buckets, str) and buckets in ("sorted", "geometric"):
        return
    if not _are_whole(buckets, least=1) or any(low >= high for low, high in pairwise(buckets)):
        raise TextprepError(
            "buckets must be 'sorted', 'geometric', a multiple such as 8, "
            f"or a rising list of widths such as [16, 32, 128], not {buckets!r}."
        )


def _is_whole(value: object, *, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _are_whole(values: object, *, least: int) -> bool:
    if not isinstance(values, Sequence | np.ndarray):
        return False
    return len(values) > 0 and all(_is_whole(value, least=least) for value in values)
