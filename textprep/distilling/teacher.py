"""The teacher's side of `distill`: its logits, which the run's folder keeps, and how its student compares."""

import hashlib
import logging
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa

from textprep.config.settings import DistillSettings
from textprep.data.inputs import text_columns
from textprep.errors import TextprepError
from textprep.hub import ModelFiles
from textprep.inference.model_folder import weight_files
from textprep.inference.predictor import Predictor
from textprep.runs.run import Run
from textprep.steps.ragged import Ragged
from textprep.storage import checksum
from textprep.tasks import Outcomes
from textprep.tasks.comparison import differences

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_ROWS_IN_A_FILE = 4096
_MAX_LOGITS = 2**22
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
        device = str(run.hardware.device) if run.torch_hardware else settings.device
        on_own_device = settings.model_copy(update={"device": device})
        self._predictor = Predictor.load(self.files, on_own_device, text_steps=settings.text_steps)
        self._run = run
        self._rows_judged = 0
        self.spec = self._predictor.spec
        self.has_dev_labels = False
        self.dev_outcomes: list[Outcomes] = []
        sums = [checksum(path) for path in weight_files(self.files)]
        self._identity = repr([FORMAT_VERSION, sums, self.files.config, self.spec.preprocessor.windows])
        self._identity += "sigmoid" * self.spec.applies_sigmoid
        self._identity += f"at {self.spec.temperature}" * (self.spec.temperature != 1)

    def judge(self, frames: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Give the rows in smaller frames, each with its logits."""
        size = min(_ROWS_IN_A_FILE, _MAX_LOGITS // len(self.spec.task.labels))
        for part in (frame.slice(start, size) for frame in frames for start in range(0, len(frame), size)):
            yield part, self._logits(self.spec.preprocessor(text_columns(part)))

    def time_on(self, sample: pa.RecordBatch) -> None:
        """Time the teacher on a few texts. The student will be timed on the same."""
        count = 1 + _TIMED_CHARACTERS * len(sample) // sample["text"].nbytes
        self._timed_rows = sample.slice(0, min(count, _TIMED_ROWS))
        self._costs = _costs(self._predictor, self.files, self._timed_rows)

    def unload(self) -> None:
        """Free the weights' memory for training."""
        del self._predictor

    def compare(self, student: Predictor, folder: Path, dev: Outcomes | None) -> dict[str, Any]:
        costs = _costs(student, ModelFiles.resolve(folder), self._timed_rows)
        result: dict[str, Any] = {"teacher": dict(self._costs), "student": costs}
        advice = "" if student.spec.is_ngrams else " For more speed on a CPU, export the student with --int8."
        logger.info(
            f"The student is {costs['rows_per_second'] / self._costs['rows_per_second']:.1f} times as fast "
            f"as its teacher, and takes {costs['megabytes']:.0f} MB against the teacher's "
            f"{self._costs['megabytes']:.0f} MB.{advice}"
        )
        if dev is None:
            return result
        task = student.spec.task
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
        try:
            with path.open("rb") as file:
                return np.lib.npyio.NpzFile(file)["logits"]
        except (FileNotFoundError, BadZipFile, KeyError, ValueError):
            logits = self._predictor.logits(ids)
        with self._run.folder.writing(path, may_change=True) as draft, draft.open("wb") as output:
            np.savez(output, logits=logits)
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
