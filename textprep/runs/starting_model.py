"""What a run takes over from a starting model that textprep has trained."""

import logging

import pyarrow as pa

from textprep.base.hub import ModelFiles
from textprep.config.loading import flag
from textprep.config.settings import FitSettings
from textprep.data.inputs import text_columns
from textprep.data.labelled import LabelledRows
from textprep.data.preprocessor import WHOLE_TEXT
from textprep.data.rules import Rules
from textprep.data.splits.history import History
from textprep.data.splits.keys import text_keys
from textprep.errors import TextprepError
from textprep.inference.model_folder import ModelRecord, read_record
from textprep.runs.choices import Choices
from textprep.tasks import task_of_config

logger = logging.getLogger(__name__)


def inherit_reading(
    choices: Choices[FitSettings], start: ModelFiles, rows: LabelledRows, rules: Rules, *, cuts: bool
) -> None:
    """Go on reading text as the starting model learnt to. Without `cuts`, its length is not taken over."""
    record = record_of(start)
    if record is None:
        return
    stored = {"max_length": record.max_length, "keep": record.keep, "text_steps": record.text_steps}
    if record.max_length == WHOLE_TEXT or not cuts:
        stored = {"text_steps": record.text_steps}
    elif record.keep == "all" and rows.columns.pair:  # Pairs cannot be read in windows.
        del stored["keep"]
    if any("function" in step for step in record.text_steps) and choices.is_open("text_steps"):
        if rules.inherits_safeguards:
            raise TextprepError(
                f"{start} was trained with text steps that include your own function, of which only the name "
                "is stored. Pass the same list as text_steps in Python. To train without any steps, give "
                '--text-steps "".'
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


def record_of(start: ModelFiles) -> ModelRecord | None:
    """Read a model's record. Only a classifier can have one, so the hub is not asked for an encoder's."""
    return read_record(start) if task_of_config(start.config) else None


def share_of_new_rows(start: ModelFiles, rows: LabelledRows) -> float:
    """Estimate the share of the rows that the starting model has not met."""
    history = History.of(start)
    if not (history and rows.needs_labels):
        return 1.0
    return 1 - float(
        history.has_met(pa.record_batch({"text_key": text_keys(text_columns(rows.sample()))})).mean()
    )
