"""Decide every default of a run, and refuse the settings that do not suit the model."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from textprep.config.settings import DistillSettings, FitSettings
from textprep.data.inputs import text_columns
from textprep.data.labelled import LabelledRows
from textprep.data.recipe import Recipe
from textprep.data.sentence_files import SentenceFiles
from textprep.errors import TextprepError
from textprep.frames.columns.choosing import Columns
from textprep.hub import ModelFiles
from textprep.methods import method_class
from textprep.methods.choices import Choices
from textprep.methods.starting_model import inherit_method, inherit_reading, kept_outputs, record_of
from textprep.runs.run import Run
from textprep.steps.loading import load_tokenizer_as_version_1
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import Task

logger = logging.getLogger(__name__)

ChooseMethod = Callable[[Choices, LabelledRows, Run], None]


def resolve(given: FitSettings, rows: LabelledRows, run: Run, choose: ChooseMethod | None = None) -> Recipe:
    """`choose` offers a method and a model, in place of `--method auto`. `distill` chooses its student so."""
    choices = Choices(given, run.resumed_settings)
    if run.rules.follows_starting_model and not choices.is_open("model"):
        inherit_method(choices, ModelFiles.resolve(choices.settings.model))
    prepared = rows.train.prepared.defaults()
    if choices.settings.method == "ngrams":
        choices.offer(text_steps=prepared.get("text_steps"))
    else:
        choices.offer(**prepared)
    if choose:
        choose(choices, rows, run)
    elif given.method == "auto" and choices.is_open("method"):
        from textprep.methods.auto import choose_method  # Only now, since it needs torch.

        choose_method(choices, rows, run)
    method_class(choices.settings.method).offer_model(choices, rows)
    start = _starting_model(choices.settings)
    if run.rules.follows_starting_model:
        inherit_reading(choices, start, rows)
        if choices.settings.method == "few-shot":
            choices.offer(**SentenceFiles.of(start).reading_defaults(start.token_limit))
    tokenizer = None
    if not run.rules.follows_tokenizer_config:
        tokenizer = load_tokenizer_as_version_1(start, choices.settings.control_tokens)

    # A decimal mark that was found in the training file says nothing of other files.
    task = replace(rows.task, decimal=choices.settings.decimal)
    recipe = resolve_for_model(choices, start, task, rows.columns, run, tokenizer)
    mean_length = recipe.preprocessor(text_columns(rows.sample())).value_lengths().to_numpy().mean()
    if recipe.has_folds and not (given.patience or given.target_score is not None):
        choices.offer(dev_fraction=0.0)
    method_class(recipe.method).offer_data_defaults(choices, start, rows, mean_length)
    choices.replace(task=task.kind)
    if rows.needs_labels:
        choices.replace(text_column=rows.columns.text, pair_column=rows.columns.pair)
        if not any("," in name for name in rows.columns.labels):
            choices.replace(label_column=",".join(rows.columns.labels))
    choices.use_absolute_paths()
    return replace(recipe, settings=choices.settings, is_automatic=given.method == "auto")


def resolve_for_model(
    choices: Choices, start: ModelFiles, task: Task, columns: Columns, run: Run, tokenizer: Tokenizer | None
) -> Recipe:
    """Decide what does not depend on the rows. `fit` needs only this: its graphs decide the rest."""
    settings = choices.settings
    _check_suits(settings, start, task)
    if settings.threshold:
        task = task.with_threshold(settings.threshold)
    elif not run.rules.tunes_threshold:
        task = task.with_plain_threshold()
    # A model that has few-shot's head keeps it, even under --method fine-tune.
    method = "few-shot" if start.has_sentence_head and settings.method != "ngrams" else settings.method
    preprocessor = method_class(method).preprocessor(choices, start, tokenizer)
    choices.offer(metric=task.choose_metric(settings.metric))
    method_class(method).offer_model_defaults(choices, start, task)
    recipe = Recipe(choices.settings, method, start, task, preprocessor, columns, run.rules)
    if method_class(method).has_sentence_head:
        stated = SentenceFiles.of(start) if run.rules.follows_starting_model else SentenceFiles()
        stated.warn(start, settings.text_steps)
        recipe = replace(recipe, sentence_pooling=stated.pooling)

    record = record_of(start) if run.rules.follows_starting_model and method != "ngrams" else None
    if record is None:
        return recipe
    keeps_head = kept_outputs(start, task, settings, has_sentence_head=method_class(method).has_sentence_head)
    if not (keeps_head and record.threshold):
        return recipe
    # The weights that the run starts from lack the temperature of a calibrated copy.
    inherited = task.with_threshold(record.threshold).at_temperature(1 / record.temperature)
    return replace(recipe, inherited_threshold=inherited.threshold)


def _starting_model(settings: FitSettings) -> ModelFiles:
    start = ModelFiles.resolve(settings.model)
    if isinstance(settings, DistillSettings) and (settings.layers or settings.ffn_width):
        from textprep.model.loading import check_ffn_width, lowest_layers  # Only now, since it needs torch.

        start = lowest_layers(start, settings.layers) if settings.layers else start
        if settings.ffn_width:
            check_ffn_width(start, settings.ffn_width)
    return start


def _check_suits(settings: FitSettings, start: ModelFiles, task: Task) -> None:
    if settings.class_weights:  # The real weights need the training rows' totals, but the names do not.
        task.class_weights(settings.class_weights, np.ones(len(task.labels)), 1)
    layers = start.config.get("num_hidden_layers", math.inf)
    if settings.freeze_layers > layers:
        raise TextprepError(f"Cannot freeze {settings.freeze_layers} layers: {settings.model} has {layers}.")
