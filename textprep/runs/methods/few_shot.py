"""`--method few-shot`: train a sentence encoder, from a linear head fitted on its frozen embeddings."""

import logging
import re
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from textprep.data.descriptions import name_in_words
from textprep.data.weights import WEIGHT_COLUMN
from textprep.frames.blocks import Blocks, store
from textprep.runs.defaults import FEW_ROWS_A_LABEL
from textprep.runs.methods.encoder import EncoderLearner
from textprep.runs.methods.probe import Probe
from textprep.steps.columns import assign

logger = logging.getLogger(__name__)


class FewShotLearner(EncoderLearner):
    @cached_property
    def _label_names(self) -> pa.RecordBatch | None:
        """Return each label's name as one more row, if the rows are few and the names are words."""
        task = self.recipe.task
        names = list(map(name_in_words, task.labels))
        is_wanted = self.recipe.learns_label_names and not self.recipe.columns.pair
        has_few_rows = self.split.lengths.rows < FEW_ROWS_A_LABEL * len(names)
        are_words = all(re.search(r"[^\W\d]{3}|[^\W\x00-\x7f]", name) for name in names)
        if not (is_wanted and task.has_classes and has_few_rows and are_words):
            return None
        logger.info("Each label's name, such as %r, is added as one more training text.", names[0][:60])
        ids = self.recipe.preprocessor([pa.array(names)])
        return pa.record_batch({"input_ids": ids, "label": task.each_label()})

    def _training_rows(self, rows: Blocks) -> Blocks:
        if self._label_names is None:
            return rows
        frames = list(rows.frames())
        schema = frames[0].schema
        names = assign(self._label_names, **{WEIGHT_COLUMN: np.ones(len(self._label_names))})
        return store([*frames, names.select(schema.names).cast(schema)])

    def _start_new_head(self) -> None:
        probe = self._probe()
        self._model.output_layer.load_state_dict(probe.output_layer())
        if self.recipe.further_fits_build_on_first:
            # The penalty sets the scale of the logits, and all fits share a temperature and the thresholds of
            # --abstain.
            self.recipe = replace(self.recipe, head_penalty=probe.penalty)

    def _keep_head(self) -> None:
        if self.split.dev is None and self.recipe.may_cross_validate and not self.run.folder.is_fold:
            self._probe()

    def _probe(self) -> Probe:
        """Fit a head to the frozen embeddings. Its out-of-fold answers stand in for dev rows."""
        sample = replace(self.split.sample, task=self.task)
        encoder = self.predictor(self.training_spec)
        probe = Probe(encoder, sample, self.run.embeddings, self._label_names, self.recipe.head_penalty)
        self.run.embeddings.clear()
        self._out_of_fold = probe.answers
        return probe

    def _freeze(self) -> None:
        """Freeze the embedding tables too.

        A few rows would train only the words that they contain, which would then no longer resemble their
        synonyms.
        """
        for part in self._model.modules():
            if isinstance(part, torch.nn.Embedding):
                part.requires_grad_(False)
        super()._freeze()
