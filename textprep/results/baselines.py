"""What a model must beat: the trivial answer, and a linear model on character n-grams."""

from itertools import compress
from typing import Any

import numpy as np

from textprep.data.inputs import text_columns
from textprep.data.preprocessor import Preprocessor, unpadded_ids
from textprep.inference.answers import Answers
from textprep.splits.folds import FOLDS
from textprep.splits.sample import RowSample, texts_of
from textprep.tasks import Outcomes, Task
from textprep.training.linear import sparse_logits
from textprep.training.ngrams import tf_idf

BASELINE_NAMES = {"trivial": "the trivial answer", "ngrams": "a baseline on character n-grams"}
# These limits keep the baselines to a few seconds.
_MAX_TOKEN_LABEL_PRODUCT = 2.5e7
_MAX_SCORED_ROWS = 5000
_MAX_SCORED_TOKENS = 200_000
_MAX_LOGITS = 2**22
_MAX_WEIGHTS = 2**21


def score_baselines(train: RowSample, scored: list[Answers], preprocessor: Preprocessor) -> dict[str, Any]:
    """Score the baselines on a sample of each table's rows, and the model on the same rows."""
    if not scored:
        return {}
    task = train.task
    train = train.first(tokens=_MAX_TOKEN_LABEL_PRODUCT / len(task.labels), rows_a_label=2)
    samples = {answers.source: _rows_to_score(answers, preprocessor, task) for answers in scored}
    all_texts = [text for texts, _ in samples.values() for text in texts]
    logits = _logits(train, np.ones(len(train), bool), all_texts)
    tasks = dict.fromkeys(logits, task)
    results: dict[str, Any] = {}
    start = 0
    for source, (texts, outcomes) in samples.items():
        results[source] = {"train_rows": len(train), "model": brief_scores(task, outcomes)}
        for name, all_rows in logits.items():
            own = task.outcomes(all_rows[start : start + len(texts)], outcomes.targets)
            # A threshold is tuned on the first table. With no dev rows, that favours the baselines.
            tasks[name], own = tasks[name].tuned(own)
            results[source][name] = brief_scores(task, own)
        start += len(texts)
    return results


def cross_validate_baselines(train: RowSample) -> dict[str, Any] | None:
    """Return None where no row can be held out."""
    task = train.task
    train = train.first(tokens=_MAX_TOKEN_LABEL_PRODUCT / len(task.labels) / FOLDS, rows_a_label=2)
    if not train.folds:
        return None

    def predict(is_learnt: np.ndarray, is_held_out: np.ndarray) -> np.ndarray:
        logits = _logits(train, is_learnt, list(compress(train.texts, is_held_out)))
        return np.stack([logits[name] for name in BASELINE_NAMES], 1)

    targets = train.targets[train.folds.is_scored]
    results: dict[str, Any] = {"train_rows": len(train)}
    for name, logits in zip(BASELINE_NAMES, train.folds.out_of_fold(predict).swapaxes(0, 1), strict=True):
        results[name] = brief_scores(task, task.tuned(task.outcomes(logits, targets))[1])
    return results


def brief_scores(task: Task, outcomes: Outcomes) -> dict[str, Any]:
    """Leave out the loss, since only a final model is calibrated."""
    scores = task.score(outcomes)
    return {name: scores[name] for name in ("rows", *task.metrics) if name != "loss"}


def _logits(train: RowSample, is_learnt: np.ndarray, texts: list[str]) -> dict[str, np.ndarray]:
    """Fit each baseline on the marked rows, and return its logits for `texts`."""
    task = train.task
    targets = train.targets[is_learnt]
    known, new = tf_idf(list(compress(train.texts, is_learnt)), texts, _MAX_WEIGHTS // len(task.labels))
    return {
        "trivial": np.tile(task.trivial_logits(targets), (len(texts), 1)),
        "ngrams": sparse_logits(task, known, targets, new),
    }


def _rows_to_score(answers: Answers, preprocessor: Preprocessor, task: Task) -> tuple[list[str], Outcomes]:
    max_rows = min(_MAX_SCORED_ROWS, _MAX_LOGITS // len(task.labels))
    rows = np.random.default_rng(0).permutation(len(answers.outcomes.targets))[:max_rows]
    frame = answers.take(rows)
    has_ids = "input_ids" in frame.schema.names
    ids = unpadded_ids(frame).to_arrow() if has_ids else preprocessor(text_columns(frame))
    count = 1 + ids.value_lengths().to_numpy().cumsum().searchsorted(_MAX_SCORED_TOKENS)
    return texts_of(ids[:count], preprocessor.tokenizer), answers.outcomes.take(rows[:count])
