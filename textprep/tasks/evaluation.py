"""A model's outcomes for the dev rows, gathered batch by batch."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from textprep.tasks.base import Outcomes, Task


class Evaluation(NamedTuple):
    outcomes: Outcomes
    # The logits are kept to calibrate by: those of every row, or with very many labels of a random few.
    logits: np.ndarray
    logit_rows: np.ndarray

    @classmethod
    def of(
        cls,
        task: Task,
        row_count: int,
        batches: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]],
        gather: Callable[[Any], list[Any]],
    ) -> Self:
        """Score batches of row numbers, logits and targets. `gather` collects those of all the ranks.

        The rows come in input order, so that stored outcomes still fit after a resume in other batches.
        """
        is_kept = np.random.default_rng(0).permutation(row_count) < task.rows_at_once
        with np.errstate(all="ignore"):  # The caller reports a loss that is not finite.
            own = [(rows, task.outcomes(logits, y), logits[is_kept[rows]]) for rows, logits, y in batches]
            all_rows, outcomes, kept = zip(*(part for parts in gather(own) for part in parts), strict=True)
            rows = np.concatenate(all_rows)
            tuned = task.tuned(Outcomes.join(outcomes).take(rows.argsort()))[1]
        return cls(tuned, np.concatenate(kept)[rows[is_kept[rows]].argsort()], np.flatnonzero(is_kept))
