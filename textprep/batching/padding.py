"""Padded inputs, for the models that cannot take ragged rows: transformers' and ONNX graphs."""

import numpy as np

from textprep.steps.lists import pad
from textprep.steps.ragged import Ragged


def padded_inputs(
    rows: Ragged, *, pad_id: int, separator_id: int | None, width: int | None = None
) -> dict[str, np.ndarray]:
    """Pad rows of ids, and return them with their mask as a model's named inputs.

    With `separator_id`, token types are added: what follows a pair's first separator has type 1.
    """
    ids, mask = pad(rows.to_arrow(), pad_id, length=width)
    inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
    if separator_id is not None:
        separators = ids == separator_id
        inputs["token_type_ids"] = ((separators.cumsum(axis=1) > separators) & mask).astype(np.int64)
    return inputs
