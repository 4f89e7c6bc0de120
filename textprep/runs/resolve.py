"""Decide every default of a run, and refuse the settings that do not suit the model."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from textprep.base.hub import ModelFiles, model_folder
from textprep.batching.options import Options
from textprep.config.loading import changed, flag
from textprep.config.settings import DistillSettings, FitSettings, TrainSettings
from textprep.config.topics import DEFAULT_MAX_LENGTH, STUDENT_FFN_WIDTH, STUDENT_LAYERS, STUDENT_MODEL
from textprep.data.inputs import text_columns
from textprep.data.labelled import LabelledRows
from textprep.data.preprocessor import WHOLE_TEXT, Preprocessor
from textprep.data.sentence_files import SentenceFiles
from textprep.data.splits.history import History
from textprep.errors import TextprepError
from textprep.frames.columns.choosing import Columns
from textprep.inference.model_folder import stored_outputs
from textprep.runs import upgrade
from textprep.runs.choices import Choices, with_absolute_paths
from textprep.runs.defaults import (
    FEW_DEV_ROWS,
    FEW_SHOT,
    FINE_TUNE,
    MANY_LABELS,
    Method,
    method_named,
    method_of,
    offer_for_descriptions,
)
from textprep.runs.recipe import Recipe
from textprep.runs.run import Run
from textprep.runs.starting_model import inherit_reading, prepared_defaults, record_of
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import Task

logger = logging.getLogger(__name__)

T = TypeVar("T", bound=TrainSettings)

_EPOCHS_OF_A_GRAPH = 3
# A run that gives one of these has a model in mind, so it fine-tunes unless it names a method.
_SUIT_ONE_MODEL = ("model", "freeze_layers", "learning_rate", "head_learning_rate")
_KEPT_IN_UPDATE = ("group_column", "time_column", "na_is_missing", "empty_means_none")
# What a resumed run keeps of its own choices. Where the user gives one of a group, the rest follow from that.
_KEPT_ON_RESUME = [
    *[(name,) for name in ("method", "model", "dev_fraction", "folds", "layers", "ffn_width")],
    ("learning_rate", "head_learning_rate"),
    ("batch_size", "max_tokens"),
    ("num_epochs", "max_steps"),
]


class Graphs(NamedTuple):
    """What is known of a user's graphs, which have their ids and their batches already."""

    task: Task
    columns: Columns
    batching: Options
    tokenizer: Tokenizer | None


def with_earlier_reading(given: T, run: Run) -> T:
    """Go on reading and splitting rows as a resumed run did, or else as the starting model's run did.

    These are the only defaults that must be decided before the rows are read.
    """
    earlier = run.resumed_settings or _settings_of_start(given, run)
    kept = {name: earlier[name] for name in _KEPT_IN_UPDATE if earlier.get(name) is not None}
    kept = {name: value for name, value in kept.items() if getattr(given, name) is None}
    for name, value in kept.items():
        logger.info("The run keeps the earlier run's %s %r.", flag(name), value)
    return changed(given, **kept, **upgrade.detected_settings(run.resumed_settings, dict(given), run.version))


def _settings_of_start(given: TrainSettings, run: Run) -> dict[str, Any]:
    if not (given.model and model_folder(given.model) and run.rules.inherits_safeguards):
        return {}
    start = ModelFiles.resolve(given.model)
    history = History.of(start)
    columns = {f"{role}_column": name for role, name in history.split_by().items()} if history else {}
    # A model that may forget may also be getting another task, whose cells mean something else.
    record = None if given.allow_forgetting else record_of(start)
    return columns | (vars(record) if record else {})


