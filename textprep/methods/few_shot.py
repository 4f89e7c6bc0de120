"""`--method few-shot`: train a sentence encoder, from a linear head fitted on its frozen embeddings."""

import logging
import re
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
import torch

from textprep.config.settings import TrainSettings
from textprep.config.topics import SENTENCE_MODEL
from textprep.data.labelled import LabelledRows
from textprep.data.language import MULTILINGUAL_SENTENCE_MODEL, is_english
from textprep.frames.blocks import Blocks, store
from textprep.hub import ModelFiles
from textprep.methods.choices import Choices
from textprep.methods.encoder import EncoderMethod
from textprep.methods.probe import Probe
from textprep.model.classifier import Classifier

logger = logging.getLogger(__name__)

FEW_ROWS_A_LABEL = 50
_USEFUL_DEV_ROWS = 500  # An accuracy on these is still uncertain by three points either way.
_SETTINGS_THAT_WANT_DEV = ("dev", "dev_fraction", "group_column", "time_column", "patience", "target_score")
_FEW_ROWS = 10_000
_EPOCHS_FOR_FEW_ROWS = 5


class FewShot(EncoderMethod):
    default_model = SENTENCE_MODEL
    multilingual_model = MULTILINGUAL_SENTENCE_MODEL
    has_sentence_head = True

    @classmethod
    def offer_data_defaults(
        cls, choices: Choices, start: ModelFiles, rows: LabelledRows, mean_length: float
    ) -> None:
        if str(start) == SENTENCE_MODEL and not is_english(rows.sample()["text"].to_pylist()):
            logger.warning(
                f"Much of the text is not English, and {SENTENCE_MODEL} knows only English. "
                f"Add --model {MULTILINGUAL_SENTENCE_MODEL}."
            )
        # A model that keeps its head has no cross-validation to stand in for dev rows.
        may_skip_dev = rows.needs_labels and not start.has_sentence_head
        is_dev_small = choices.settings.dev_fraction * rows.count < _USEFUL_DEV_ROWS
        if may_skip_dev and is_dev_small and choices.is_open(*_SETTINGS_THAT_WANT_DEV):
            logger.info(
                "Every row is used for training, since there would be too few dev rows for a reliable "
                "score. To hold out dev rows anyway, give --dev-fraction."
            )
            choices.offer(dev_fraction=0.0)
        super().offer_data_defaults(choices, start, rows, mean_length)

    @classmethod
    def _epochs_for_few_rows(cls, rows: int, step_rows: float, labels: int) -> float:
        return _EPOCHS_FOR_FEW_ROWS if rows < _FEW_ROWS else 0

    @cached_property
    def _label_names(self) -> pa.RecordBatch | None:
        """With few rows, each label's name is one more text of that label. Codes such as P1 are not."""
        task = self.recipe.task
        names = [" ".join(re.sub(r"^\d+: |(?<=[a-z])(?=[A-Z])|[_/.-]", " ", x).split()) for x in task.labels]
        is_wanted = isinstance(self.settings, TrainSettings) and self.settings.method == "few-shot"
        has_few_rows = self.split.lengths.rows < FEW_ROWS_A_LABEL * len(names)
        are_words = all(re.search(r"[^\W\d]{3}|[^\W\x00-\x7f]", name) for name in names)
        if not (is_wanted and task.has_classes and has_few_rows and are_words) or self.recipe.columns.pair:
            return None
        logger.info("Each label's name, such as %r, is added as one more training text.", names[0][:60])
        ids = self.recipe.preprocessor([pa.array(names)])
        return pa.record_batch({"input_ids": ids, "label": task.each_label()})

    def _training_rows(self, rows: Blocks) -> Blocks:
        if self._label_names is None:
            return rows
        frames = list(rows.frames())
        return store([*frames, self._label_names.cast(frames[0].schema)])

    def _start_new_head(self, model: Classifier) -> None:
        sample = replace(self.split.sample, task=self.task)
        encoder = self._predictor_of(model, self._training_spec)
        probe = Probe(encoder, self.recipe.start, sample, self.run.embeddings, self._label_names)
        self.run.embeddings.clear()
        model.output_layer.load_state_dict(probe.output_layer())
        self._out_of_fold = probe.answers

    def _freeze(self, model: Classifier) -> None:
        # Few rows would move only their own words, away from those words' neighbours.
        for part in model.modules():
            if isinstance(part, torch.nn.Embedding):
                part.requires_grad_(False)
        super()._freeze(model)
