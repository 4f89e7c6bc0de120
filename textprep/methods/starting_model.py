"""What a run takes over from a starting model that textprep has trained."""

import logging
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from textprep.config.loading import flag
from textprep.data.inputs import text_columns
from textprep.data.labelled import LabelledRows
from textprep.data.preprocessor import WHOLE_TEXT
from textprep.errors import TextprepError
from textprep.hub import ModelFiles
from textprep.inference.model_folder import Record, output_task, read_record
from textprep.methods.choices import Choices
from textprep.splits.history import History
from textprep.splits.keys import text_keys
from textprep.tasks import Task, task_of_config
from textprep.tasks.relabelling import DROPPED, places_in, renamed

logger = logging.getLogger(__name__)


def inherit_method(choices: Choices, start: ModelFiles) -> None:
    """An n-gram model has no encoder, so a run that starts from it can only fit n-grams again."""
    if not start.is_ngrams:
        if start.find("config.json") and start.has_sentence_head:
            choices.offer(method="few-shot")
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
    if record.max_length == WHOLE_TEXT or (choices.settings.method == "ngrams" and not start.is_ngrams):
        stored = {"text_steps": record.text_steps}
    elif record.keep == "all" and rows.columns.pair:  # Pairs cannot be read in windows.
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
        logger.info("The run reads text as %s does (%s).", start, ", ".join(map(flag, inherited)))
    choices.offer(**inherited)


def record_of(start: ModelFiles) -> Record | None:
    """Only a classifier can have a record, so the hub is not asked for a plain encoder's."""
    return read_record(start) if task_of_config(start.config) else None


def starting_task(start: ModelFiles, new_names: Mapping[str, str] | None) -> tuple[Task | None, list[int]]:
    """Return the starting model's task after --rename-labels, and the place of each output's label in it."""
    task, places = output_task(start)
    if task is None:
        return None, []
    task, new_places = renamed(task, new_names or {})
    return task, [new_places[place] for place in places]


def kept_outputs(
    start: ModelFiles, task: Task, settings: Any, *, has_sentence_head: bool
) -> list[int] | None:
    """For each output of the starting model's head, return its label's place, unless no output can serve."""
    stored, places = starting_task(start, getattr(settings, "rename_labels", None))
    if stored is None or stored.kind != task.kind or has_sentence_head != start.has_sentence_head:
        return None
    if not stored.has_classes:
        # Without a problem type, its one output is a logit, which is on another scale than any label.
        return [0] if start.config.get("problem_type") and len(places) == 1 else None
    new_places = places_in(task, stored)
    return None if set(new_places) == {DROPPED} else [new_places[place] for place in places]


def share_of_new_rows(start: ModelFiles, rows: LabelledRows) -> float:
    """Estimate the share of the rows that the starting model has not met."""
    history = History.of(start)
    if not (history and rows.needs_labels):
        return 1.0
    return 1 - float(
        history.has_met(pa.record_batch({"text_key": text_keys(text_columns(rows.sample()))})).mean()
    )
