"""One pass over a graph's plan before training: its size, its faults and its fingerprint."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from textprep.batching.windows import Cursor
from textprep.errors import TextprepError
from textprep.frames.labels import Task, targets_as_numpy
from textprep.pipes.batch import BatchFrames
from textprep.steps.ragged import Ragged


@dataclass
class Survey:
    steps: int
    rows: int
    longest_row: int
    digest: str
    target_sums: np.ndarray  # Rows of each class or label; in regression, the sum of the scores.
    spread: float  # The standard deviation of the scores, in regression.


def survey(batcher: BatchFrames, task: Task, *, name: str, max_length: int, vocab_size: int) -> Survey:
    """The digest covers the rows and, for training, how the first epoch groups them into steps."""
    digests = {part: hashlib.sha256() for part in ("lengths", "ids", "targets", "plan")}
    steps = rows = longest = 0
    sums, squares, origin = np.zeros(len(task.labels)), 0.0, None
    for step in batcher.steps(Cursor()):
        steps += 1
        if name == "train":
            digests["plan"].update(step.all_rows().astype("<i8").data)
        if step.cursor.window_step > 1:
            continue
        ids = _checked_ids(step.window, name, max_length, vocab_size)
        targets = _targets(step.window, task, name)
        digests["lengths"].update(ids.lengths.astype("<i8").data)
        digests["ids"].update(ids.codes.astype("<i4").data)
        digests["targets"].update(targets.astype("<f8").data)
        rows, longest = rows + len(targets), max(longest, int(ids.lengths.max()))
        if task.kind == "classification":
            sums += np.bincount(targets, minlength=len(sums))
        else:
            sums += targets.sum(axis=0, dtype=np.float64)
        if task.kind == "regression":
            origin = float(targets[0]) if origin is None else origin  # Keeps the squares small.
            squares += float(((targets.astype(np.float64) - origin) ** 2).sum())
    if not rows:
        raise TextprepError(f"The {name} data has no rows.")
    variance = 0.0 if origin is None else squares / rows - (sums[0] / rows - origin) ** 2
    digest = hashlib.sha256(b"".join(part.digest() for part in digests.values())).hexdigest()
    return Survey(steps, rows, longest, digest, sums, max(variance, 0.0) ** 0.5 or 1.0)


def planned_order(batcher: BatchFrames) -> np.ndarray:
    """The rows' numbers in the stream, in the order of the batches."""
    order, start, end = [], 0, 0
    for step in batcher.steps(Cursor()):
        if step.cursor.window_step == 1:
            start, end = end, end + len(step.window)
        order.append(start + step.all_rows())
    return np.concatenate(order)


def _checked_ids(frame: pa.RecordBatch, name: str, max_length: int, vocab_size: int) -> Ragged:
    if not {"input_ids", "label"} <= set(frame.schema.names):
        raise TextprepError(f"The {name} graph needs `input_ids` and `label`, but has {frame.schema.names}.")
    ids = Ragged.of(frame["input_ids"], "Training", "ids")
    if not ids.lengths.all():
        raise TextprepError(f"The {name} data has a row with no tokens, as a null text gives. Filter it out.")
    if ids.lengths.max() > max_length:
        raise TextprepError(
            f"The {name} data has a row of {ids.lengths.max()} tokens, over max_length={max_length}. "
            "Truncate it, or raise max_length: the saved model will cut texts there."
        )
    if ids.codes.min() < 0 or ids.codes.max() >= vocab_size:
        raise TextprepError(
            f"The {name} data has ids outside the model's {vocab_size:,}. Use the model's own tokenizer."
        )
    return ids


def _targets(frame: pa.RecordBatch, task: Task, name: str) -> np.ndarray:
    column, classes = frame["label"], len(task.labels)
    if column.null_count:
        raise TextprepError(f"The {name} data has a row with no label. Filter it out.")
    if task.kind == "multi-label":
        if pa.types.is_fixed_size_list(column.type) and column.type.list_size == classes:
            return targets_as_numpy(column)
        wanted = f"fixed-size lists of {classes} zeros and ones"
    elif task.kind == "regression":
        is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
        if is_number and np.isfinite(column.to_numpy()).all():
            return column.to_numpy()
        wanted = "finite numbers"
    else:
        if pa.types.is_integer(column.type) and np.isin(column.to_numpy(), range(classes)).all():
            return column.to_numpy().astype(np.int64)
        wanted = f"class numbers from 0 to {classes - 1}, as encode_labels gives"
    raise TextprepError(f"The {name} data's `label` column ({column.type}) must hold {wanted}.")
