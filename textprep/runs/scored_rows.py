"""Decide, before a run trains, which of its dev and test rows are scored."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from textprep.config.topics import SeenSettings
from textprep.data.inputs import blank_rows
from textprep.data.labelled import StoredInput
from textprep.data.splits.keys import DUPLICATE_KEYS, has_value
from textprep.data.splits.overlap import SeenRows, labelled_keys
from textprep.errors import TextprepError
from textprep.inference.scorer import Scorer
from textprep.runs.recipe import Recipe

if TYPE_CHECKING:
    from textprep.runs.split import Split

logger = logging.getLogger(__name__)


class CheckedTest(NamedTuple):
    """The rows of `--test`, and which of the labelled ones the model learns from."""

    rows: StoredInput
    seen: SeenRows | None  # None if the rows cannot be scored.


def checked_test(test: StoredInput, split: "Split", recipe: Recipe) -> CheckedTest:
    """Find out before training which test rows can be scored, and refuse if all of them are seen rows."""
    if not test.source.columns.labels:
        return CheckedTest(test, None)
    try:
        scorer = Scorer(recipe.task, test.source)
        for frame in recipe.task.in_slices(test.blocks.frames()):
            scorer.targets_of(frame.filter(~blank_rows(test.source.texts(frame))))
        matched = test.open().matched_to(recipe.task)
        keys = labelled_keys(matched, lambda source, frame: recipe.preprocessor(source.texts(frame)))
    except TextprepError as problem:
        logger.warning("The test rows will be predicted but not scored. %s", problem)
        return CheckedTest(test, None)
    seen = SeenRows.among(keys, split.learnt(), is_included=_includes_seen_rows(recipe))
    seen.check("test", split.training_data, "Remove them from the test data.")
    return CheckedTest(test, seen)


def seen_dev_rows(split: "Split", recipe: Recipe, like: pa.RecordBatch | None, *, is_given: bool) -> SeenRows:
    """Find the held-out rows that the model learns from, and refuse a dev file that has no others."""
    # Our own split is right about groups and times, so only its duplicates are looked for.
    keys = split.dev_keys if is_given else split.dev_keys.select(DUPLICATE_KEYS)
    if like:  # Splits that are compared must score the same rows, so only the first one's ids count.
        keys = keys.drop_columns("input_key")
    seen = SeenRows.among(keys, split.learnt(), is_included=_includes_seen_rows(recipe))
    if like:
        was_seen = has_value("text_key", like.filter(like["is_seen"])["text_key"].to_numpy())
        seen = replace(seen, is_repeated=seen.is_repeated | was_seen(keys))
    if not is_given and seen.is_seen.all():  # The user chose none of these rows, so the run goes on.
        seen = replace(seen, is_included=True)
    advice = "Remove them from the dev data." if is_given else "Remove repeated texts."
    seen.check("dev", split.training_data, advice)
    return seen


def _includes_seen_rows(recipe: Recipe) -> bool:
    """Tell whether seen rows are scored. They are in a student's run, and in one from an earlier release."""
    if isinstance(recipe.settings, SeenSettings) and recipe.rules.inherits_safeguards:
        return recipe.settings.include_seen
    return True
