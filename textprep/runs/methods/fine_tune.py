"""`--method fine-tune`: train an encoder under the head that transformers gives its family."""

import logging

import torch

from textprep.runs.methods.encoder import EncoderLearner

logger = logging.getLogger(__name__)


class FineTuneLearner(EncoderLearner):
    def _start_new_head(self) -> None:
        bias = self.task.initial_bias(self.split.totals, self.split.lengths.rows)
        if bias is not None:
            self._model.output_layer.bias.data.copy_(torch.from_numpy(bias))

    def _freeze(self) -> None:
        super()._freeze()
        if self.settings.freeze_layers and self.recipe.start.config.get("model_type") == "modernbert":
            logger.warning(
                "ModernBERT learns much less with its lower layers frozen: with half of its layers frozen, "
                "it lost six points of accuracy on SST-2. Leave out --freeze-layers unless memory or time "
                "is short."
            )
