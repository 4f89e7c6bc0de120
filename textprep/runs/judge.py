"""The frozen sentence encoder by which wrong labels are found, and missing ones are guessed."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from textprep.base.hub import ModelFiles
from textprep.config.loading import changed
from textprep.config.settings import AuditSettings, FitSettings
from textprep.data.inputs import text_columns
from textprep.data.labelled import LabelledRows
from textprep.data.preprocessor import LengthCounts
from textprep.data.splits.keys import input_keys
from textprep.errors import require_torch
from textprep.inference.predictor import Predictor
from textprep.runs.defaults import FEW_SHOT
from textprep.runs.folder import read_logits
from textprep.runs.recipe import Recipe
from textprep.runs.run import Run
from textprep.steps.columns import assign
from textprep.tasks import Task

if TYPE_CHECKING:
    from textprep.model.devices import Hardware

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1


class Judge:
    """A sentence encoder, which is loaded only once it is needed."""

    def __init__(
        self,
        files: ModelFiles,
        task: Task,
        settings: FitSettings | AuditSettings,
        hardware: "Hardware | None" = None,
        known_embeddings: dict[tuple[str, int], np.ndarray] | None = None,
    ) -> None:
        self.files = files
        self.task = task
        self._settings = settings
        self._hardware = hardware
        self._known = {} if known_embeddings is None else known_embeddings

    @classmethod
    def of_run(cls, rows: LabelledRows, recipe: Recipe, run: Run, flag: str) -> "Judge":
        """Choose few-shot's own encoder, unless it has learnt labels already, and else the default one."""
        require_torch(flag)
        if recipe.method.has_sentence_head and recipe.old_labels is None:
            return cls(recipe.start, rows.task, recipe.settings, run.hardware, run.embeddings)
        settings = changed(recipe.settings, max_length=None, keep=None)  # Those suit the run's own model.
        return cls(ModelFiles.resolve(FEW_SHOT.model_for(rows)), rows.task, settings, run.torch_hardware)

    @cached_property
    def hardware(self) -> "Hardware":
        from textprep.model.devices import Hardware  # Only now, since it needs torch.

        return self._hardware or Hardware.choose(self._settings)

    @cached_property
    def encoder(self) -> Predictor:
        from textprep.runs.embedding import sentence_encoder

        with self.hardware.in_use(advice="Use --device cpu."):
            return sentence_encoder(self.files, self.task, self._settings, self.hardware)

    def tokenized(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Give the rows this encoder's ids, and the input keys of those."""
        preprocessor = self.encoder.spec.preprocessor
        rows = assign(rows, input_ids=preprocessor(text_columns(rows)))
        lengths = LengthCounts.of(preprocessor)
        lengths.add(rows["input_ids"])
        lengths.report()
        return assign(rows, input_key=input_keys(rows))

    def embeddings(self, rows: pa.RecordBatch) -> np.ndarray:
        """Embed rows that come from `tokenized`."""
        from textprep.runs.embedding import embed

        logger.info("Embedding %s rows with %s, on %s.", f"{len(rows):,}", self.files, self.hardware)
        with self.encoder.showing_progress(len(rows)) as counting:
            return embed(counting, rows, self._known)

    def decided_once(
        self, run: Run, inputs: Sequence[pa.Array], decide: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """Give every rank the first rank's verdicts on these columns of numbers, and keep them for a resume.

        Another device or number of threads would round differently, and so change the training rows.
        """
        digest = hashlib.sha256(repr([_FORMAT_VERSION, str(self.files)]).encode())
        for column in inputs:
            digest.update(column.to_numpy().tobytes())
        path = run.folder.teacher / f"{digest.hexdigest()[:32]}.npz"
        run.folder.logits_in_use.add(path)

        def read_or_decide() -> np.ndarray:
            verdicts = read_logits(path) if run.resumed_settings else None
            if verdicts is None:
                verdicts = decide()
                run.folder.write_logits(path, verdicts)
            return verdicts

        return run.ranks.on_main(read_or_decide)
