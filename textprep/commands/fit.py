"""`fit`: fine-tune on DataPipe graphs of your own."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from torch.utils.data import IterDataPipe

from textprep.config.documented import takes_settings
from textprep.config.keywords import FitKeywords
from textprep.config.loading import Config, load_settings
from textprep.config.settings import FitSettings, GraphSettings
from textprep.config.topics import TaskKind
from textprep.data.recipe import Recipe
from textprep.errors import TextprepError
from textprep.frames.columns.choosing import Columns
from textprep.hub import ModelFiles
from textprep.methods import method_class
from textprep.methods.choices import Choices
from textprep.methods.graphs import checked_frames
from textprep.methods.resolve import resolve_for_model
from textprep.notices import notices, only_warnings
from textprep.pipes.batch import batcher_of
from textprep.pipes.preprocessing_check import ids_differ
from textprep.results.finish import finish
from textprep.runs.run import Run, open_run
from textprep.splits.split import Split
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import Task, task_class
from textprep.training.events import Callback

logger = logging.getLogger(__name__)

_DEFAULT_EPOCHS = 3


@takes_settings(GraphSettings)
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
    **settings: Unpack[FitKeywords],
) -> dict[str, Any]:
    """Train a model on your own DataPipe graph, and write the same run folder as `train` does.

    The graph makes the ids. `tokenizer`, `pairs`, `text_steps`, `max_length` and `keep` describe how it makes
    them, so that the saved model can treat new texts in the same way.

    Args:
        train: A graph that ends in `.batch_frames(...).to_tensors(...)`. Its frames hold `input_ids`
            and `label`.
        dev: A graph of the same kind, which scores the model. Without it, the model is not scored.
        labels: The names of the model's outputs, in the order of the class numbers.
        task: Whether a row has one class, any number of labels, or a number.
        tokenizer: The tokenizer that the graph uses. Default: that of `model`.
        pairs: Whether each row's ids encode a pair of texts.
        config: A YAML or JSON file of settings, or a mapping of them. The keywords override it.
        callbacks: Functions that are called with each event of the run, such as a step or an evaluation.

    Returns:
        The run's metrics, as `metrics.json` holds them.
    """
    given = load_settings(GraphSettings, config, **settings)
    only_warnings(given.quiet)
    _check_suits_graphs(given, has_dev=dev is not None)
    outputs = task_class(task)(tuple(map(str, labels)), numbered=True)
    outputs.check_labels()
    columns = Columns("text", "pair" if pairs else None, ("label",))
    with open_run(given) as run:
        recipe = _resolve(given, train, dev, outputs, columns, tokenizer, run)
        train_frames = checked_frames(train, recipe, "train")
        dev_frames = () if dev is None else checked_frames(dev, recipe, "dev")
        split = Split.of(train, dev, train_frames, dev_frames, recipe, run.scratch)
        split.warn_of_gaps(recipe.start)
        split.warn_of_overlap(split.dev_keys, "dev", "Remove them from the dev graph.")
        model = method_class(recipe.method)(recipe, split, run)
        return run.finished_metrics(model.identity) or finish(model, model.fit(callbacks))


def _check_suits_graphs(given: FitSettings, *, has_dev: bool) -> None:
    if given.batch_size or given.max_tokens:
        raise TextprepError("The graph decides the batches: give batch_size and max_tokens to batch_frames.")
    if given.method == "ngrams":
        raise TextprepError('fit trains only encoders. For an n-gram model, use train(method="ngrams").')
    if given.method == "auto":
        raise TextprepError(
            'A graph has its ids, so fit cannot choose its model. Use "fine-tune" or "few-shot".'
        )
    if not has_dev and (given.patience or given.target_score is not None):
        raise TextprepError("patience and target_score need a dev graph to score.")


def _resolve(
    given: FitSettings,
    train: IterDataPipe,
    dev: IterDataPipe | None,
    task: Task,
    columns: Columns,
    tokenizer: Tokenizer | None,
    run: Run,
) -> Recipe:
    batching = batcher_of(train).batching.options
    choices = Choices(given, run.resumed_settings)
    choices.replace(batch_size=batching.batch_size, max_tokens=batching.max_tokens)
    if choices.is_open("num_epochs", "max_steps"):
        choices.offer(num_epochs=_DEFAULT_EPOCHS)
    start = ModelFiles.resolve(choices.settings.model)
    recipe = resolve_for_model(choices, start, task, columns, run, tokenizer)
    graphs = [graph for graph in (train, dev) if graph is not None]
    if not any(ids_differ(graph, recipe.preprocessor, pairs=bool(columns.pair)) for graph in graphs):
        return recipe
    logger.warning(
        "The graph's ids differ from those that the saved model would make of the same texts. Give fit the "
        "graph's text_steps, tokenizer, max_length and keep, or predict with preprocess=FUNCTION."
    )
    return replace(recipe, needs_preprocess=True)
