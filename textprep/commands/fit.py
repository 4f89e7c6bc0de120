"""`fit`: fine-tune on DataPipe graphs of your own."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch.utils.data import IterDataPipe

from textprep.config.loading import Config, load_settings
from textprep.config.settings import FitSettings, TaskKind
from textprep.data.preprocessor import Preprocessor
from textprep.errors import TextprepError
from textprep.frames.columns.choosing import Columns
from textprep.hub import ModelFiles
from textprep.inference.model_folder import ModelSpec
from textprep.notices import notices, only_warnings
from textprep.pipes.batch import batcher_of
from textprep.runs.context import open_run
from textprep.runs.defaults import as_begun
from textprep.runs.preprocessing_check import ids_differ
from textprep.runs.run import TrainingData, run
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import task_class
from textprep.training.events import Callback

logger = logging.getLogger(__name__)


@notices()
def fit(
    train: IterDataPipe,
    dev: IterDataPipe | None = None,
    *,
    labels: Sequence[str],
    task: TaskKind = "classification",
    tokenizer: Tokenizer | None = None,
    pairs: bool = False,
    config: Config = None,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Like `train`, but on graphs that end in `batch_frames(...).to_tensors(...)`. Returns the metrics.

    Their frames hold `input_ids` and `label`, and `labels` names the model's outputs. `tokenizer`, `pairs`,
    `text_steps`, `max_length` and `keep` say how the ids were made, so that the saved model makes them alike.
    """
    options = load_settings(FitSettings, config, **settings)
    only_warnings(options.quiet)
    if options.batch_size or options.max_tokens:
        raise TextprepError("The graph decides the batches: give batch_size and max_tokens to batch_frames.")
    if options.method == "auto":
        raise TextprepError(
            'A graph has its ids, so fit cannot choose its model. Use "fine-tune" or "few-shot".'
        )
    if dev is None and (options.patience or options.target_score is not None):
        raise TextprepError("patience and target_score need a dev graph to score.")
    outputs = task_class(task)(tuple(map(str, labels)), numbered=True)
    outputs.check_labels()
    batching = batcher_of(train).batching.options
    resolved = {"batch_size": batching.batch_size, "max_tokens": batching.max_tokens}
    with open_run(options) as context:
        options = as_begun(options, context)
        if options.num_epochs is None and options.max_steps is None:
            resolved["num_epochs"] = 3
        files, columns = (
            ModelFiles.resolve(options.model),
            Columns("text", "pair" if pairs else None, ("label",)),
        )
        spec = ModelSpec(outputs, Preprocessor.from_settings(options, files, tokenizer), columns)
        if any(
            ids_differ(graph, spec.preprocessor, pairs=pairs) for graph in (train, dev) if graph is not None
        ):
            logger.warning(
                "The graph's ids differ from those that the saved model would make of the same texts. Give "
                "fit the graph's text_steps, tokenizer, max_length and keep, or predict with "
                "preprocess=FUNCTION."
            )
            spec = replace(spec, needs_preprocess=True)
        return run(
            TrainingData(files, spec, train, dev), options.model_copy(update=resolved), context, callbacks
        )
