"""What a student has lost and gained against its teacher."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from textprep.data.inputs import text_columns
from textprep.distilling.teacher import Teacher
from textprep.hub import ModelFiles
from textprep.inference.model_folder import weight_files
from textprep.inference.predictor import Predictor
from textprep.tasks import Outcomes
from textprep.tasks.comparison import differences

logger = logging.getLogger(__name__)

_WARM_UP_ROWS, _TIMED_CHARACTERS = 8, 15_000


@dataclass
class TeacherComparison:
    """It holds no weights, so that the teacher's memory is free for training."""

    stored: set[Path]
    has_dev_labels: bool
    _dev: Outcomes | None
    _timed_rows: pa.RecordBatch
    _costs: dict[str, float]

    @classmethod
    def of(cls, teacher: Teacher, sample: pa.RecordBatch, dev: list[Outcomes], has_dev_labels: bool) -> Self:
        rows = sample.slice(0, 1 + _TIMED_CHARACTERS * len(sample) // sample["text"].nbytes)
        costs = _costs(teacher.predictor, teacher.files, rows)
        return cls(teacher.stored, has_dev_labels, Outcomes.join(dev) if dev else None, rows, costs)

    def __call__(self, student: Predictor, folder: Path, dev: Outcomes | None) -> dict[str, Any]:
        theirs, ours = self._costs, _costs(student, ModelFiles.resolve(folder), self._timed_rows)
        result: dict[str, Any] = {"teacher": dict(theirs), "student": ours}
        logger.info(
            "The student is %.1f times as fast as its teacher, and takes %.0f MB against %.0f. "
            "For more speed on a CPU, export it with --int8.",
            ours["rows_per_second"] / theirs["rows_per_second"],
            *(costs["megabytes"] for costs in (ours, theirs)),
        )
        if not (dev and self._dev):
            return result
        task, metric = student.spec.task, student.spec.task.metrics[0]
        result["dev_targets"] = "labels" if self.has_dev_labels else "teacher"
        result["agreement"] = {metric: task.score(dev._replace(targets=self._dev.predicted))[metric]}
        logger.info("Against the teacher's answers, its %s is %.4f.", metric, result["agreement"][metric])
        if self.has_dev_labels:
            result["teacher"]["dev"] = task.score_with_intervals(self._dev)
            result["differences"] = differences(task, self._dev, dev)
            difference = result["differences"][metric]
            logger.info(
                "Against the labels, the teacher's %s is %.4f. The student's differs by %+.4f "
                "(95%% interval: %+.4f to %+.4f).",
                *(metric, result["teacher"]["dev"][metric], difference["value"], *difference["interval"]),
            )
        return result


def _costs(model: Predictor, files: ModelFiles, rows: pa.RecordBatch) -> dict[str, float]:
    def seconds(frame: pa.RecordBatch) -> float:
        start = time.perf_counter()
        model.logits(model.spec.preprocessor(text_columns(frame)))
        return time.perf_counter() - start

    seconds(rows.slice(0, _WARM_UP_ROWS))  # A model's first call sets up its tokenizer and kernels.
    size = sum(path.stat().st_size for path in weight_files(files))
    return {"rows_per_second": len(rows) / seconds(rows), "megabytes": size / 1e6}
