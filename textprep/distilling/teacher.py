"""The teacher's logits. They take longer than the training, so the run's folder keeps them."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa

from textprep.config.settings import DistillSettings
from textprep.data.inputs import text_columns
from textprep.errors import TextprepError
from textprep.hub import ModelFiles
from textprep.inference.model_folder import weight_files
from textprep.inference.predictor import Predictor
from textprep.runs.context import RunContext
from textprep.steps.ragged import Ragged
from textprep.storage import checksum

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_ROWS_IN_A_FILE, _MOST_LOGITS = 4096, 2**22


class Teacher:
    def __init__(self, settings: DistillSettings, context: RunContext) -> None:
        self.files, self._context = ModelFiles.resolve(settings.teacher), context
        if self.files.folder and self.files.folder.resolve() == context.folder.model.resolve():
            raise TextprepError(
                f"The student would replace its teacher in {settings.out}. Choose another --out."
            )
        on_own_device = settings.model_copy(update={"device": str(context.hardware.device)})
        self.predictor = Predictor.load(self.files, on_own_device, text_steps=settings.text_steps)
        self.spec = self.predictor.spec
        self.stored: set[Path] = set()  # The files of logits that this run has used.
        self.rows_judged = 0
        sums = [checksum(path) for path in weight_files(self.files)]
        self._identity = repr([FORMAT_VERSION, sums, self.files.config, self.spec.preprocessor.windows])

    def judge(self, frames: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """The rows in smaller frames, each with its logits."""
        size = min(_ROWS_IN_A_FILE, _MOST_LOGITS // len(self.spec.task.labels))
        for part in (frame.slice(start, size) for frame in frames for start in range(0, len(frame), size)):
            yield part, self._logits(self.spec.preprocessor(text_columns(part)))

    def _logits(self, ids: pa.Array) -> np.ndarray:
        # Named by all that decides its content, so a file is never taken for other rows or another teacher.
        rows, digest = Ragged.of(ids, "distill", "ids"), hashlib.sha256(self._identity.encode())
        digest.update(np.concatenate([rows.lengths, [-1], rows.codes]).astype("<i8").data)
        path = self._context.folder.teacher / f"{digest.hexdigest()[:32]}.npz"
        self.stored.add(path)
        self.rows_judged += len(ids)
        return self._context.ranks.on_main(lambda: self._read_or_compute(path, ids))

    def _read_or_compute(self, path: Path, ids: pa.Array) -> np.ndarray:
        try:
            with path.open("rb") as file:
                return np.lib.npyio.NpzFile(file)["logits"]
        except (FileNotFoundError, BadZipFile, KeyError, ValueError):
            logits = self.predictor.logits(ids)
        with self._context.folder.writing(path, may_change=True) as draft, draft.open("wb") as output:
            np.savez(output, logits=logits)
        logger.info("The teacher has answered for %s texts.", f"{self.rows_judged:,}")
        return logits
