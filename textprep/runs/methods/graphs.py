"""The DataPipe graphs of a run: building them, checking a user's own, and reading their batches."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from torch.utils.data import IterDataPipe

from textprep.batching.windows import Cursor
from textprep.config.settings import FitSettings
from textprep.data.preprocessor import unpadded_ids
from textprep.data.splits.keys import input_keys
from textprep.data.weights import weights_of
from textprep.errors import TextprepError
from textprep.frames.blocks import Blocks
from textprep.inference.backend import batching_options
from textprep.model.devices import Hardware
from textprep.pipes import BatchFrames, FrameSource, ToTensors
from textprep.pipes.position import batcher_of, seek
from textprep.runs.identity import Scan
from textprep.runs.recipe import Recipe
from textprep.steps.columns import assign
from textprep.steps.ragged import Ragged
from textprep.tasks import Task
from textprep.tasks.cells import targets_as_numpy
from textprep.training.batch import TrainingBatch

_ID_COLUMNS = ("input_ids", "attention_mask")


def training_graph(rows: Blocks | IterDataPipe, recipe: Recipe) -> IterDataPipe:
    """Build the graph that shuffles and batches the rows. A user's own graph is returned as it is."""
    if not isinstance(rows, Blocks):
        return rows
    settings = recipe.settings
    size: dict[str, Any] = {"batch_size": settings.batch_size, "max_tokens": settings.max_tokens}
    batches = BatchFrames(FrameSource(rows), **size, budget="global", shuffle=True, seed=settings.seed)
    # A row that is read in windows may be longer than a batch, and then gets a batch to itself.
    batches.batching = replace(batches.batching, counted_length=settings.max_tokens)
    return ToTensors(batches, recipe.preprocessor.pad_id)


def dev_graph(rows: Blocks | IterDataPipe, recipe: Recipe, hardware: Hardware) -> IterDataPipe:
    if not isinstance(rows, Blocks):
        return rows
    options = batching_options(
        on_cpu=hardware.device.type == "cpu",
        batch_size=recipe.settings.eval_batch_size,
        longest_row=recipe.preprocessor.max_length,
    )
    batches = BatchFrames(FrameSource(rows), rank=0, replicas=1, **options)
    batches.batching = replace(batches.batching, counted_length=recipe.preprocessor.max_length)
    return ToTensors(batches, recipe.preprocessor.pad_id)


def frames_of(graph: IterDataPipe) -> Iterator[pa.RecordBatch]:
    """Give a graph's rows as they enter `batch_frames`."""
    return (step.window for step in batcher_of(graph).steps(Cursor()) if step.cursor.window_step == 1)


def checked_frames(graph: IterDataPipe, recipe: Recipe, name: str) -> Iterator[pa.RecordBatch]:
    """Give the rows of a user's graph with their input keys, and refuse those that cannot be trained on."""
    has_rows = False
    with batcher_of(graph).adjusted(rank=0, replicas=1):
        for frame in recipe.task.in_slices(frames_of(graph)):
            _check(frame, recipe, name)
            has_rows = True
            columns = [column for column in (*_ID_COLUMNS, "label") if column in frame.schema.names]
            yield assign(frame.select(columns), input_key=input_keys(frame))
    if not has_rows:
        raise TextprepError(f"The {name} data has no rows.")


def scan(batcher: BatchFrames, task: Task, *, with_plan: bool) -> Scan:
    """Read the first epoch. The digest covers the rows and, `with_plan`, how they are grouped into steps."""
    digests = {part: hashlib.sha256() for part in ("lengths", "ids", "targets", "plan")}
    found = Scan()
    for step in batcher.steps(Cursor()):
        found.steps += 1
        if with_plan:
            digests["plan"].update(step.all_rows().astype("<i8").data)
        for frame in task.in_slices([step.window]) if step.cursor.window_step == 1 else ():
            ids = Ragged.of(frame["input_ids"], "Training", "ids")
            targets = targets_as_numpy(frame["label"])
            digests["lengths"].update(ids.lengths.astype("<i8").data)
            digests["ids"].update(ids.codes.astype("<i4").data)
            digests["targets"].update(targets.astype("<f8").data)
            if (weights := weights_of(frame)) is not None:
                digests["targets"].update(weights.astype("<f4").data)
            found.rows += len(frame)
            found.totals = found.totals + task.totals(targets)
            found.longest_row = max(found.longest_row, int(ids.lengths.max()))
    found.digest = hashlib.sha256(b"".join(part.digest() for part in digests.values())).hexdigest()
    return found


