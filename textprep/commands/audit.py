"""`audit`: a file's rows, ranked by how likely their label is wrong."""

import logging
from functools import partial
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from textprep.base.hub import ModelFiles
from textprep.base.notices import notices, only_warnings
from textprep.base.storage import StrPath
from textprep.config.documented import takes_settings
from textprep.config.keywords import AuditKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import AuditSettings
from textprep.config.topics import SENTENCE_MODEL
from textprep.config.values import Data
from textprep.data.inputs import Input, RowFilter
from textprep.data.labelled import find_task
from textprep.data.language import MULTILINGUAL_SENTENCE_MODEL, is_english
from textprep.data.opening import InputOptions, files_among, open_input
from textprep.data.splits.history import History
from textprep.data.splits.keys import KeyMaker
from textprep.errors import TextprepError, require_torch
from textprep.frames.origin import line_columns, place, without_origin
from textprep.frames.sources import STANDARD_STREAM
from textprep.frames.writing import write_frames
from textprep.inference.outputs import checked_output
from textprep.inference.predictor import side_by_side
from textprep.runs.judge import Judge
from textprep.runs.suspects import MOST_LOGITS, MOST_ROWS, out_of_fold_logits, suspicion
from textprep.tasks import Task, task_of_config
from textprep.tasks.cells import targets_as_numpy
from textprep.tasks.detection import LabelCounts

logger = logging.getLogger(__name__)


@takes_settings(AuditSettings)
@notices()
def audit(data: Data, out: StrPath | None = None, **settings: Unpack[AuditKeywords]) -> Any:
    """Rank labelled rows by how likely their label is to be wrong.

    Args:
        data: The labelled rows: a file, a glob, a folder, a list of these, or a table.
        out: A file to write the result to. Its suffix chooses the format.

    Returns:
        A `pyarrow.Table` of all the rows, most suspect first, with the added columns `line`, `suggestion`
        and `suspicion`. With `out`, the number of rows that were written.
    """
    options = load_settings(AuditSettings, **settings)
    only_warnings(options.quiet)
    require_torch("audit")
    file = None
    if out is not None:
        file = checked_output(out, "audit", files_among(data), options.model, overwrite=options.overwrite)
    reading = InputOptions.of(options)
    source = open_input(data, reading, "required", keeps_all=True)
    if source.columns.pair is not None:
        raise TextprepError(
            "audit judges single texts: a sentence embedding does not show how a pair's texts relate. "
            "If they are fields of one text, join them with --text-column FIRST,SECOND."
        )
    frame = _whole(source)
    usable = RowFilter(source)
    rows, judged = usable.mark(frame)
    rows = rows.filter(judged)
    usable.report()
    counts = LabelCounts()
    counts.add(rows["label"])
    task = find_task(counts, source, reading)
    if len(rows) * len(task.labels) > MOST_LOGITS:
        raise TextprepError(
            f"audit takes up to {MOST_LOGITS // len(task.labels):,} rows with this many labels."
        )
    targets = targets_as_numpy(task.targets(rows["label"], partial(place, rows)))
    task = task.standardised(task.totals(targets), len(targets))
    logits = _out_of_fold(task, rows, targets, options)
    task, outcomes = task.tuned(task.outcomes(logits, targets))
    metric = task.metrics[0]
    logger.info(
        "The ranking is only as good as its out-of-fold %s: %.3f.", metric, task.score(outcomes)[metric]
    )

    places = pa.array(judged.cumsum() - 1, mask=~judged)
    added = line_columns(frame) | {
        "suggestion": task.answers(logits)["prediction"].take(places),
        "suspicion": pa.array(suspicion(outcomes)).take(places),
    }
    order = np.append(
        np.flatnonzero(judged)[np.argsort(-outcomes.losses, kind="stable")], np.flatnonzero(~judged)
    )
    ranked = side_by_side(without_origin(frame), pa.record_batch(added)).take(order)
    if file is None:
        return pa.Table.from_batches([ranked])
    written = write_frames([ranked], file.path, drafting=file.writing())
    if file.path != STANDARD_STREAM:
        logger.info(f"Wrote {written:,} rows to {out}, with the most suspect first.")
    return written


def _whole(source: Input) -> pa.RecordBatch:
    frames, rows = [], 0
    for frame in source.frames:
        frames.append(frame)
        if (rows := rows + len(frame)) > MOST_ROWS:
            raise TextprepError(f"audit takes up to {MOST_ROWS:,} rows. Give it a random part at a time.")
    return pa.concat_batches(frames)


def _check_is_a_fair_judge(classifier: ModelFiles, keys: np.ndarray) -> None:
    """Refuse a classifier that has learnt most of these texts, since it knows their wrong labels too."""
    history = History.of(classifier)
    is_learnt = history.has_learnt(pa.record_batch({"text_key": keys}))
    if is_learnt.mean() > 0.5:
        raise TextprepError(
            f"{classifier} has learnt from {is_learnt.sum():,} of the {len(keys):,} rows, so it would vouch "
            "for their wrong labels. Leave out --model, or name an encoder that was not trained on them."
        )
    if is_learnt.any() or not history or "rows" in history.gaps:
        logger.warning(
            "%s is a trained classifier. It knows the wrong labels of any rows that it has seen.", classifier
        )


def _out_of_fold(task: Task, rows: pa.RecordBatch, targets: np.ndarray, options: AuditSettings) -> np.ndarray:
    add_keys = KeyMaker()
    rows = add_keys(rows)
    add_keys.report()
    keys = rows["text_key"].to_numpy()
    sample = rows["text"].take(keys.argsort()[:1000]).to_pylist()
    name = options.model or (SENTENCE_MODEL if is_english(sample) else MULTILINGUAL_SENTENCE_MODEL)
    files = ModelFiles.resolve(name)
    if task_of_config(files.config):
        _check_is_a_fair_judge(files, keys)
    return out_of_fold_logits(Judge(files, task, options), rows, targets, "audit")
