"""Find the rows whose label is probably wrong. `audit` ranks them, and `--drop-suspects` leaves them out."""

import logging
from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa

from textprep.data.labelled import LabelledRows
from textprep.data.splits.folds import deal_folds
from textprep.data.weights import WEIGHT_COLUMN, weights_or_ones
from textprep.errors import TextprepError
from textprep.frames.columns.choosing import Columns
from textprep.frames.origin import line_columns
from textprep.runs.judge import Judge
from textprep.runs.recipe import Recipe
from textprep.runs.run import Run
from textprep.steps.columns import assign
from textprep.tasks import Classification, Outcomes, Task
from textprep.tasks.cells import targets_as_numpy

logger = logging.getLogger(__name__)

# All rows are in memory, to be sorted.
MOST_ROWS = 200_000
MOST_LOGITS = 2**25
_FEWEST_TEXTS = 10
_SET_ASIDE = 0.05
_ODDS_AGAINST = 3  # A label is suspect if another one is this many times as likely.
# Right labels give suspects too, which are the hard rows that a model learns most from. So the fewer rows are
# suspect, the higher the odds that it takes to leave one out.
_SUSPECT_SHARES = (0.05, 0.12)
_HIGHEST_ODDS = 100


def out_of_fold_logits(judge: Judge, rows: pa.RecordBatch, targets: np.ndarray, what: str) -> np.ndarray:
    """Answer each row with a linear head that learnt from other rows. The rows must have their keys.

    `what` names the command or the flag in messages.
    """
    if len(np.unique(rows["text_key"])) < _FEWEST_TEXTS:
        raise TextprepError(f"{what} needs {_FEWEST_TEXTS} or more different texts to learn from.")
    from textprep.training.linear import cross_validate_probe  # Only now, since it needs torch.

    task = judge.task
    rows = judge.tokenized(rows)
    folds = deal_folds(task, rows, targets, scores_all=True)
    if not folds:
        raise TextprepError(
            f"{what} judges each row by the others, but here all rows are in one group, have one time, or "
            "show the model the same text. Check --group-column, --time-column and --max-length."
        )
    answer = partial(cross_validate_probe, task, judge.embeddings(rows), targets, folds)
    # Wrong labels mislead the judge too, so a second one learns without the worst suspects.
    losses = task.outcomes(answer()[1], targets).losses
    return answer(weights=losses <= np.quantile(losses, 1 - _SET_ASIDE, method="higher"))[1]


def suspicion(outcomes: Outcomes) -> np.ndarray:
    return -np.expm1(-outcomes.losses)


def are_suspect(task: Task, outcomes: Outcomes, odds: float = _ODDS_AGAINST) -> np.ndarray:
    """Mark the rows whose held-out answer is by far another class, but at most half of a class."""
    labels = outcomes.targets
    sizes = task.totals(labels)
    # A head favours the larger class, which is no evidence against the rows of a smaller one.
    handicap = np.maximum(sizes[outcomes.predicted] / sizes[labels], 1)
    is_doubted = outcomes.probabilities > odds * handicap * np.exp(-outcomes.losses)
    order = np.lexsort((-outcomes.losses, ~is_doubted, labels))
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - labels[order].searchsorted(labels[order])
    return is_doubted & (ranks < sizes[labels] // 2)


def are_worth_dropping(task: Task, outcomes: Outcomes) -> np.ndarray:
    """Mark all the suspects if there are many, and only the plainest of them if there are few."""
    share = are_suspect(task, outcomes).mean()
    # With few classes, wrong labels gather in each and blunt the judge, which then never gives high odds.
    highest = min(_ODDS_AGAINST * (len(task.labels) - 1), _HIGHEST_ODDS)
    odds = np.exp(np.interp(share, _SUSPECT_SHARES, np.log([highest, _ODDS_AGAINST])))
    return are_suspect(task, outcomes, odds)


def why_not_to_drop(task: Task, columns: Columns, count: int) -> str | None:
    """Say why --drop-suspects cannot judge so many labelled rows of this kind, if it cannot."""
    if not isinstance(task, Classification) or columns.pair:
        kind = "pairs of texts" if columns.pair else f"a {task.kind} task"
        return f"it is for single texts that have one class each, and not for {kind}"
    if count > (limit := min(MOST_ROWS, MOST_LOGITS // len(task.labels))):
        return f"it takes up to {limit:,} rows with this many labels"
    return None if count else "no row has a label"


def drop_suspects(
    frames: Iterable[pa.RecordBatch], rows: LabelledRows, recipe: Recipe, run: Run
) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """Return the training rows, with the weight 0 for the suspects, and a list of those for the user.

    The suspects stay among the rows so that cross-validation still scores them. It would else flatter.
    """
    train = pa.concat_batches(list(frames))
    targets = targets_as_numpy(train["label"])
    judge = Judge.of_run(rows, recipe, run, "--drop-suspects")

    def verdicts() -> np.ndarray:
        outcomes = rows.task.outcomes(out_of_fold_logits(judge, train, targets, "--drop-suspects"), targets)
        return np.stack([are_worth_dropping(rows.task, outcomes), outcomes.predicted, suspicion(outcomes)])

    is_dropped, suggestions, suspicions = judge.decided_once(
        run, [train["input_key"], train["label"]], verdicts
    )
    names = pa.array(rows.task.labels)
    listed = line_columns(train) | {
        "text": train["text"],
        "label": names.take(targets),
        "suggestion": names.take(suggestions.astype(np.int64)),
        "suspicion": suspicions,
    }
    order = np.argsort(-suspicions, kind="stable")
    suspects = pa.record_batch(listed).take(order[is_dropped[order] > 0])
    logger.info(
        f"{len(suspects):,} of the {len(train):,} training rows are left out, because their label is "
        f"suspect. {run.folder.suspects} will list them."
    )
    return assign(train, **{WEIGHT_COLUMN: weights_or_ones(train) * (1 - is_dropped)}), suspects