def count_steps(graph: IterDataPipe, first_epoch: Scan, settings: FitSettings) -> list[int]:
    """Return the number of steps in each epoch that the run begins."""
    batcher = batcher_of(graph)
    max_steps = settings.max_steps or math.inf
    epoch_steps: list[int] = []
    while len(epoch_steps) != settings.num_epochs and sum(epoch_steps) < max_steps:
        if epoch_steps and batcher.counts_vary:
            epoch_steps.append(sum(1 for _ in batcher.steps(Cursor(len(epoch_steps)))))
        else:
            epoch_steps.append(first_epoch.steps)
    return epoch_steps


def batches_of(graph: IterDataPipe, start: Cursor | None = None) -> Iterator[TrainingBatch]:
    """Give a graph's batches without padding. They are padded on the way only if a later stage needs it."""
    seek(graph, start or Cursor())
    if type(graph) is not ToTensors:
        yield from map(_unpadded, graph)
        return
    for frame, rows, stamp in graph.selections():
        id_columns = [name for name in _ID_COLUMNS if name in frame.schema.names]
        ids = unpadded_ids(frame.select(id_columns).take(rows))
        targets = targets_as_numpy(frame["label"].take(rows))
        targets = targets.astype(np.float32) if targets.dtype.kind == "f" else targets
        weights = weights_of(frame)
        weights = None if weights is None else weights[rows].astype(np.float32)
        yield TrainingBatch(ids, targets, weights, *((stamp.step_rows, stamp.cursor) if stamp else ()))


def _unpadded(tensors: Any) -> TrainingBatch:
    if not (isinstance(tensors, dict) and {"input_ids", "attention_mask", "label"} <= tensors.keys()):
        raise TextprepError(
            "A graph for fit must end in to_tensors, and the tensors must include `input_ids` and `label`."
        )
    real = slice(int(tensors["row_mask"].sum()) if "row_mask" in tensors else None)
    ids, mask, targets = (tensors[name][real].numpy() for name in ("input_ids", "attention_mask", "label"))
    noted = getattr(tensors, "__dict__", {})  # A batch that was built anew has no notes.
    rows = Ragged(ids[mask != 0], (mask != 0).sum(axis=1))
    return TrainingBatch(rows, targets, None, noted.get("step_rows", 0), noted.get("cursor"))


def _check(frame: pa.RecordBatch, recipe: Recipe, name: str) -> None:
    if not {"input_ids", "label"} <= set(frame.schema.names):
        raise TextprepError(f"The {name} graph needs `input_ids` and `label`, but has {frame.schema.names}.")
    ids = Ragged.of(frame["input_ids"], "Training", "ids")
    labels = frame["label"]
    if not ids.lengths.all():
        raise TextprepError(
            f"The {name} data has a row with no tokens, which can come from a null text. Filter that row out."
        )
    if ids.lengths.max() > (max_length := recipe.preprocessor.longest_row):
        raise TextprepError(
            f"The {name} data has a row of {ids.lengths.max()} tokens, over max_length={max_length}, the "
            "length to which the saved model will cut texts. Truncate the row, or raise max_length."
        )
    recipe.check_ids(ids, name)
    if labels.null_count:
        raise TextprepError(f"The {name} data has a row with no label. Filter it out.")
    try:
        recipe.task.check_targets(labels)
    except TextprepError as error:
        raise TextprepError(f"The {name} data's `label` column ({labels.type}) {error}.") from None
