"""`--method fine-tune`: train an encoder under the head that transformers gives its family."""

import logging

import torch

from textprep.config.topics import DEFAULT_MODEL
from textprep.data.language import MULTILINGUAL_MODEL
from textprep.methods.encoder import EncoderMethod
from textprep.model.classifier import Classifier

logger = logging.getLogger(__name__)

# A new head needs a few hundred updates, and more with many classes, however few the rows.
_MIN_STEPS = 300
_STEPS_A_LABEL = 25


class FineTune(EncoderMethod):
    default_model = DEFAULT_MODEL
    multilingual_model = MULTILINGUAL_MODEL
    # That of a small encoder's new head, which starts out random.
    new_head_rate = 3e-3

    @classmethod
    def _epochs_for_few_rows(cls, rows: int, step_rows: float, labels: int) -> float:
        return max(_MIN_STEPS, _STEPS_A_LABEL * labels) * step_rows / rows

    def _start_new_head(self, model: Classifier) -> None:
        bias = self.task.initial_bias(self.split.totals, self.split.lengths.rows)
        if bias is not None:
            model.output_layer.bias.data = torch.from_numpy(bias)

    def _freeze(self, model: Classifier) -> None:
        super()._freeze(model)
        if self.settings.freeze_layers and self.recipe.start.config.get("model_type") == "modernbert":
            logger.warning(
                "ModernBERT learns much less with its lower layers frozen: with half of its layers frozen, "
                "it lost six points of accuracy on SST-2. Leave out --freeze-layers unless memory or time "
                "is short."
            )