def resolve(
    given: FitSettings, data: LabelledRows | Graphs, run: Run, teacher: Preprocessor | None = None
) -> Recipe:
    """Fill in every setting that the user left open. `teacher` is how a student's teacher reads text.

    The first value that is offered for a setting holds. Values are offered in this order: by the user, a
    resumed run, a prepared file, `auto` or the choice of a student, the starting model, and the method. Only
    a given starting model's method comes earlier, right after a resumed run's values.
    """
    choices = Choices(given, run.rules)
    _keep_resumed_choices(choices, run.resumed_settings)
    if isinstance(data, Graphs):
        choices.replace(batch_size=data.batching.batch_size, max_tokens=data.batching.max_tokens)
        if choices.is_open("num_epochs", "max_steps"):
            choices.offer(num_epochs=_EPOCHS_OF_A_GRAPH)
        choices.offer(model=_method(choices).default_model)
        start = _starting_model(choices, run)
        if not (method_of(start) or FINE_TUNE).has_encoder:
            raise TextprepError(f"{start} is an n-gram model, so fit cannot start from it. Give an encoder.")
        return _recipe(choices, start, data.task, data.columns, data.tokenizer, run)

    names_a_model = any(dict(given)[name] for name in _SUIT_ONE_MODEL)
    is_automatic = given.method == "auto" or (given.method is None and not names_a_model)
    _choose_method_and_model(choices, data, run, teacher, is_automatic=is_automatic)
    start = _starting_model(choices, run)
    method = _method(choices)
    inherit_reading(choices, start, data, run.rules, cuts=method.has_encoder or method is method_of(start))
    if method.has_sentence_head:
        choices.follow(SentenceFiles.of(start))
    if dict(choices.settings).get("folds") and not (given.patience or given.target_score is not None):
        choices.offer(dev_fraction=0.0)
    # A decimal mark that was found in the training file says nothing of other files.
    task = replace(data.task, decimal=dict(given).get("decimal"))
    tokenizer = upgrade.tokenizer_of(start, choices.settings.control_tokens, run.version)
    recipe = _recipe(choices, start, task, data.columns, tokenizer, run)
    mean_length = recipe.preprocessor(text_columns(data.sample())).value_lengths().to_numpy().mean()
    if data.descriptions:
        data = offer_for_descriptions(choices, recipe.method, data)
        recipe = replace(recipe, settings=choices.settings, learns_label_names=False)
    recipe.method.offer_schedule(choices, recipe, data, mean_length)
    _spell_out(choices, data)
    return replace(recipe, settings=choices.settings, is_automatic=is_automatic)


def _method(choices: Choices[FitSettings]) -> Method:
    return method_named(choices.settings.method)


def _keep_resumed_choices(choices: Choices[FitSettings], resumed: Mapping[str, Any]) -> None:
    model = choices.settings.model
    if model is None or resumed.get("model") in (model, with_absolute_paths({"model": model})["model"]):
        for group in _KEPT_ON_RESUME:
            if choices.is_open(*group):
                choices.replace(**{name: resumed[name] for name in group if name in resumed})


def _choose_method_and_model(
    choices: Choices[FitSettings],
    rows: LabelledRows,
    run: Run,
    teacher: Preprocessor | None,
    *,
    is_automatic: bool,
) -> None:
    if not choices.is_open("model"):
        _inherit_method(choices, choices.model())
    prepared = prepared_defaults(choices, rows, run.rules)
    choices.offer(**prepared if _method(choices).has_encoder else {"text_steps": prepared.get("text_steps")})
    if teacher:
        _choose_student(choices, rows, teacher)
    elif rows.descriptions:
        choices.offer(method=FEW_SHOT.name)
    elif is_automatic and choices.is_open("method") and not run.resumed_settings:
        from textprep.runs.auto import choose_method  # Only now, since it needs torch.

        choices.offer(**run.ranks.on_main(lambda: choose_method(choices.settings, rows, run)))
    choices.offer(method=FINE_TUNE.name)
    if choices.is_open("model"):
        method = _method(choices)
        is_fixed = method.has_encoder and not run.rules.follows_language
        choices.offer(model=method.default_model if is_fixed else method.model_for(rows))
    _method(choices).check(choices.settings)


def _inherit_method(choices: Choices[FitSettings], start: ModelFiles) -> None:
    """Go on with the starting model's method. From a model with no encoder, no other method can start."""
    own = method_of(start)
    if own:
        choices.offer(method=own.name)
    if own is None or own.has_encoder:
        return
    if _method(choices) is not own:
        raise TextprepError(
            f"{start} is an n-gram model, so --method {choices.settings.method} cannot start from it. "
            "Leave out --method or --model."
        )
    logger.info(
        "An n-gram model is always fitted afresh. The run takes only its way of reading text from %s.", start
    )


def _choose_student(choices: Choices[FitSettings], rows: LabelledRows, teacher: Preprocessor) -> None:
    """Offer a student that suits the texts and the labels, and that reads text as its teacher does."""
    choices.replace(text_steps=list(teacher.text_steps))
    if not _method(choices).has_encoder:
        return
    if choices.is_open("model", "method") and len(rows.task.labels) >= MANY_LABELS and not rows.columns.pair:
        choices.offer(method=FEW_SHOT.name)
    choices.offer(method=FINE_TUNE.name)
    if choices.is_open("model"):
        if not FEW_SHOT.can_read(rows):
            choices.offer(model=FEW_SHOT.multilingual_model)
        elif _method(choices).has_sentence_head:
            choices.offer(model=FEW_SHOT.default_model)
        else:
            choices.offer(model=STUDENT_MODEL, layers=STUDENT_LAYERS, ffn_width=STUDENT_FFN_WIDTH)
    # A student reads whole texts unasked, in windows that suit its own encoder.
    has_default_windows = teacher.reads_whole_texts and teacher.max_length == DEFAULT_MAX_LENGTH
    if teacher.max_length != WHOLE_TEXT and not has_default_windows:
        pairs = rows.columns.pair is not None
        choices.offer_length_of(teacher, pairs=pairs, limit=choices.model().token_limit)


