"""A trained model at work on a stream of rows."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from textprep.batching.plan import plan_batches
from textprep.config.settings import DeviceSettings, PredictSettings
from textprep.data.inputs import Input, Tally, blank_rows
from textprep.data.preprocessor import LengthCounts
from textprep.errors import TextprepError
from textprep.frames.origin import without_origin
from textprep.hub import ModelFiles
from textprep.inference.backend import Backend, batching_options
from textprep.inference.model_folder import ModelSpec, onnx_file
from textprep.inference.onnx_backend import OnnxBackend
from textprep.inference.scorer import Scorer
from textprep.steps.ragged import Ragged

if TYPE_CHECKING:
    from textprep.model.classifier import Classifier

logger = logging.getLogger(__name__)

_MOST_LOGITS = 2**22  # At one time, so that memory stays flat with thousands of labels.


@dataclass(frozen=True)
class LoadedModel:
    spec: ModelSpec
    backend: Backend
    batch_size: int | None = None

    @classmethod
    def load(cls, files: ModelFiles, settings: DeviceSettings) -> Self:
        spec = ModelSpec.load(files)
        if isinstance(settings, PredictSettings):
            if settings.task not in (None, spec.task.kind):
                raise TextprepError(f"This model was trained for {spec.task.kind}. Leave out --task.")
            separator = settings.label_separator or spec.task.separator
            spec = replace(spec, task=replace(spec.task, separator=separator, decimal=settings.decimal))
        backend = _backend(files, spec, settings)
        logger.info("Running %s on %s.", files, backend)
        return cls(spec, backend, settings.eval_batch_size)

    def logits(self, ids: pa.Array) -> np.ndarray:
        """In input order, though rows of like length are batched together."""
        logits = np.empty((len(ids), len(self.spec.task.labels)), np.float32)
        options = batching_options(
            on_cpu=self.backend.on_cpu,
            batch_size=self.batch_size,
            max_length=self.spec.preprocessor.max_length,
        )
        plan = plan_batches(ids.value_lengths().to_numpy(), **options)
        batches = (Ragged.of(ids.take(rows), "Prediction", "ids") for rows in plan)
        for rows, outputs in zip(plan, self.backend.run(batches), strict=True):
            logits[rows] = outputs.logits
        if not np.isfinite(logits).all():
            raise TextprepError(
                "The model's outputs are not finite. Its weights may be damaged: copy or download it again. "
                "If they only overflow in fp16, use --precision bf16 or fp32."
            )
        return logits

    def predict(self, source: Input, scorer: Scorer | None = None) -> Iterator[pa.RecordBatch]:
        """One row for each input row: its own columns, then the task's answers."""
        for frame, blank, ids in self._encoded(source):
            logits = self.logits(ids)
            if scorer is not None:
                scorer.add_if_readable(frame.filter(~blank), logits)
            answers = self.spec.task.answers(logits)
            if blank.any():
                answers = answers.take(pa.array((~blank).cumsum() - 1, mask=blank))
            yield _side_by_side(without_origin(frame), answers)

    def evaluate(self, source: Input) -> dict:
        scorer = Scorer(self.spec.task, source)
        for frame, blank, ids in self._encoded(source):
            # The labels first, so that an unknown one is refused before the model spends its time.
            known, targets = scorer.targets_of(frame.filter(~blank))
            scorer.add(self.logits(ids.filter(known)), targets)
        return scorer.scores()

    def _encoded(self, source: Input) -> Iterator[tuple[pa.RecordBatch, np.ndarray, pa.Array]]:
        """Each frame, which of its rows are blank, and the ids of the others."""
        preprocessor, most_rows = self.spec.preprocessor, max(1, _MOST_LOGITS // len(self.spec.task.labels))
        empty, lengths = Tally(), LengthCounts(preprocessor.max_length)
        for whole in source.frames:
            for frame in (whole.slice(start, most_rows) for start in range(0, len(whole) or 1, most_rows)):
                texts = source.texts(frame)
                blank = blank_rows(texts)
                empty.add(frame, blank)
                ids = preprocessor([column.filter(~blank) for column in texts])
                lengths.add(ids)
                yield frame, blank, ids
        empty.report("with no text got no prediction")
        lengths.report()


def load_weights(files: ModelFiles, spec: ModelSpec) -> "Classifier":
    from textprep.model.loading import load_classifier  # Only now, since an export needs no torch.

    separator_id = spec.preprocessor.separator_id
    return load_classifier(files, len(spec.task.labels), keep_head=True, separator_id=separator_id).eval()


def _backend(files: ModelFiles, spec: ModelSpec, settings: DeviceSettings) -> Backend:
    if graph := onnx_file(files):
        if settings.device not in ("auto", "cpu"):
            logger.warning("An export runs on the CPU. For %s, use the model's own folder.", settings.device)
        return OnnxBackend(
            graph, pad_id=spec.preprocessor.pad_id, separator_id=spec.preprocessor.separator_id
        )
    from textprep.inference.torch_backend import TorchBackend
    from textprep.model.devices import Hardware

    hardware = Hardware.choose(settings)
    with hardware.in_use(advice="Use --device cpu."):
        return TorchBackend(load_weights(files, spec).to(hardware.device), hardware)


def _side_by_side(inputs: pa.RecordBatch, answers: pa.RecordBatch) -> pa.RecordBatch:
    """An input column that has the name of an answer is kept, as `input_NAME`."""
    ours, names = set(answers.schema.names), []
    taken = {*inputs.schema.names, *ours}
    for name in inputs.schema.names:
        if name in ours:
            while name in taken:
                name = f"input_{name}"
        names.append(name)
    return pa.record_batch([*inputs.columns, *answers.columns], names=[*names, *answers.schema.names])
