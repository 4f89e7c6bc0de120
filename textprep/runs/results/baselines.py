"""What a model must beat: the trivial answer, and an n-gram model on the ids that the model is shown."""

from typing import Any

import numpy as np
import pyarrow as pa

from textprep.data.inputs import text_columns
from textprep.data.preprocessor import unpadded_ids
from textprep.data.splits.folds import FOLDS
from textprep.data.splits.sample import RowSample
from textprep.data.weights import rows_to_learn
from textprep.frames.blocks import store
from textprep.inference.answers import Answers
from textprep.ngram_model.fitting import Fitter
from textprep.ngram_model.spelling import character_ngrams
from textprep.runs.methods.ngrams import ngrams_of
from textprep.runs.recipe import Recipe
from textprep.steps.ragged import Ragged
from textprep.tasks import Outcomes, Task

BASELINE_NAMES = {"trivial": "the trivial answer", "ngrams": "a baseline on n-grams"}
# These limits keep the baselines to a few seconds.
_MAX_TOKENS = 400_000
_MAX_TOKEN_LABEL_PRODUCT = 2.5e7
_MAX_SCORED_ROWS = 5000
_MAX_SCORED_TOKENS = 200_000


def score_baselines(train: RowSample, scored: list[Answers], recipe: Recipe) -> dict[str, Any]:
    """Score the baselines on a sample of each table's rows, and the model on the same rows."""
    if not scored:
        return {}
    task = train.task
    train = _rows_to_fit(train, fits=1)
    samples = {answers.source: _rows_to_score(answers, recipe) for answers in scored}
    all_ids = pa.concat_arrays([ids for ids, _ in samples.values()])
    logits = _Baselines(train, recipe).logits(np.ones(len(train), bool), all_ids)
    tasks = dict.fromkeys(logits, task)
    results: dict[str, Any] = {}
    start = 0
    for source, (ids, outcomes) in samples.items():
        ours = brief_scores(task, outcomes)
        # In a run of the n-gram method, the model is its own n-gram baseline.
        results[source] = {"train_rows": len(train), "model": ours, "trivial": None, "ngrams": ours}
        for name, all_rows in logits.items():
            own = task.outcomes(all_rows[start : start + len(ids)], outcomes.targets)
            # A threshold is tuned on the first table. With no dev rows, that favours the baselines.
            tasks[name], own = tasks[name].tuned(own)
            results[source][name] = brief_scores(task, own)
        start += len(ids)
    return results


def cross_validate_baselines(train: RowSample, recipe: Recipe) -> dict[str, Any] | None:
    """Score the baselines out of fold, or return None where no row can be held out."""
    task = train.task
    train = _rows_to_fit(train, fits=FOLDS)
    if not train.folds:
        return None
    baselines = _Baselines(train, recipe)

    def predict(is_learnt: np.ndarray, is_held_out: np.ndarray) -> np.ndarray:
        return np.stack(list(baselines.logits(is_learnt, train.ids.filter(is_held_out)).values()), 1)

    targets = train.targets[train.folds.is_scored]
    results: dict[str, Any] = {"train_rows": len(train)}
    for name, logits in zip(BASELINE_NAMES, train.folds.out_of_fold(predict).swapaxes(0, 1), strict=False):
        results[name] = brief_scores(task, task.tuned(task.outcomes(logits, targets))[1])
    return results


def brief_scores(task: Task, outcomes: Outcomes) -> dict[str, Any]:
    """Score the outcomes without the loss, since only a final model is calibrated."""
    scores = task.score(outcomes)
    return {name: scores[name] for name in ("rows", *task.metrics) if name != "loss"}


class _Baselines:
    def __init__(self, train: RowSample, recipe: Recipe) -> None:
        self._train = train
        self._ngrams = ngrams_of(recipe)
        self._spellings = None if recipe.method.is_baseline else character_ngrams(train.tokenizer)

    def logits(self, is_learnt: np.ndarray, ids: pa.Array) -> dict[str, np.ndarray]:
        """Fit each baseline on the marked rows, and return its logits for `ids`."""
        task = self._train.task
        logits = {"trivial": np.tile(task.trivial_logits(self._train.targets[is_learnt]), (len(ids), 1))}
        if self._spellings is not None:
            rows = store([rows_to_learn(self._train.rows.filter(is_learnt))])
            model = Fitter(task, rows, self._ngrams, self._spellings).fit()
            logits["ngrams"] = model.logits(Ragged.of(ids, "Scoring", "ids"))
        return logits


def _rows_to_fit(train: RowSample, *, fits: int) -> RowSample:
    tokens = min(_MAX_TOKENS, _MAX_TOKEN_LABEL_PRODUCT / len(train.task.labels) / fits)
    return train.first(tokens=tokens, rows_a_label=2)


def _rows_to_score(answers: Answers, recipe: Recipe) -> tuple[pa.Array, Outcomes]:
    max_rows = min(_MAX_SCORED_ROWS, recipe.task.rows_at_once)
    rows = np.random.default_rng(0).permutation(len(answers.outcomes.targets))[:max_rows]
    frame = answers.take(rows)
    has_ids = "input_ids" in frame.schema.names
    ids = unpadded_ids(frame).to_arrow() if has_ids else recipe.preprocessor(text_columns(frame))
    count = 1 + ids.value_lengths().to_numpy().cumsum().searchsorted(_MAX_SCORED_TOKENS)
    return ids[:count].cast(pa.large_list(pa.int32())), answers.outcomes.take(rows[:count])
