"""What models' runs tell of the rows to score: which ones were learnt, and which ones share a group."""

import logging
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from textprep.data.inputs import RowFilter
from textprep.data.labelled import StoredInput
from textprep.data.splits.keys import KeyMaker
from textprep.data.splits.overlap import (
    SeenRows,
    labelled_keys,
    why_unchecked,
    with_split_columns,
    without_rows,
)
from textprep.inference.predictor import Predictor

logger = logging.getLogger(__name__)


def rows_to_score(
    models: Sequence[Predictor], inputs: Sequence[StoredInput], *, include_seen: bool
) -> tuple[list[StoredInput], dict[str, Any]]:
    """Leave out the rows that any of the models has learnt from. Also return the entries that count them.

    `inputs` has each model's view of the same rows.
    """
    found = []
    for model, rows in zip(models, inputs, strict=True):
        history = model.history
        source = with_split_columns(rows.open(), history)
        if not include_seen and (reason := why_unchecked(source, history, model.files)):
            logger.warning("%s, so textprep cannot check that these rows are new to that model.", reason)
        if history:
            keys = labelled_keys(source, model.ids_of)
            found.append((model, SeenRows.among(keys, history.learnt(), is_included=include_seen)))
    if not found:
        return list(inputs), {"seen_rows": 0, "include_seen": include_seen}
    seen = reduce(or_, (own for _, own in found))
    names = dict.fromkeys(str(model.files) for model, own in found if (own.is_seen | own.is_old).any())
    advice = "Score the model on rows that it has not seen."
    seen.check("labelled", f"the training data of {' or '.join(names)}", advice)
    blocks = without_rows(inputs[0], ~seen.is_scored).blocks
    return [StoredInput(rows.source, blocks) for rows in inputs], seen.entries


def row_groups(models: Sequence[Predictor], rows: StoredInput) -> np.ndarray | None:
    """Number each labelled row's group, if a model's run had a group column that these rows have too."""
    source = rows.source
    for model in models:
        source = with_split_columns(source, model.history)
    if "group" not in source.split_by:
        return None
    labelled = map(RowFilter(source), rows.blocks.frames())
    parts = [KeyMaker(requires_times=False)(frame)["group"].to_numpy() for frame in labelled if len(frame)]
    groups = np.concatenate(parts)
    if (count := len(np.unique(groups))) > 1:
        logger.info(f"The intervals allow for the {count:,} groups in {source.split_by['group']!r}.")
    return groups
