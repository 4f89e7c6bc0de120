"""What a model must beat: the trivial answer, and a linear model on character n-grams."""

from itertools import compress
from typing import Any

import numpy as np

from textprep.data.inputs import text_columns
from textprep.data.ngrams import tf_idf
from textprep.data.preprocessor import Preprocessor, unpadded_ids
from textprep.runs.sample import Sample, texts_of
from textprep.runs.scored import Scored
from textprep.tasks import Outcomes, Task
from textprep.training.linear import FOLDS, out_of_fold, sparse_logits

# The work grows with tokens times labels. These keep it to a few seconds.
_MOST_WORK, _MOST_SCORED_ROWS, _MOST_SCORED_TOKENS, _MOST_LOGITS = 2.5e7, 5000, 200_000, 2**22
_MOST_WEIGHTS = 2**21
Baselines = dict[str, dict[str, Any]]  # By split, and then by name.


def score_baselines(train: Sample, splits: dict[str, Scored], preprocessor: Preprocessor) -> Baselines:
    """Each split's entry also has the model's scores on the same rows, which may be a sample."""
    if not splits:
        return {}
    task, train = train.task, train.first(tokens=_MOST_WORK / len(train.task.labels), rows_a_label=2)
    rows = {name: _rows_to_score(scored, preprocessor, task) for name, scored in splits.items()}
    logits = _logits(train, np.ones(len(train), bool), [text for texts, _ in rows.values() for text in texts])
    results, start = {}, 0
    tasks = dict.fromkeys(logits, task)
    for split, (texts, outcomes) in rows.items():
        entry = {"train_rows": len(train), "model": brief_scores(task, outcomes)}
        for name, all_rows in logits.items():
            own = task.outcomes(all_rows[start : start + len(texts)], outcomes.targets)
            # A threshold is tuned on the first split. With no dev rows, that favours the baselines.
            tasks[name], own = tasks[name].tuned(own)
            entry[name] = brief_scores(task, own)
        results[split], start = entry, start + len(texts)
    return results


def cross_validate_baselines(train: Sample) -> dict[str, Any]:
    task, train = train.task, train.first(tokens=_MOST_WORK / len(train.task.labels) / FOLDS, rows_a_label=2)

    def predict(held_out: np.ndarray) -> np.ndarray:
        return np.stack(list(_logits(train, ~held_out, list(compress(train.texts, held_out))).values()), 1)

    logits = out_of_fold(train.folds, predict).swapaxes(0, 1)
    outcomes = (task.tuned(task.outcomes(own, train.targets))[1] for own in logits)
    trivial, ngrams = (brief_scores(task, own) for own in outcomes)
    return {"train_rows": len(train), "trivial": trivial, "ngrams": ngrams}


def brief_scores(task: Task, outcomes: Outcomes) -> dict[str, Any]:
    """Without the loss, since only a final model is calibrated."""
    scores = task.score(outcomes)
    return {name: scores[name] for name in ("rows", *task.metrics) if name != "loss"}


def _logits(train: Sample, used: np.ndarray, texts: list[str]) -> dict[str, np.ndarray]:
    task = train.task
    targets, width = train.targets[used], _MOST_WEIGHTS // len(task.labels)
    known, new = tf_idf(list(compress(train.texts, used)), texts, width)
    return {
        "trivial": np.tile(task.trivial_logits(targets), (len(texts), 1)),
        "ngrams": sparse_logits(task, known, targets, new),
    }


def _rows_to_score(scored: Scored, preprocessor: Preprocessor, task: Task) -> tuple[list[str], Outcomes]:
    most = min(_MOST_SCORED_ROWS, _MOST_LOGITS // len(task.labels))
    rows = np.random.default_rng(0).permutation(len(scored.outcomes.targets))[:most]
    frame = scored.take(rows)
    has_ids = "input_ids" in frame.schema.names
    ids = unpadded_ids(frame).to_arrow() if has_ids else preprocessor(text_columns(frame))
    count = 1 + ids.value_lengths().to_numpy().cumsum().searchsorted(_MOST_SCORED_TOKENS)
    return texts_of(ids[:count], preprocessor.tokenizer), scored.outcomes.take(rows[:count])
