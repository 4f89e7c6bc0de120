"""The teacher's side of `distill`: its logits, which the run's folder keeps, and how its student compares."""

import hashlib
import logging
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.base.hub import ModelFiles
from textprep.base.storage import checksum
from textprep.config.settings import DistillSettings
from textprep.data.inputs import text_columns
from textprep.errors import TextprepError
from textprep.inference.model_folder import ModelSpec, weight_files
from textprep.inference.predictor import Predictor
from textprep.runs.folder import read_logits
from textprep.runs.methods.base import Learner
from textprep.runs.run import Run
from textprep.steps.ragged import Ragged
from textprep.tasks import Outcomes
from textprep.tasks.comparison import differences

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_ROWS_IN_A_FILE = 4096
_WARM_UP_ROWS = 8
_TIMED_ROWS = 256
_TIMED_CHARACTERS = 15_000


class Teacher:
    def __init__(self, settings: DistillSettings, run: Run) -> None:
        self.files = ModelFiles.resolve(settings.teacher)
        if run.folder.holds_model(self.files):
            raise TextprepError(
                f"The student would replace its teacher in {settings.out}. Choose another --out."
            )
        self._predictor = Predictor.load(
            self.files, settings, run.torch_hardware, text_steps=settings.text_steps, may_add_steps=True
        )
        self._run = run
        self._rows_judged = 0
        self.spec = self._predictor.spec
        self.has_dev_labels = False
        self.label_weight = settings.label_weight
        self.dev_outcomes: list[Outcomes] = []
        sums = [checksum(path) for path in weight_files(self.files)]
        self._identity = repr([FORMAT_VERSION, sums, self.files.config, self.spec.preprocessor.windows])
        self._identity += "sigmoid" * self.spec.applies_sigmoid
        self._identity += f"at {self.spec.temperature}" * (self.spec.temperature != 1)

    def judge(self, frames: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Give the rows in smaller frames, each with its logits."""
        for part in self.spec.task.in_slices(frames, _ROWS_IN_A_FILE):
            yield part, self._logits(self.spec.preprocessor(text_columns(part)))

    def time_on(self, sample: pa.RecordBatch) -> None:
        """Time the teacher on a few texts. The student will be timed on the same."""
        count = 1 + _TIMED_CHARACTERS * len(sample) // sample["text"].nbytes
        self._timed_rows = sample.slice(0, min(count, _TIMED_ROWS))
        self._costs = _costs(self._predictor, self.files, self._timed_rows)

    def unload(self) -> None:
        """Free the weights' memory for training."""
        del self._predictor

    def compare(self, student: Learner, spec: ModelSpec, dev: Outcomes | None) -> dict[str, Any]:
        """Tell what the saved student has lost and gained. `dev` has its outcomes for the dev rows."""
        costs = _costs(
            student.predictor(spec), ModelFiles.resolve(student.run.folder.model), self._timed_rows
        )
        result: dict[str, Any] = {"teacher": dict(self._costs), "student": costs}
        can_export = student.recipe.method.has_encoder
        advice = " For more speed on a CPU, export the student with --int8." if can_export else ""
        logger.info(
            f"The student is {costs['rows_per_second'] / self._costs['rows_per_second']:.1f} times as fast "
            f"as its teacher, and takes {costs['megabytes']:.0f} MB against the teacher's "
            f"{self._costs['megabytes']:.0f} MB.{advice}"
        )
        if dev is None:
            return result
        task = spec.task
        metric = task.metrics[0]
        own = Outcomes.join(self.dev_outcomes)
        result["dev_targets"] = "labels" if self.has_dev_labels else "teacher"
        result["agreement"] = {metric: task.score(dev._replace(targets=own.predicted))[metric]}
        logger.info(
            "Against the teacher's answers, the student's %s is %.4f.", metric, result["agreement"][metric]
        )
        if self.has_dev_labels:
            result["teacher"]["dev"] = task.score_with_intervals(own)
        if self.has_dev_labels and len(dev.targets) > 1:  # One row gives a difference no interval.
            result["differences"] = differences(task, own, dev)
            difference = result["differences"][metric]
            low, high = difference["interval"]
            logger.info(
                f"Against the labels, the teacher's {metric} is {result['teacher']['dev'][metric]:.4f}. The "
                f"student's differs by {difference['value']:+.4f} (95% interval: {low:+.4f} to {high:+.4f})."
            )
        return result

    def _logits(self, ids: pa.Array) -> np.ndarray:
        # A file is named by all that decides its content, so it is never taken for other rows or teachers.
        rows = Ragged.of(ids, "distill", "ids")
        digest = hashlib.sha256(self._identity.encode())
        digest.update(np.concatenate([rows.lengths, [-1], rows.codes]).astype("<i8").data)
        path = self._run.folder.teacher / f"{digest.hexdigest()[:32]}.npz"
        self._run.folder.logits_in_use.add(path)
        self._rows_judged += len(ids)
        return self._run.ranks.on_main(lambda: self._read_or_compute(path, ids))

    def _read_or_compute(self, path: Path, ids: pa.Array) -> np.ndarray:
        if (logits := read_logits(path)) is not None:
            return logits
        logits = self._predictor.logits(ids)
        self._run.folder.write_logits(path, logits)
        logger.info("The teacher has predicted %s texts.", f"{self._rows_judged:,}")
        return logits


def _costs(model: Predictor, files: ModelFiles, rows: pa.RecordBatch) -> dict[str, float]:
    def seconds(frame: pa.RecordBatch) -> float:
        start = time.perf_counter()
        model.logits(model.spec.preprocessor(text_columns(frame)))
        return time.perf_counter() - start

    seconds(rows.slice(0, _WARM_UP_ROWS))  # A model's first call sets up its tokenizer and kernels.
    size = sum(path.stat().st_size for path in weight_files(files))
    return {"rows_per_second": len(rows) / seconds(rows), "megabytes": size / 1e6}
