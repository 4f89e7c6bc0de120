"""`fit`: fine-tune on DataPipe graphs of your own."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from torch.utils.data import IterDataPipe

from textprep.base.notices import notices, only_warnings
from textprep.config.documented import takes_settings
from textprep.config.keywords import FitKeywords
from textprep.config.loading import Config, load_settings
from textprep.config.settings import GraphSettings
from textprep.config.topics import TaskKind
from textprep.errors import TextprepError
from textprep.frames.columns.choosing import Columns
from textprep.pipes.position import batcher_of
from textprep.runs.execute import execute
from textprep.runs.graph_ids import ids_differ
from textprep.runs.methods.graphs import checked_frames
from textprep.runs.recipe import Recipe
from textprep.runs.resolve import Graphs, resolve
from textprep.runs.run import open_run
from textprep.runs.split import Split
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import task_class
from textprep.training.events import Callback

logger = logging.getLogger(__name__)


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
    if dev is None and (given.patience or given.target_score is not None):
        raise TextprepError("patience and target_score need a dev graph to score.")
    outputs = task_class(task)(tuple(map(str, labels)), numbered=True)
    outputs.check_labels()
    columns = Columns("text", "pair" if pairs else None, ("label",))
    with open_run(given) as run:
        recipe = resolve(given, Graphs(outputs, columns, batcher_of(train).batching.options, tokenizer), run)
        recipe = _checked_against([train] if dev is None else [dev, train], recipe)
        train_frames = checked_frames(train, recipe, "train")
        dev_frames = () if dev is None else checked_frames(dev, recipe, "dev")
        split = Split.of(train, dev, train_frames, dev_frames, recipe, run.scratch)
        split.warn_of_gaps(recipe.start)
        split = split.counting_seen_dev_rows()
        return execute(recipe, split, run, callbacks)


def _checked_against(graphs: Sequence[IterDataPipe], recipe: Recipe) -> Recipe:
    """Note in the recipe whether the graphs' ids differ from those that the saved model will make.

    The first graph that shows its texts decides. Beside a dev graph, a training graph may alter its texts.
    """
    findings = (ids_differ(graph, recipe.preprocessor, pairs=bool(recipe.columns.pair)) for graph in graphs)
    if not next((differ for differ in findings if differ is not None), False):
        return recipe
    logger.warning(
        "The graph's ids differ from those that the saved model would make of the same texts, so the model "
        "will load only with preprocess=FUNCTION. To avoid that, give fit the graph's text_steps, tokenizer, "
        "max_length and keep."
    )
    return replace(recipe, needs_preprocess=True)
