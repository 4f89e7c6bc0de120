"""What a run takes over from a starting model that textprep has trained."""

import logging
from dataclasses import replace

from textprep.config.loading import flag
from textprep.data.labelled import LabelledRows
from textprep.data.preprocessor import WHOLE_TEXT
from textprep.errors import TextprepError
from textprep.hub import ModelFiles
from textprep.inference.model_folder import Record, read_record
from textprep.methods.choices import Choices
from textprep.tasks import Task, task_of_config

logger = logging.getLogger(__name__)


def inherit_ngrams(choices: Choices, start: ModelFiles) -> None:
    """An n-gram model has no encoder, so a run that starts from it can only fit n-grams again."""
    if not start.is_ngrams:
        return
    choices.offer(method="ngrams")
    if choices.settings.method != "ngrams":
        raise TextprepError(
            f"{start} is an n-gram model, so --method {choices.settings.method} cannot start from it. "
            "Leave out --method or --model."
        )
    logger.info(
        "An n-gram model is always fitted afresh. The run takes only its way of reading text from %s.", start
    )


def inherit_reading(choices: Choices, start: ModelFiles, rows: LabelledRows) -> None:
    """A model that textprep trained goes on reading text in the way that it learnt to."""
    record = record_of(start)
    if record is None:
        return
    stored = {"max_length": record.max_length, "keep": record.keep, "text_steps": record.text_steps}
    if record.max_length == WHOLE_TEXT:
        del stored["max_length"]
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


def record_of(start: ModelFiles) -> Record | None:
    """Only a classifier can have a record, so the hub is not asked for a plain encoder's."""
    return read_record(start) if task_of_config(start.config) else None


def kept_outputs(start: ModelFiles, task: Task, *, has_sentence_head: bool) -> list[int] | None:
    """For each label, return the output of the starting model's own head, if that head can serve."""
    stored = task_of_config(start.config)
    if stored is None or has_sentence_head != start.has_sentence_head:
        return None
    if not stored.has_classes and start.config.get("problem_type") is None:
        return None  # Its one output is a logit, on another scale than any score.
    record = read_record(start)
    return task.outputs_in(replace(stored, class_names=record.class_names) if record else stored)
