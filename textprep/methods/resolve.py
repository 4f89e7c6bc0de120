"""Decide every default of a run, and refuse the settings that do not suit the model."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from textprep.config.loading import flag
from textprep.config.settings import DistillSettings, FitSettings
from textprep.data.inputs import text_columns
from textprep.data.labelled import LabelledRows
from textprep.data.preprocessor import Preprocessor
from textprep.data.recipe import Recipe
from textprep.data.sentence_files import SentenceFiles
from textprep.errors import TextprepError
from textprep.frames.columns.choosing import Columns
from textprep.hub import ModelFiles
from textprep.inference.model_folder import Record, read_record
from textprep.methods import METHODS
from textprep.methods.auto import choose_method
from textprep.methods.choices import Choices
from textprep.methods.encoder import kept_outputs
from textprep.model.loading import check_ffn_width, lowest_layers
from textprep.runs.run import Run
from textprep.steps.loading import load_tokenizer_as_version_1
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import Task, task_of_config

logger = logging.getLogger(__name__)

ChooseMethod = Callable[[Choices, LabelledRows, Run], None]


def resolve(given: FitSettings, rows: LabelledRows, run: Run, choose: ChooseMethod = choose_method) -> Recipe:
    """`choose` offers a method and a model. It is called for `--method auto`, and for every student."""
    choices = Choices(given, run.resumed_settings)
    choices.offer(**rows.train.prepared.defaults())
    if isinstance(given, DistillSettings) or (given.method == "auto" and choices.is_open("method")):
        choose(choices, rows, run)
    start = _starting_model(choices.settings)
    if run.rules.follows_starting_model:
        _inherit_reading(choices, start, rows)
        if choices.settings.method == "few-shot":
            choices.offer(**SentenceFiles.of(start).reading_defaults(start.token_limit))
    tokenizer = None
    if not run.rules.follows_tokenizer_config:
        tokenizer = load_tokenizer_as_version_1(start, choices.settings.control_tokens)

    # A decimal mark that was found in the training file says nothing of other files.
    task = replace(rows.task, decimal=choices.settings.decimal)
    recipe = resolve_for_model(choices, start, task, rows.columns, run, tokenizer)
    mean_length = recipe.preprocessor(text_columns(rows.sample())).value_lengths().to_numpy().mean()
    METHODS[recipe.method].offer_data_defaults(choices, start, rows, mean_length)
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
    # A model that has few-shot's head keeps it, whatever --method says.
    method = "few-shot" if start.has_sentence_head else settings.method
    preprocessor = Preprocessor.from_settings(settings, start, tokenizer)
    choices.offer(max_length=preprocessor.max_length, keep=preprocessor.keep)
    choices.offer(metric=task.choose_metric(settings.metric))
    METHODS[method].offer_model_defaults(choices, start, task)
    recipe = Recipe(choices.settings, method, start, task, preprocessor, columns, run.rules)
    if METHODS[method].has_sentence_head:
        stated = SentenceFiles.of(start) if run.rules.follows_starting_model else SentenceFiles()
        stated.warn(start, settings.text_steps)
        recipe = replace(recipe, sentence_pooling=stated.pooling)

    record = _record_of(start) if run.rules.follows_starting_model else None
    if record is None:
        return recipe
    keeps_head = kept_outputs(start, task, has_sentence_head=METHODS[method].has_sentence_head)
    return replace(recipe, inherited_threshold=record.threshold if keeps_head else None)


def _starting_model(settings: FitSettings) -> ModelFiles:
    start = ModelFiles.resolve(settings.model)
    if isinstance(settings, DistillSettings):
        start = lowest_layers(start, settings.layers) if settings.layers else start
        if settings.ffn_width:
            check_ffn_width(start, settings.ffn_width)
    return start


def _inherit_reading(choices: Choices, start: ModelFiles, rows: LabelledRows) -> None:
    """A model that textprep trained goes on reading text in the way that it learnt to."""
    record = _record_of(start)
    if record is None:
        return
    stored = {"max_length": record.max_length, "keep": record.keep, "text_steps": record.text_steps}
    if record.keep == "all" and rows.columns.pair:  # Pairs cannot be read in windows.
        del stored["keep"]
    if any("function" in step for step in record.text_steps) and choices.is_open("text_steps"):
        logger.warning(
            f"{start} was trained with text steps that include your own function. Only the function's name "
            "is stored, so this run has no text steps. To keep the steps, pass the same list as text_steps "
            "in Python."
        )
        del stored["text_steps"]
    prepared = rows.train.prepared.defaults()
    if differing := [name for name, value in stored.items() if prepared.get(name, value) != value]:
        logger.warning(
            f"{start} and the prepared training file differ in {' and '.join(map(flag, differing))}. This "
            "run uses the file's settings. To keep the model's settings, train on the original, unprepared "
            "file."
        )
    inherited = {name: value for name, value in stored.items() if value and choices.is_open(name)}
    if inherited:
        logger.info("The run takes %s from %s.", ", ".join(map(flag, inherited)), start)
    choices.offer(**inherited)


def _record_of(start: ModelFiles) -> Record | None:
    """Only a classifier can have a record, so the hub is not asked for a plain encoder's."""
    return read_record(start) if task_of_config(start.config) else None


def _check_suits(settings: FitSettings, start: ModelFiles, task: Task) -> None:
    if settings.class_weights:  # The real weights need the training rows' totals, but the names do not.
        task.class_weights(settings.class_weights, np.ones(len(task.labels)), 1)
    layers = start.config.get("num_hidden_layers", math.inf)
    if settings.freeze_layers > layers:
        raise TextprepError(f"Cannot freeze {settings.freeze_layers} layers: {settings.model} has {layers}.")
