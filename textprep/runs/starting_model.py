"""What a run takes over from a starting model that textprep has trained."""

import logging
from typing import Any

import pyarrow as pa

from textprep.base.hub import ModelFiles
from textprep.config.loading import flag
from textprep.config.settings import FitSettings
from textprep.config.topics import DEFAULT_MAX_LENGTH
from textprep.data.inputs import text_columns
from textprep.data.labelled import LabelledRows
from textprep.data.preprocessor import WHOLE_TEXT
from textprep.data.rules import Rules
from textprep.data.sentence_files import SentenceFiles
from textprep.data.splits.history import History
from textprep.data.splits.keys import text_keys
from textprep.errors import TextprepError
from textprep.inference.model_folder import ModelRecord, read_record
from textprep.runs.choices import Choices
from textprep.tasks import task_of_config

logger = logging.getLogger(__name__)


def prepared_defaults(choices: Choices[FitSettings], rows: LabelledRows, rules: Rules) -> dict[str, Any]:
    """Return the settings to take over from a prepared file.

    What was asked of `prepare` counts like a flag. Its mere defaults give way to a trained model's settings.
    """
    prepared = rows.train.prepared.defaults()
    if (
        not (prepared and rules.reads_whole_texts)
        or choices.is_open("model")
        or not record_of(choices.model())
    ):
        return prepared
    if prepared["max_length"] == DEFAULT_MAX_LENGTH:
        del prepared["max_length"]
        if prepared["keep"] in ("head", "all"):
            del prepared["keep"]
    return {name: value for name, value in prepared.items() if value}


def inherit_reading(
    choices: Choices[FitSettings], start: ModelFiles, rows: LabelledRows, rules: Rules, *, cuts: bool
) -> None:
    """Go on reading text as the starting model learnt to. Without `cuts`, its length is not taken over."""
    record = record_of(start)
    if record is None:
        return
    open_names = [name for name in ("max_length", "keep", "text_steps") if choices.is_open(name)]
    has_own_step = any("function" in step for step in record.text_steps)
    if (has_own_step or record.needs_preprocess) and "text_steps" in open_names and rules.inherits_safeguards:
        own = (
            "text steps that include your own function, of which only the name is stored. Pass the same list"
            if has_own_step
            else "token ids from your own function, which is not stored. Describe that function"
        )
        raise TextprepError(
            f"{start} was trained with {own} as text_steps in Python. To train without any steps, give "
            '--text-steps "".'
        )
    if record.text_steps and not has_own_step:
        choices.offer(text_steps=record.text_steps)
    if cuts and record.max_length != WHOLE_TEXT:
        choices.offer_length_of(record, pairs=rows.columns.pair is not None)
    choices.encoder = SentenceFiles(prefix=record.prefix, lowers_case=record.lowers_case)
    if inherited := [flag(name) for name in open_names if not choices.is_open(name)]:
        logger.info("The run reads text as %s does (%s).", start, ", ".join(inherited))


def record_of(start: ModelFiles) -> ModelRecord | None:
    """Read a model's record. Only a classifier can have one, so the hub is not asked for an encoder's."""
    return read_record(start) if task_of_config(start.config) else None


def share_of_new_rows(start: ModelFiles, rows: LabelledRows) -> float:
    """Estimate the share of the rows that the starting model has not met."""
    history = History.of(start)
    if not (history and rows.needs_labels):
        return 1.0
    return 1 - float(history.has_met(_sampled_keys(rows)).mean())


def expected_dev_rows(start: ModelFiles, rows: LabelledRows, dev_fraction: float) -> float:
    """Estimate the rows that an update would hold out: the old run's dev rows, and a share of the new."""
    history = History.of(start)
    keys = _sampled_keys(rows)
    has_met = history.has_met(keys)
    was_dev = has_met & ~history.has_learnt(keys)
    return rows.count * float(was_dev.mean() + dev_fraction * (~has_met).mean())


def _sampled_keys(rows: LabelledRows) -> pa.RecordBatch:
    return pa.record_batch({"text_key": text_keys(text_columns(rows.sample()))})
