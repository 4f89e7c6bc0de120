"""`--label-descriptions`: turn descriptions and unlabelled texts into rows that any method can learn from."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from textprep.data.inputs import text_columns, with_targets
from textprep.data.labelled import LabelledRows
from textprep.data.splits.keys import KeyMaker
from textprep.frames.blocks import store
from textprep.runs.defaults import most_guesses
from textprep.runs.judge import Judge
from textprep.runs.recipe import Recipe
from textprep.runs.run import Run
from textprep.steps.columns import assign
from textprep.steps.ragged import Ragged
from textprep.training.guessing import UNLABELLED, guess_labels, unit

logger = logging.getLogger(__name__)

# The texts that are kept from the model, to measure how sure it is of ordinary new texts.
_SHARE_UNLEARNT = 0.1
_FEWEST_UNLEARNT = 20
_MOST_UNLEARNT = 1000


class Guesses(NamedTuple):
    frames: list[pa.RecordBatch]  # The descriptions and the guessed rows, with ids, keys and targets.
    unlearnt_ids: pa.Array | None  # Of texts that the model does not learn from, if there are enough.
    counts: dict[str, int]  # For metrics.json.


def guess(labelled: Iterable[pa.RecordBatch], rows: LabelledRows, recipe: Recipe, run: Run) -> Guesses:
    """Label a sample of the unlabelled texts, by the descriptions and by the `labelled` training rows."""
    described = _description_rows(rows, recipe)
    counts = {"descriptions": len(described), "guessed_rows": 0}
    known = _sample(labelled, recipe, run)
    pool = _unlabelled_rows(rows, known, recipe, run)
    if pool is None:
        return Guesses([described], None, counts)
    judge = Judge.of_run(rows, recipe, run, "--label-descriptions")
    parts = [assign(pool, label=np.full(len(pool), UNLABELLED)), *filter(None, [known]), described]
    judged = pa.concat_batches([part.select(["text", "label", "input_key"]) for part in parts])

    def verdicts() -> np.ndarray:
        embeddings = judge.embeddings(judge.tokenized(judged))
        texts, descriptions = np.split(embeddings, [-len(described)])
        meanings = rows.task.as_matrix(described["label"].to_numpy()).T @ unit(descriptions)
        labels = judged["label"].to_numpy()[: len(texts)]
        return guess_labels(texts, labels, meanings)[labels == UNLABELLED].argmax(axis=1)

    pool = assign(pool, label=judge.decided_once(run, [judged["input_key"], judged["label"]], verdicts))
    spared = int(np.clip(_SHARE_UNLEARNT * len(pool), _FEWEST_UNLEARNT, _MOST_UNLEARNT))
    spared = spared if len(pool) >= 2 * spared else 0
    guessed = pool[spared:][: most_guesses(rows.task)]
    logger.info(
        f"The model learns from {len(guessed):,} texts whose labels are guessed from the descriptions."
    )
    unlearnt_ids = pool["input_ids"][:spared] if spared else None
    return Guesses([guessed, described], unlearnt_ids, counts | {"guessed_rows": len(guessed)})


def _description_rows(rows: LabelledRows, recipe: Recipe) -> pa.RecordBatch:
    assert rows.descriptions
    [described] = with_targets([_encoded(rows.descriptions.rows, recipe)], rows.task)
    # They need every column that the other training rows have. No split ever reads these values.
    fillers = {"group": described["text_key"], "time": np.zeros(len(described))}
    return assign(described, **{role: fillers[role] for role in rows.split_by})


def _unlabelled_rows(
    rows: LabelledRows, known: pa.RecordBatch | None, recipe: Recipe, run: Run
) -> pa.RecordBatch | None:
    """Draw different unlabelled texts, in random order, apart from those that `known` has labels for."""
    pool = _sample(
        (frame.filter(frame["label"].is_null()) for frame in rows.train.blocks.frames()), recipe, run
    )
    if pool is None:
        return None
    pool = _encoded(pool, recipe)
    pool = pool.take(np.sort(np.unique(pool["input_key"], return_index=True)[1]))
    return (pool.filter(~np.isin(pool["input_key"], known["input_key"])) if known else pool) or None


def _sample(frames: Iterable[pa.RecordBatch], recipe: Recipe, run: Run) -> pa.RecordBatch | None:
    """Draw one frame of rows at random, which bounds the time for embedding them."""
    return next(store(frames, folder=run.scratch).frames(seed=[recipe.settings.seed]), None)


def _encoded(rows: pa.RecordBatch, recipe: Recipe) -> pa.RecordBatch:
    rows = assign(
        rows, input_ids=recipe.preprocessor(text_columns(rows)), is_guessed=np.ones(len(rows), bool)
    )
    recipe.check_ids(Ragged.of(rows["input_ids"], "Training", "ids"), "train")
    return KeyMaker(recipe.settings.seed)(rows)
