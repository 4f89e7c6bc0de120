"""A trained model at work on a stream of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.utils.data import IterDataPipe

from textprep.app.encoder import Encoder
from textprep.app.inputs import Input, Tally, blank_rows
from textprep.app.saved_model import SavedModel
from textprep.batching.plan import plan_batches
from textprep.config.settings import DeviceSettings
from textprep.errors import TextprepError
from textprep.frames.blocks import Blocks
from textprep.frames.labels import Task, label_cells, targets_as_numpy
from textprep.frames.origin import place, without_origin
from textprep.pipes import BatchFrames, FrameSource, ToTensors
from textprep.steps.lists import pad
from textprep.training import objective
from textprep.training.devices import Hardware
from textprep.training.inference import outputs_of

# A CPU is fastest while a batch's states stay in its cache.
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 1024, 4096


@dataclass(frozen=True)
class Predictor:
    saved: SavedModel
    hardware: Hardware
    settings: DeviceSettings

    def outputs(self, texts: list[pa.Array]) -> Tensor:
        """In input order, though rows of like length are batched together."""
        encoder = self.saved.encoder
        ids = encoder(texts)
        if not len(ids):
            return torch.empty(0, len(self.saved.task.labels))
        batching = _batching(encoder, self.settings, self.hardware)
        plan = plan_batches(ids.value_lengths().to_numpy(), **batching)
        batches = (pad(ids.take(rows), encoder.pad_id) for rows in plan)
        return plan.restore_order(torch.cat(outputs_of(self.saved.model, batches, self.hardware)))

    def predict(self, source: Input, scorer: "Scorer | None" = None) -> Iterator[pa.RecordBatch]:
        """One row for each input row: its own columns, `prediction` and the probabilities."""
        for frame, blank, texts in _texts_of(source):
            outputs = self.outputs(texts)
            if scorer is not None:
                scorer.add_if_readable(frame.filter(~blank), outputs)
            places = pa.array((~blank).cumsum() - 1, mask=blank)
            yield _beside(without_origin(frame), _answers(self.saved.task, outputs).take(places))

    def evaluate(self, source: Input) -> dict[str, Any]:
        scorer = Scorer(self.saved.task, source)
        for frame, blank, texts in _texts_of(source):
            # The labels first, so that an unknown one is refused before the model spends its time.
            known, targets = scorer.targets_of(frame.filter(~blank))
            scorer.add(self.outputs(texts)[known], targets)
        return scorer.scores()


class Scorer:
    """Collects a source's outputs and targets."""

    def __init__(self, task: Task, source: Input) -> None:
        self._task, self._source = task, source
        self._parts: list[tuple[Tensor, Tensor]] = []
        self._unlabelled = Tally()
        self._problem: TextprepError | None = None

    def targets_of(self, frame: pa.RecordBatch) -> tuple[np.ndarray, Tensor]:
        """Which rows have a label, and those rows' targets."""
        cells = label_cells(frame, self._source.columns.labels)
        known = cells.is_valid().to_numpy(zero_copy_only=False)
        self._unlabelled.add(frame, ~known)
        targets = self._task.targets(cells.filter(known), partial(place, frame.filter(known)))
        return known, torch.tensor(targets_as_numpy(targets))

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        self._parts.append((outputs, targets))

    def add_if_readable(self, frame: pa.RecordBatch, outputs: Tensor) -> None:
        """Labels that cannot be scored end the scoring, not the predicting."""
        try:
            known, targets = self.targets_of(frame)
        except TextprepError as error:
            self._problem = self._problem or error
        else:
            self.add(outputs[known], targets)

    def scores(self) -> dict[str, Any]:
        if self._problem:
            raise self._problem
        self._unlabelled.report("with no label left out")
        if not any(len(outputs) for outputs, _ in self._parts):
            raise TextprepError(
                f"{self._source.name} has no rows with both a text and a label. Use predict on it."
            )
        return objective.score(self._task, *map(torch.cat, zip(*self._parts, strict=True)))


def evaluation_graph(
    rows: Blocks, encoder: Encoder, settings: DeviceSettings, hardware: Hardware
) -> IterDataPipe:
    batches = BatchFrames(FrameSource(rows), **_batching(encoder, settings, hardware))
    return ToTensors(batches, encoder.pad_id, columns=["input_ids", "label"])


def _batching(encoder: Encoder, settings: DeviceSettings, hardware: Hardware) -> dict[str, Any]:
    if settings.eval_batch_size:
        return {"batch_size": settings.eval_batch_size, "buckets": "sorted"}
    tokens = _CPU_BATCH_TOKENS if hardware.device.type == "cpu" else _GPU_BATCH_TOKENS
    return {"max_tokens": max(tokens, encoder.max_length)}


def _texts_of(source: Input) -> Iterator[tuple[pa.RecordBatch, np.ndarray, list[pa.Array]]]:
    """Each frame, which of its rows are blank, and the texts of the others."""
    empty = Tally()
    for frame in source.frames:
        texts = source.texts(frame)
        blank = blank_rows(texts)
        empty.add(frame, blank)
        yield frame, blank, [column.filter(~blank) for column in texts]
    empty.report("with no text got no prediction")


def _answers(task: Task, outputs: Tensor) -> pa.RecordBatch:
    predicted = objective.predictions(task, outputs)
    if task.kind == "regression":
        return pa.record_batch({"prediction": predicted})
    names = pa.array(task.labels)
    if task.kind == "classification":
        prediction = names.take(predicted)
    else:
        offsets = np.append(0, predicted.sum(axis=1).cumsum())
        prediction = pa.LargeListArray.from_arrays(offsets, names.take(predicted.nonzero()[1]))
    chances = zip(task.labels, objective.probabilities(task, outputs).T, strict=True)
    return pa.record_batch({"prediction": prediction, **{f"probability_{name}": p for name, p in chances}})


def _beside(inputs: pa.RecordBatch, answers: pa.RecordBatch) -> pa.RecordBatch:
    """An input column that has the name of an answer is kept, as `input_NAME`."""
    taken, names = {*inputs.schema.names, *answers.schema.names}, []
    for name in inputs.schema.names:
        if name in answers.schema.names:
            while name in taken:
                name = f"input_{name}"
        names.append(name)
    return pa.record_batch([*inputs.columns, *answers.columns], names=[*names, *answers.schema.names])
