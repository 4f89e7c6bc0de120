"""Keep the rows that trained models have learnt from out of those models' scores."""

import logging
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from textprep.data.labelled import StoredInput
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