def _starting_model(choices: Choices[FitSettings], run: Run) -> ModelFiles:
    """Return the starting model's files. A student may lose its upper layers."""
    start = upgrade.starting_model(choices.model(), run.version)
    settings = choices.settings
    if isinstance(settings, DistillSettings) and (settings.layers or settings.ffn_width):
        from textprep.model.loading import check_ffn_width, lowest_layers  # Only now, since it needs torch.

        start = lowest_layers(start, settings.layers) if settings.layers else start
        if settings.ffn_width:
            check_ffn_width(start, settings.ffn_width)
    layers = start.config.get("num_hidden_layers", math.inf)
    if settings.freeze_layers > layers:
        raise TextprepError(f"Cannot freeze {settings.freeze_layers} layers: {start} has {layers}.")
    return start


def _recipe(
    choices: Choices[FitSettings],
    start: ModelFiles,
    task: Task,
    columns: Columns,
    tokenizer: Tokenizer | None,
    run: Run,
) -> Recipe:
    """Decide all that follows from the starting model and the task."""
    settings = choices.settings
    training = settings if isinstance(settings, TrainSettings) else None
    if settings.class_weights:  # The real weights need the training rows' totals, but the names do not.
        task.class_weights(settings.class_weights, np.ones(len(task.labels)), 1)
    asked = _method(choices)
    # A model that has few-shot's head keeps it, even under --method fine-tune.
    method = FEW_SHOT if asked.has_encoder and start.has_sentence_head else asked
    sentence_files = SentenceFiles.of(start) if method.has_sentence_head else None
    if sentence_files and run.rules.reads_whole_texts:
        sentence_files.check(start)
    outputs = stored_outputs(start)
    recipe = Recipe(
        settings=settings,
        method=method,
        start=start,
        task=task.with_threshold(settings.threshold) if settings.threshold else task,
        preprocessor=method.preprocessor(choices, start, tokenizer, pairs=columns.pair is not None),
        columns=columns,
        rules=run.rules,
        metric=task.choose_metric(settings.metric),
        old_labels=outputs.renamed(training.rename_labels if training else None) if outputs else None,
        sentence_pooling=sentence_files.pooling if sentence_files else None,
        is_automatic=False,
        folds=training.folds if training else None,
        may_cross_validate=training is not None,
        refits=bool(dict(settings).get("time_column")) and not dict(settings).get("dev"),
        fewest_rows_to_choose=0 if _watches_dev_rows(settings) else FEW_DEV_ROWS,
        learns_label_names=training is not None and asked.has_sentence_head,
        further_fits_build_on_first=True,
        ffn_width=settings.ffn_width if isinstance(settings, DistillSettings) else None,
    )
    choices.offer(metric=recipe.metric)
    method.offer_rates(choices, recipe)
    recipe = replace(recipe, settings=choices.settings, inherited_threshold=_inherited_threshold(recipe))
    return upgrade.recipe_of(recipe, run.version)


def _watches_dev_rows(settings: FitSettings) -> bool:
    """Tell whether the user has asked for the dev scores to steer the run."""
    return bool(settings.eval_steps or settings.patience or settings.target_score is not None)


def _inherited_threshold(recipe: Recipe) -> float | None:
    """Return the threshold of a head that the run keeps. Its weights lack a calibrated copy's temperature."""
    record = record_of(recipe.start) if recipe.method.has_encoder and recipe.kept_outputs else None
    if not (record and record.threshold):
        return None
    return recipe.task.with_threshold(record.threshold).at_temperature(1 / record.temperature).threshold


def _spell_out(choices: Choices[FitSettings], rows: LabelledRows) -> None:
    """Write down what was detected, so that the stored settings repeat the run from any working folder."""
    choices.replace(task=rows.task.kind)
    if rows.needs_labels and rows.have_same_columns:
        choices.replace(text_column=rows.columns.text, pair_column=rows.columns.pair)
        if not any("," in name for name in rows.columns.labels):
            choices.replace(label_column=",".join(rows.columns.labels))
    choices.use_absolute_paths()
